"""Writes replies in OpenAI's Responses API."""

from collections.abc import Iterator

from lab.wire.writer import SIGNATURE, Json, Said, Writer

_Event = tuple[str, Json]
"""An event's type, without the prefix `response.`, and its fields."""


class ResponsesWriter(Writer):
    name = "responses"
    path = "/v1/responses"

    def reply(self, said: Said) -> Json:
        reply = _envelope(said, "incomplete" if said.is_incomplete else "completed")
        if said.is_incomplete:
            reply["incomplete_details"] = {"reason": "max_output_tokens"}
        return reply | {"output": list(_items(said))} | _usage(said)

    def events(self, said: Said, *, include_usage: bool = True) -> list[Json]:
        reply = self.reply(said)
        events: list[_Event] = [("created", {"response": _envelope(said, "in_progress") | {"output": []}})]
        for index, item in enumerate(reply["output"]):
            events += [(kind, {"output_index": index} | fields) for kind, fields in _item_events(said, item)]
        events.append((reply["status"], {"response": reply}))
        return [
            {"type": f"response.{kind}", "sequence_number": number, **fields}
            for number, (kind, fields) in enumerate(events)
        ]


def _envelope(said: Said, status: str) -> Json:
    reply_id = f"resp_1{said.id_suffix}"
    return {"id": reply_id, "object": "response", "created_at": 1, "model": said.model, "status": status}


def _items(said: Said) -> Iterator[Json]:
    if said.thinking:
        reasoning = {"id": f"rs_1{said.id_suffix}", "type": "reasoning"}
        summary = [{"type": "summary_text", "text": said.thinking}]
        yield reasoning | {"summary": summary, "encrypted_content": SIGNATURE}
    if said.has_text:
        message = {"id": f"msg_1{said.id_suffix}", "type": "message", "role": "assistant"}
        content = [{"type": "output_text", "text": said.text, "annotations": []}]
        yield message | {"status": "completed", "content": content}
    for call_id, name, arguments in said.numbered_calls:
        call = {"id": f"fc_{call_id}", "type": "function_call", "status": "completed"}
        yield call | {"call_id": call_id, "name": name, "arguments": arguments}


def _item_events(said: Said, item: Json) -> Iterator[_Event]:
    place: Json = {"item_id": item["id"]}
    if item["type"] == "function_call":
        yield "output_item.added", {"item": item | {"status": "in_progress", "arguments": ""}}
        for piece in said.split(item["arguments"]):
            yield "function_call_arguments.delta", place | {"delta": piece}
        yield "function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}
    elif item["type"] == "reasoning":
        yield "output_item.added", {"item": {"id": item["id"], "type": "reasoning", "summary": []}}
        place["summary_index"] = 0
        part = item["summary"][0]
        yield from _part_events(said, "reasoning_summary_part", "reasoning_summary_text", place, part)
    else:
        yield "output_item.added", {"item": item | {"status": "in_progress", "content": []}}
        place["content_index"] = 0
        yield from _part_events(said, "content_part", "output_text", place, item["content"][0], logprobs=[])
    yield "output_item.done", {"item": item}


def _part_events(
    said: Said, part_kind: str, text_kind: str, place: Json, part: Json, **text_fields: object
) -> Iterator[_Event]:
    yield f"{part_kind}.added", place | {"part": part | {"text": ""}}
    for piece in said.split(part["text"]):
        yield f"{text_kind}.delta", place | {"delta": piece} | text_fields
    yield f"{text_kind}.done", place | {"text": part["text"]} | text_fields
    yield f"{part_kind}.done", place | {"part": part}


def _usage(said: Said) -> Json:
    if said.prompt is None:
        return {}
    usage: Json = {"input_tokens": said.prompt, "output_tokens": said.written}
    if said.cached is not None:
        usage["total_tokens"] = said.prompt + said.written
        usage["input_tokens_details"] = {"cached_tokens": said.cached}
    return {"usage": usage}
