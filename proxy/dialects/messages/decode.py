"""Reading a message of Anthropic's, or its stream, into events."""

import json
from collections.abc import Sequence
from typing import Any

from proxy.dialects.base import objects
from proxy.dialects.codec import Decoder, object_at, without
from proxy.dialects.events import (
    BOUNDARY,
    ERROR,
    LAST,
    OPENING,
    PING,
    SEALED,
    STOP,
    UNKNOWN,
    Call,
    Event,
    EventKind,
    Stop,
)
from proxy.dialects.jsontree import Json, at, count_at, text_at

_STOPS = {
    "end_turn": Stop.DONE,
    "tool_use": Stop.DONE,
    "max_tokens": Stop.LIMIT,
    "model_context_window_exceeded": Stop.LIMIT,
}
_PROMPT_PARTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class MessagesDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._calls: set[int | None] = set()
        """The indexes of the calls that the client is to run."""

    def event(self, data: Json) -> Sequence[Event]:
        match data.get("type"):
            case "content_block_delta":
                return (self._read_delta(object_at(data, "delta"), count_at(data, "index")),)
            case "content_block_start":
                return self._read_block(object_at(data, "content_block"), count_at(data, "index"))
            case "content_block_stop":
                return (BOUNDARY,)
            case "message_start":
                self._read_envelope(object_at(data, "message"))
                self.report.first_prompt_tokens = self.report.first_prompt_tokens or self.report.prompt_tokens
                return (OPENING,)
            case "message_delta":
                self._read_envelope(without(data, "type", "delta") | object_at(data, "delta"))
                return (STOP,)
            case "message_stop":
                return (LAST,)
            case "ping":
                return (PING,)
        return (ERROR if _is_error(data) else UNKNOWN,)

    def body(self, data: Json) -> Sequence[Event]:
        if _is_error(data):
            return (ERROR,)
        blocks = enumerate(objects(data.get("content")))
        events = [event for index, block in blocks for event in self._read_block(block, index)]
        self._read_envelope(data)
        return [*events, STOP]

    def _read_block(self, block: Json, index: int | None) -> Sequence[Event]:
        match block.get("type"):
            case "text":
                return (Event(EventKind.TEXT, text) if (text := text_at(block, "text")) else BOUNDARY,)
            case "thinking" if not block.get("signature"):
                return (
                    Event(EventKind.THINKING, text) if (text := text_at(block, "thinking")) else BOUNDARY,
                )
            case "thinking" | "redacted_thinking":
                return (Event(EventKind.SEALED, block=block),)
            case "tool_use":
                self._calls.add(index)
                extra = without(block, "type", "id", "name", "input")
                call = Call(text_at(block, "id"), text_at(block, "name"), extra=extra)
                given = json.dumps(block["input"], ensure_ascii=False) if block.get("input") else ""
                return Event(EventKind.CALL, key=index, call=call), Event(EventKind.ARGUMENTS, given, index)
            case "server_tool_use" | "mcp_tool_use":
                self.report.ran_tools = True
        return (Event(EventKind.UNKNOWN, block=block),)

    def _read_delta(self, delta: Json, index: int | None) -> Event:
        match delta.get("type"):
            case "text_delta":
                return Event(EventKind.TEXT, text_at(delta, "text"))
            case "thinking_delta":
                return Event(EventKind.THINKING, text_at(delta, "thinking"))
            case "input_json_delta" if index in self._calls:
                return Event(EventKind.ARGUMENTS, text_at(delta, "partial_json"), index)
            case "signature_delta":
                return SEALED if delta.get("signature") else BOUNDARY
        return UNKNOWN

    def _read_envelope(self, fields: Json) -> None:
        """Merge an event's fields into the envelope.

        A stream's last usage may have only some of the counts. They replace the opening's counts, which on
        Ollama are only a guess.
        """
        counts = {name: value for name, value in object_at(fields, "usage").items() if value is not None}
        if not any(counts.get(part) for part in _PROMPT_PARTS):
            counts = without(counts, *_PROMPT_PARTS)
        usage = object_at(self.envelope, "usage") | counts
        self.envelope |= without(fields, "content") | {"usage": usage}
        self._read_usage(usage)
        if reason := text_at(fields, "stop_reason"):
            self.stop = _STOPS.get(reason, Stop.OTHER)
            self.report.hit_limit = self.stop is Stop.LIMIT

    def _read_usage(self, usage: Json) -> None:
        report = self.report
        report.reply_tokens = count_at(usage, "output_tokens") or report.reply_tokens
        iterations, tool_counts = objects(usage.get("iterations")), object_at(usage, "server_tool_use")
        prompts = [iteration for iteration in iterations if iteration.get("type", "message") == "message"]
        report.ran_tools |= len(iterations) > 1 or any(tool_counts.values())
        if prompts and report.ran_tools:
            report.prompt_tokens, report.cached_tokens = _prompt_and_cached(prompts[-1])
            if prompts[0] is iterations[0]:  # otherwise the provider has compacted what was sent
                report.first_prompt_tokens = _prompt_and_cached(prompts[0])[0]
        elif not report.ran_tools and (sizes := _prompt_and_cached(usage))[0]:
            report.prompt_tokens, report.cached_tokens = sizes


def _is_error(data: Json) -> bool:
    """Return whether this is an error. In a stream, llama-server sends one with no envelope."""
    is_bare = at(data, "code") is not None and isinstance(data.get("message"), str)
    return data.get("type") == "error" or bool(data.get("error")) or is_bare


def _prompt_and_cached(usage: Any) -> tuple[int, int | None]:
    """Return the prompt's whole size and its cached part. `input_tokens` omits what touched the cache."""
    prompt = sum(count_at(usage, part) or 0 for part in _PROMPT_PARTS)
    return prompt, count_at(usage, "cache_read_input_tokens")
