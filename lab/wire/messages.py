"""Writes replies in Anthropic's Messages API."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from lab.wire.writer import SIGNATURE, Json, Said, Writer


class _Block(NamedTuple):
    whole: Json
    empty_fields: Json
    """The fields that are still empty in the event that starts the block."""
    deltas: list[Json]


class MessagesWriter(Writer):
    name = "messages"
    path = "/v1/messages"

    def reply(self, said: Said) -> Json:
        envelope = {
            "id": f"msg_1{said.id_suffix}",
            "type": "message",
            "role": "assistant",
            "model": said.model,
        }
        content = [block.whole for block in _blocks(said)]
        return envelope | {"content": content, "stop_reason": _stop_reason(said)} | _usage(said)

    def events(self, said: Said, *, include_usage: bool = True) -> list[Json]:
        opening: Json = self.reply(said) | {"content": [], "stop_reason": None}
        events: list[Json] = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(_blocks(said)):
            started = block.whole | block.empty_fields
            events.append({"type": "content_block_start", "index": index, "content_block": started})
            events += [
                {"type": "content_block_delta", "index": index, "delta": each} for each in block.deltas
            ]
            events.append({"type": "content_block_stop", "index": index})
        ending: Json = {"type": "message_delta", "delta": {"stop_reason": _stop_reason(said)}}
        if said.prompt is not None:
            ending["usage"] = {"output_tokens": said.written}
        return [*events, ending, {"type": "message_stop"}]


def _blocks(said: Said) -> Iterator[_Block]:
    if said.thinking:
        thinking = {"type": "thinking", "thinking": said.thinking, "signature": SIGNATURE}
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in said.split(said.thinking)]
        deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        yield _Block(thinking, {"thinking": "", "signature": ""}, deltas)
    if said.has_text:
        deltas = [{"type": "text_delta", "text": piece} for piece in said.split(said.text)]
        yield _Block({"type": "text", "text": said.text}, {"text": ""}, deltas)
    for call_id, name, arguments in said.numbered_calls:
        call = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        with suppress(ValueError):  # A call that was cut off has an empty input.
            call["input"] = json.loads(arguments)
        deltas = [
            {"type": "input_json_delta", "partial_json": piece} for piece in ["", *said.split(arguments)]
        ]
        yield _Block(call, {"input": {}}, deltas)


def _stop_reason(said: Said) -> str:
    if said.cut_off:
        return "max_tokens"
    return "tool_use" if said.calls else "end_turn"


def _usage(said: Said) -> Json:
    """Return the usage field. Unlike OpenAI's APIs, this one leaves cached tokens out of `input_tokens`."""
    if said.prompt is None:
        return {}
    read = said.prompt - said.cached if said.cached else said.prompt
    usage = {"input_tokens": read, "cache_read_input_tokens": said.cached or 0, "output_tokens": said.written}
    return {"usage": usage}
