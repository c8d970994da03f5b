"""Asks llama-server what its chat template makes of a request. No question here runs the model."""

from proxy.dialects.jsontree import Json, at, text_at, try_parse
from proxy.dialects.request import Request
from proxy.recovery.repairs.drops import Drop
from proxy.upstream.link import Answer
from proxy.upstream.llama import LlamaApi

_ASK_SECONDS = 10
_DROP_SECONDS = 2  # these requests are tiny, and a request that would work as it is has to wait for them
_TEMPLATE_STATUSES = (200, 400, 500)  # any other status says nothing about the template


class CannotRender(Exception):
    """The server has no way to render a request in this dialect, or gave no answer."""


async def refusal_of(llama: LlamaApi, request: Request) -> Answer | None:
    """Return the error that the request would meet, or None if it renders. Raises CannotRender."""
    answer = await llama.ask(request.dialect.count_path, request.encode(), _ASK_SECONDS)
    if answer is None or answer.status not in _TEMPLATE_STATUSES:
        raise CannotRender
    return None if answer.status == 200 else answer


async def leaves_out(llama: LlamaApi, drop: Drop) -> bool:
    """Whether the drop's two requests give the same prompt. Raises CannotRender."""
    prompts = []
    for body in drop.pair:
        answer = await llama.ask(drop.dialect.count_path, body, _DROP_SECONDS)
        if answer is None or answer.status not in (*_TEMPLATE_STATUSES, 404):
            raise CannotRender
        if answer.status != 200:
            return False  # what is refused is not dropped in silence
        prompts.append(answer.body)
    return prompts[0] == prompts[1]


async def lacks_tools(llama: LlamaApi) -> bool:
    answer = await llama.ask("/props", seconds=_ASK_SECONDS)
    return has_no_calls(try_parse(answer.body) if answer else None)


def has_no_calls(props: Json | None) -> bool:
    """Whether `/props` shows a template that can't write tool calls.

    llama-server also says so of a template that has calls and fails its self-test, so the source must agree.
    """
    is_denied = at(props, "chat_template_caps", "supports_tool_calls") is False
    return is_denied and "tool_calls" not in text_at(props, "chat_template")
