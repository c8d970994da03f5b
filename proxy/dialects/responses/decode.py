"""Reading a response of OpenAI's, or its stream, into events."""

from collections.abc import Sequence

from proxy.dialects.base import objects
from proxy.dialects.codec import Decoder, object_at, without
from proxy.dialects.events import (
    BOUNDARY,
    ERROR,
    LAST,
    OPENING,
    PING,
    STOP,
    UNKNOWN,
    Call,
    Event,
    EventKind,
    Stop,
)
from proxy.dialects.jsontree import Json, count_at, text_at

OPENINGS = ("response.created", "response.queued", "response.in_progress")
DELTAS = {
    "response.output_text.delta": EventKind.TEXT,
    "response.reasoning_text.delta": EventKind.THINKING,
    "response.reasoning_summary_text.delta": EventKind.THINKING,
    "response.function_call_arguments.delta": EventKind.ARGUMENTS,
    "response.custom_tool_call_input.delta": EventKind.ARGUMENTS,
}
_BOUNDARIES = frozenset(
    {
        *(name.replace(".delta", ".done") for name in DELTAS),
        *("response.content_part.added", "response.content_part.done"),
        *("response.reasoning_part.added", "response.reasoning_part.done"),
        *("response.reasoning_summary_part.added", "response.reasoning_summary_part.done"),
    }
)
_ARGUMENTS_FIELD = {"function_call": "arguments", "custom_tool_call": "input"}
_RUN_BY_THE_PROVIDER = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "shell_call_output", "tool_search_output"),
)


class ResponsesDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._started: set[object] = set()
        """The key of each call that has begun."""
        self._has_deltas: set[object] = set()
        """The key of each item whose content has come in deltas."""

    def event(self, data: Json) -> Sequence[Event]:
        kind = text_at(data, "type")
        if delta := DELTAS.get(kind):
            self._has_deltas.add(key := _key(data))
            return (Event(delta, text_at(data, "delta"), key),)
        if kind in ("error", "response.failed") or data.get("error"):
            return (ERROR,)
        if kind in OPENINGS:
            self._read_opening(object_at(data, "response"))
            return (OPENING,)
        if kind == "response.output_item.added":
            self.is_malformed |= "output_index" not in data
            return self._begin_item(object_at(data, "item"), _key(data))
        if kind == "response.output_item.done":
            return self._end_item(object_at(data, "item"), _key(data))
        if kind in ("response.completed", "response.incomplete"):
            return self._read_ending(object_at(data, "response"))
        return (BOUNDARY if kind in _BOUNDARIES else PING if kind == "keepalive" else UNKNOWN,)

    def body(self, data: Json) -> Sequence[Event]:
        if data.get("error"):
            return (ERROR,)
        self._read_envelope(data)
        self.is_stored = bool(data.get("store"))
        return [*self._read_output(data), STOP]

    def _read_opening(self, response: Json) -> None:
        self.envelope |= without(response, "output")
        self.reply_id, self.is_stored = text_at(response, "id"), bool(response.get("store"))
        self.is_malformed |= not isinstance(response.get("output"), list)

    def _read_ending(self, response: Json) -> Sequence[Event]:
        if response.get("error"):
            return (ERROR,)
        self._read_envelope(response)
        has_streamed = self._started or self._has_deltas or self.is_malformed
        return [*([] if has_streamed else self._read_output(response)), STOP, LAST]

    def _read_output(self, response: Json) -> list[Event]:
        items = enumerate(objects(response.get("output")))
        return [event for index, item in items for event in self._end_item(item, index)]

    def _begin_item(self, item: Json, key: object) -> Sequence[Event]:
        kind = text_at(item, "type")
        if kind not in _ARGUMENTS_FIELD:
            return (BOUNDARY if kind in ("message", "reasoning") else UNKNOWN,)
        self._started.add(key)
        extra = without(item, "type", "id", "call_id", "name", "arguments", "input", "status")
        call = Call(text_at(item, "call_id"), text_at(item, "name"), "", kind == "custom_tool_call", extra)
        return (Event(EventKind.CALL, key=key, call=call),)

    def _end_item(self, item: Json, key: object) -> Sequence[Event]:
        """Return the events for whatever of the item has not come in deltas."""
        kind = text_at(item, "type")
        if kind == "reasoning" and (item.get("encrypted_content") or item.get("summary")):
            return (Event(EventKind.SEALED, block=item),)
        if kind not in (*_ARGUMENTS_FIELD, "message", "reasoning"):
            return (Event(EventKind.UNKNOWN, block=item),)
        # llama-server's finished item repeats the draft that it was given to continue.
        if key in self._has_deltas or self.is_malformed:
            return (BOUNDARY,)
        self._has_deltas.add(key)
        if kind in _ARGUMENTS_FIELD:
            start = () if key in self._started else self._begin_item(item, key)
            return (*start, Event(EventKind.ARGUMENTS, text_at(item, _ARGUMENTS_FIELD[kind]), key))
        parts = objects(item.get("content"))
        if any("text" not in part for part in parts):  # such as a refusal
            return (Event(EventKind.UNKNOWN, block=item),)
        text = "".join(text_at(part, "text") for part in parts)
        words = EventKind.TEXT if kind == "message" else EventKind.THINKING
        return (Event(words, text) if text else BOUNDARY,)

    def _read_envelope(self, response: Json) -> None:
        self.envelope |= without(response, "output")
        report, output = self.report, objects(response.get("output"))
        report.ran_tools = any(item.get("type") in _RUN_BY_THE_PROVIDER for item in output)
        report.prompt_tokens = None if report.ran_tools else count_at(response, "usage", "input_tokens")
        report.cached_tokens = count_at(response, "usage", "input_tokens_details", "cached_tokens")
        report.reply_tokens = count_at(response, "usage", "output_tokens")
        # llama-server calls a reply completed even when it cut it off, so that status proves nothing.
        if response.get("status") == "incomplete":
            report.hit_limit = text_at(response, "incomplete_details", "reason") == "max_output_tokens"
            self.stop = Stop.LIMIT if report.hit_limit else Stop.OTHER
        elif response.get("status") == "completed":
            self.stop = Stop.DONE


def _key(data: Json) -> int | str:
    """Return the key of an event's item. llama-server gives no index, and knows a call by its `call_id`."""
    if (index := count_at(data, "output_index")) is not None:
        return index
    return text_at(data, "item_id") or text_at(data, "item", "id") or text_at(data, "item", "call_id")
