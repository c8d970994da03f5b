"""Writing a message of Anthropic's, or its stream."""

from collections.abc import Sequence

from proxy.dialects.codec import Encoder, object_at, sse_event
from proxy.dialects.events import Call, Content, Ending, Stop
from proxy.dialects.jsontree import Json, count_at, text_at, try_parse


class MessagesEncoder(Encoder):
    def __init__(self, model: str, *, reports_usage: bool = True) -> None:
        super().__init__(model, reports_usage=reports_usage)
        self._envelope: Json = {}
        self._is_started = False
        self._open: dict[int, str] = {}
        """The type of each open block, by its index. llama-server closes none before the end."""
        self._blocks = 0
        self._signed: set[int] = set()

    def passed(self, data: Json) -> None:
        match data.get("type"):
            case "content_block_delta":
                if "signature" in object_at(data, "delta"):
                    self._signed.add(count_at(data, "index") or 0)
            case "message_start":
                self._is_started = True
            case "content_block_start":
                index = count_at(data, "index") or 0
                self._open[index], self._blocks = text_at(data, "content_block", "type"), index + 1
            case "content_block_stop":
                self._open.pop(count_at(data, "index") or 0, None)

    def adopt(self, envelope: Json) -> None:
        self._envelope = self._envelope or envelope

    def keep_alive(self) -> bytes:
        return _event("ping")

    def thinking(self, text: str) -> bytes:
        start = self._ensure_block({"type": "thinking", "thinking": "", "signature": ""})
        return start + self._delta({"type": "thinking_delta", "thinking": text})

    def text(self, text: str) -> bytes:
        return self._ensure_block({"type": "text", "text": ""}) + self._delta(
            {"type": "text_delta", "text": text}
        )

    def end(self, calls: Sequence[Call], ending: Ending) -> bytes:
        events = [self._start()]
        for call in calls:
            events.append(self._begin_block(call_block(call) | {"input": {}}))
            events.append(self._delta({"type": "input_json_delta", "partial_json": call.arguments or "{}"}))
        stop = _event("message_delta", delta=_stop_fields(calls, ending), usage=_usage(ending))
        return b"".join([*events, self._close_blocks(), stop, _event("message_stop")])

    def body(self, content: Content, ending: Ending) -> Json:
        fields = _stop_fields(content.calls, ending) | {
            "content": blocks_of(content),
            "usage": _usage(ending),
        }
        return self._own_envelope() | ending.envelope | fields

    def _start(self) -> bytes:
        if self._is_started:
            return b""
        self._is_started = True
        usage = {"input_tokens": 0, "output_tokens": 0} | object_at(self._envelope, "usage")
        fields: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        return _event("message_start", message=self._own_envelope() | self._envelope | fields)

    def _ensure_block(self, block: Json) -> bytes:
        is_open = self._open.get(self._blocks - 1) == block["type"]
        return b"" if is_open else self._start() + self._begin_block(block)

    def _begin_block(self, block: Json) -> bytes:
        closed, index = self._close_blocks(), self._blocks
        self._open[index], self._blocks = block["type"], index + 1
        return closed + _event("content_block_start", index=index, content_block=block)

    def _close_blocks(self) -> bytes:
        events = []
        for index, kind in self._open.items():
            if kind == "thinking" and index not in self._signed:
                delta = {"type": "signature_delta", "signature": ""}
                events.append(_event("content_block_delta", index=index, delta=delta))
            events.append(_event("content_block_stop", index=index))
        self._open.clear()
        return b"".join(events)

    def _delta(self, delta: Json) -> bytes:
        return _event("content_block_delta", index=self._blocks - 1, delta=delta)

    def _own_envelope(self) -> Json:
        return {"id": "msg_waiting", "type": "message", "role": "assistant", "model": self.model}


def blocks_of(content: Content) -> list[Json]:
    thinking = (
        [{"type": "thinking", "thinking": content.thinking, "signature": ""}] if content.thinking else []
    )
    text = [{"type": "text", "text": content.text}] if content.text else []
    return [*content.blocks, *thinking, *text, *map(call_block, content.calls)]


def call_block(call: Call) -> Json:
    given = try_parse(call.arguments.encode(errors="replace")) or {}
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": given, **call.extra}


def _stop_fields(calls: Sequence[Call], ending: Ending) -> Json:
    if ending.stop is Stop.OTHER and ending.envelope.get("stop_reason"):
        return {name: ending.envelope.get(name) for name in ("stop_reason", "stop_sequence")}
    reason = "max_tokens" if ending.stop is Stop.LIMIT else "tool_use" if calls else "end_turn"
    met = ending.envelope.get("stop_sequence") if ending.stop is Stop.DONE else None
    return {"stop_reason": reason, "stop_sequence": met}


def _usage(ending: Ending) -> Json:
    theirs = {"output_tokens": 0} | object_at(ending.envelope, "usage")
    if (usage := ending.usage) is None:
        return theirs
    cached = usage.cached or 0
    stored = min(count_at(theirs, "cache_creation_input_tokens") or 0, usage.prompt - cached)
    counts = {"input_tokens": usage.prompt - cached - stored, "output_tokens": usage.written}
    parts = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": stored}
    return theirs | counts | {name: count for name, count in parts.items() if count or name in theirs}


def _event(kind: str, **fields: object) -> bytes:
    return sse_event({"type": kind, **fields}, kind)
