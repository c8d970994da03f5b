"""The fields beside the history and the tools that can change a prompt, or how a server caches it."""

from proxy.dialects.request import Request

_OPTIONS = (
    *("chat_template_kwargs", "reasoning", "reasoning_effort", "thinking", "output_config"),
    *("tool_choice", "response_format", "cache_prompt", "id_slot", "lora"),
)


def options_digest(request: Request) -> int:
    return hash(repr([request.body.get(name) for name in _OPTIONS]))
