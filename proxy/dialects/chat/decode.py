"""Reading a chat completion, or its chunks, into events."""

import json
from collections.abc import Sequence
from typing import Any

from proxy.dialects.base import objects
from proxy.dialects.codec import Decoder, Prefill, object_at, without
from proxy.dialects.events import ERROR, OPENING, STOP, USAGE, Call, Event, EventKind, Stop
from proxy.dialects.jsontree import Json, count_at, text_at

THINKING_FIELDS = ("reasoning_content", "reasoning")
SIGNED_FIELDS = ("thinking_blocks", "reasoning_details")  # where LiteLLM and OpenRouter put Claude's blocks
_STOPS = {"stop": Stop.DONE, "tool_calls": Stop.DONE, "length": Stop.LIMIT}


class ChatDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._call_ids: dict[int | None, str] = {}
        """The id of the latest call at each index."""

    def event(self, data: Json) -> Sequence[Event]:
        if _is_error(data):
            return (ERROR,)
        events: list[Event] = []
        for choice in objects(data.get("choices")):
            self._read_message(object_at(choice, "delta"), events)
            if choice.get("finish_reason"):
                self._read_stop(choice, events)
        if not self.envelope or "timings" in data or data.get("usage"):
            self._read_envelope(data)
        if events:
            return events
        if data.get("usage") and not data.get("choices"):
            return (USAGE,)
        if progress := data.get("prompt_progress"):
            sizes = (count_at(progress, name) or 0 for name in ("total", "processed", "cache"))
            self.report.prefill = Prefill(*sizes)
        return (OPENING,)

    def body(self, data: Json) -> Sequence[Event]:
        if _is_error(data):
            return (ERROR,)
        events: list[Event] = []
        for choice in objects(data.get("choices")):
            message = object_at(choice, "message")
            if calls := objects(message.get("tool_calls")):
                message = message | {"tool_calls": [call | {"index": at} for at, call in enumerate(calls)]}
            self._read_message(message, events)
            if choice.get("finish_reason"):
                self._read_stop(choice, events)
        self._read_envelope(data)
        return events

    def is_empty_event(self, data: Json) -> bool:
        choices = objects(data.get("choices"))
        deltas = (without(object_at(choice, "delta"), "role") for choice in choices)
        return bool(choices) and not any(any(delta.values()) for delta in deltas)

    def _read_message(self, message: Json, events: list[Event]) -> None:
        for name, value in message.items():
            if not value or name == "role":
                continue
            if name == "content" and isinstance(value, str):
                events.append(Event(EventKind.TEXT, value))
            elif name in THINKING_FIELDS and isinstance(value, str):
                if name == "reasoning_content" or not message.get("reasoning_content"):  # some send both
                    events.insert(0, Event(EventKind.THINKING, value))
            elif name == "tool_calls" and isinstance(value, list):
                for call in objects(value):
                    self._read_call(call, events)
            else:
                kind = EventKind.SEALED if name in SIGNED_FIELDS else EventKind.UNKNOWN
                events.append(Event(kind, block={name: value}))

    def _read_call(self, call: Json, events: list[Event]) -> None:
        """Read a piece of a call. Some servers give every call the index 0, so a new id starts a call too."""
        index, call_id, is_freeform = count_at(call, "index"), text_at(call, "id"), "custom" in call
        tool = object_at(call, "custom" if is_freeform else "function")
        name = text_at(tool, "name")
        if index not in self._call_ids or (name and call_id and call_id != self._call_ids[index]):
            self._call_ids[index] = call_id
            extra = without(call, "index", "id", "type", "function", "custom")
            events.append(Event(EventKind.CALL, key=index, call=Call(call_id, name, "", is_freeform, extra)))
        arguments = _as_text(tool.get("input" if is_freeform else "arguments"))
        events.append(Event(EventKind.ARGUMENTS, arguments, index))

    def _read_stop(self, choice: Json, events: list[Event]) -> None:
        self.stop = _STOPS.get(text_at(choice, "finish_reason"), Stop.OTHER)
        self.report.finished += 1
        self.report.hit_limit = self.report.hit_limit or self.stop is Stop.LIMIT
        self.envelope["choices"] = [without(choice, "delta")]
        events.append(STOP)

    def _read_envelope(self, data: Json) -> None:
        self.envelope |= without(data, "choices", "prompt_progress")
        report = self.report
        if (prompt := count_at(data, "usage", "prompt_tokens")) is not None:
            report.prompt_tokens = prompt
            report.cached_tokens = count_at(data, "usage", "prompt_tokens_details", "cached_tokens")
            report.reply_tokens = count_at(data, "usage", "completion_tokens")
        elif (fresh := count_at(data, "timings", "prompt_n")) is not None:
            report.cached_tokens = count_at(data, "timings", "cache_n") or 0
            report.prompt_tokens = fresh + report.cached_tokens
            report.reply_tokens = count_at(data, "timings", "predicted_n")


def _is_error(data: Json) -> bool:
    return bool(data.get("error")) or data.get("object") == "error"


def _as_text(arguments: Any) -> str:
    """Return the arguments as JSON text. Some servers send them as an object."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)
