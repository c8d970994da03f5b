"""Writing a chat completion, or its chunks."""

import time
from collections.abc import Sequence

from proxy.dialects.base import objects
from proxy.dialects.chat.decode import THINKING_FIELDS
from proxy.dialects.codec import Encoder, object_at, sse_event, without
from proxy.dialects.events import Call, Content, Ending, Stop, Usage
from proxy.dialects.jsontree import Json, text_at

_IDENTITY = ("id", "created", "model", "system_fingerprint", "service_tier")
_SILENT_CHOICES = [{"index": 0, "delta": {}, "finish_reason": None}]


class ChatEncoder(Encoder):
    def __init__(self, model: str, *, reports_usage: bool = True) -> None:
        super().__init__(model, reports_usage=reports_usage)
        self._identity: Json = {}
        self._has_role = False

    def passed(self, data: Json) -> None:
        if not self._has_role:
            self.adopt(data)
            self._has_role = any(text_at(choice, "delta", "role") for choice in objects(data.get("choices")))

    def adopt(self, envelope: Json) -> None:
        if not self._identity and envelope.get("id"):
            self._identity = {name: envelope[name] for name in _IDENTITY if name in envelope}

    def keep_alive(self) -> bytes:
        return self._chunk(_SILENT_CHOICES)

    def thinking(self, text: str) -> bytes:
        return self._delta({"reasoning_content": text})

    def text(self, text: str) -> bytes:
        return self._delta({"content": text})

    def end(self, calls: Sequence[Call], ending: Ending) -> bytes:
        chunks = [
            self._delta({"tool_calls": [{"index": at, **call_json(call)}]}) for at, call in enumerate(calls)
        ]
        timings = {name: value for name, value in ending.envelope.items() if name == "timings"}
        if self.reports_usage and ending.usage:
            chunks.append(self._delta({}, _reason(calls, ending)))
            chunks.append(self._chunk([], usage=_usage(ending.usage, ending.envelope), **timings))
        else:
            chunks.append(self._delta({}, _reason(calls, ending), **timings))
        return b"".join([*chunks, b"data: [DONE]\n\n"])

    def body(self, content: Content, ending: Ending) -> Json:
        choice = _choice(ending)
        theirs = object_at(choice, "message")
        message: Json = {"role": "assistant", "content": content.text}
        if content.thinking:
            field = next((name for name in THINKING_FIELDS if theirs.get(name)), THINKING_FIELDS[0])
            message[field] = content.thinking
        if content.calls:
            message["tool_calls"] = list(map(call_json, content.calls))
        for block in content.blocks:
            message |= block
        choice = choice | {"index": 0, "message": message, "finish_reason": _reason(content.calls, ending)}
        usage = {"usage": _usage(ending.usage, ending.envelope)} if ending.usage else {}
        return (
            self._own_identity()
            | ending.envelope
            | {"object": "chat.completion", "choices": [choice]}
            | usage
        )

    def without_usage(self, usage_event: Json) -> bytes:
        if "timings" not in usage_event:
            return b""
        # Clients that expect no such chunk read its first choice.
        return sse_event(without(usage_event, "usage") | {"choices": _SILENT_CHOICES})

    def _delta(self, delta: Json, reason: str | None = None, **fields: object) -> bytes:
        if not self._has_role:
            self._has_role, delta = True, {"role": "assistant"} | delta
        return self._chunk([{"index": 0, "delta": delta, "finish_reason": reason}], **fields)

    def _chunk(self, choices: list[Json], **fields: object) -> bytes:
        identity = self._identity or self._own_identity()
        return sse_event(identity | {"object": "chat.completion.chunk", "choices": choices} | fields)

    def _own_identity(self) -> Json:
        return {"id": "chatcmpl-waiting", "created": int(time.time()), "model": self.model}


def call_json(call: Call) -> Json:
    if call.is_freeform:
        tool = {"type": "custom", "custom": {"name": call.name, "input": call.arguments}}
    else:
        tool = {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    return {"id": call.id, **tool, **call.extra}


def _choice(ending: Ending) -> Json:
    return next(iter(objects(ending.envelope.get("choices"))), {})


def _reason(calls: Sequence[Call], ending: Ending) -> str:
    if ending.stop is Stop.OTHER and (theirs := text_at(_choice(ending), "finish_reason")):
        return theirs
    return "length" if ending.stop is Stop.LIMIT else "tool_calls" if calls else "stop"


def _usage(usage: Usage, envelope: Json) -> Json:
    theirs = object_at(envelope, "usage")
    counts: Json = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.written,
        "total_tokens": usage.prompt + usage.written,
    }
    if usage.cached is not None:
        details = object_at(theirs, "prompt_tokens_details")
        counts["prompt_tokens_details"] = details | {"cached_tokens": usage.cached}
    return theirs | counts
