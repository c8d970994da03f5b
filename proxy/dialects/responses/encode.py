"""Writing a response of OpenAI's, or its stream."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from secrets import token_hex

from proxy.dialects.codec import Encoder, object_at, sse_event, without
from proxy.dialects.events import Call, Content, Ending, EventKind, Stop, Usage
from proxy.dialects.jsontree import Json, count_at, text_at
from proxy.dialects.responses.decode import DELTAS, OPENINGS


@dataclass(slots=True)
class _Item:
    """An item of the output, as the client has it."""

    fields: Json
    texts: list[str] = field(default_factory=list)
    is_open: bool = True
    is_summary: bool = False
    """Whether the item's thinking came as a summary."""
    delta_start: bytes = b""


class ResponsesEncoder(Encoder):
    def __init__(self, model: str, *, reports_usage: bool = True) -> None:
        super().__init__(model, reports_usage=reports_usage)
        self._envelope: Json = {}
        self._items: list[_Item] = []
        self._sequence = -1

    def passed(self, data: Json) -> None:
        kind = text_at(data, "type")
        self._sequence = max(count_at(data, "sequence_number") or 0, self._sequence)
        if DELTAS.get(kind) in (EventKind.TEXT, EventKind.THINKING) and self._items:
            self._items[-1].texts.append(text_at(data, "delta"))
            self._items[-1].is_summary = "summary" in kind
        elif kind in OPENINGS and not self.reply_id:
            self._envelope = object_at(data, "response")
            self.reply_id = text_at(self._envelope, "id")
        elif kind == "response.output_item.added":
            self._items.append(_Item(object_at(data, "item")))
        elif kind == "response.output_item.done":
            index = count_at(data, "output_index") or 0
            self._items[index : index + 1] = [_Item(object_at(data, "item"), is_open=False)]

    def passed_more(self, text: str) -> None:
        for item in self._items[-1:]:
            item.texts.append(text)

    def adopt(self, envelope: Json) -> None:
        if not self.reply_id:
            self._envelope = without(envelope, "usage", "completed_at")

    def keep_alive(self) -> bytes:
        # The SDKs refuse any event that comes before `response.created`.
        return self._start() or self._event("response.in_progress", response=self._in_progress())

    def thinking(self, text: str) -> bytes:
        start = b"" if self._is_in("reasoning") else self._begin(thinking_item(""))
        return start + self._delta("response.reasoning_text.delta", text)

    def text(self, text: str) -> bytes:
        start = b""
        if not self._is_in("message"):
            start = self._begin(text_item("") | {"content": []})
            start += self._in_part("response.content_part.added", part=_text_part(""))
        return start + self._delta("response.output_text.delta", text, logprobs=[])

    def block(self, block: Json) -> bytes:
        start = b"" if self._is_in(text_at(block, "type")) else self._begin(block)
        return start + self._finish(block | {"id": self._items[-1].fields.get("id")})

    def end(self, calls: Sequence[Call], ending: Ending) -> bytes:
        events = [self._start(), self._close()]
        for call in calls:
            item = call_item(call)
            name = "input" if call.is_freeform else "arguments"
            kind = f"{item['type']}_{name}"
            events.append(self._begin(item | {name: ""}))
            events.append(self._in_item(f"response.{kind}.delta", delta=item[name]))
            events.append(self._in_item(f"response.{kind}.done", name=call.name, **{name: item[name]}))
            events.append(self._finish(item))
        response = self._whole([item.fields for item in self._items], ending) | {"id": self.reply_id}
        kind = "response.completed" if response["status"] == "completed" else "response.incomplete"
        return b"".join([*events, self._event(kind, response=response)])

    def body(self, content: Content, ending: Ending) -> Json:
        thinking = [thinking_item(content.thinking)] if content.thinking else []
        text = [text_item(content.text)] if content.text else []
        return self._whole([*content.blocks, *thinking, *text, *map(call_item, content.calls)], ending)

    def _start(self) -> bytes:
        if self.reply_id:
            return b""
        self.reply_id = text_at(self._envelope, "id") or "resp_waiting"
        return self._event("response.created", response=self._in_progress())

    def _in_progress(self) -> Json:
        return (
            self._own_envelope()
            | self._envelope
            | {"id": self.reply_id, "status": "in_progress", "output": []}
        )

    def _whole(self, output: list[Json], ending: Ending) -> Json:
        response = self._own_envelope() | ending.envelope | {"output": output}
        if ending.usage:
            response["usage"] = _usage(ending.usage, object_at(response, "usage"))
        if ending.stop is Stop.LIMIT:
            return response | {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        if ending.stop is Stop.DONE:
            done = {"status": "completed", "completed_at": int(time.time())}
            return without(response, "incomplete_details") | done
        return {"status": "completed"} | response

    def _own_envelope(self) -> Json:
        return {
            "id": "resp_waiting",
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model,
        }

    def _is_in(self, kind: str) -> bool:
        return bool(self._items) and self._items[-1].is_open and self._items[-1].fields.get("type") == kind

    def _begin(self, fields: Json) -> bytes:
        before = self._start() + self._close()
        self._items.append(_Item(fields | {"status": "in_progress"}))
        index, item = len(self._items) - 1, self._items[-1]
        return before + self._event("response.output_item.added", output_index=index, item=item.fields)

    def _close(self) -> bytes:
        """Finish the last item, with the text that the client has had of it."""
        if not (self._items and (item := self._items[-1]).is_open):
            return b""
        text, fields = "".join(item.texts), item.fields | {"status": "completed"}
        if fields.get("type") == "message":
            done = self._in_part("response.output_text.done", text=text, logprobs=[])
            done += self._in_part("response.content_part.done", part=_text_part(text))
            return done + self._finish(fields | {"content": [_text_part(text)]})
        if item.is_summary:
            return self._finish(fields | {"summary": [{"type": "summary_text", "text": text}]})
        done = self._in_part("response.reasoning_text.done", text=text)
        return done + self._finish(fields | {"content": thinking_item(text)["content"]})

    def _finish(self, fields: Json) -> bytes:
        self._items[-1] = _Item(fields, is_open=False)
        return self._event("response.output_item.done", output_index=len(self._items) - 1, item=fields)

    def _delta(self, kind: str, text: str, **fields: object) -> bytes:
        """Return a delta event. An item's deltas differ only in number and text, so the rest is cached."""
        item = self._items[-1]
        item.texts.append(text)
        if not item.delta_start:
            place = {
                "item_id": item.fields.get("id"),
                "output_index": len(self._items) - 1,
                "content_index": 0,
            }
            item.delta_start = sse_event({"type": kind, **place, **fields}, kind).removesuffix(b"}\n\n")
        self._sequence += 1
        return b'%b, "sequence_number": %d, "delta": %b}\n\n' % (
            item.delta_start,
            self._sequence,
            json.dumps(text).encode(),
        )

    def _in_part(self, kind: str, **fields: object) -> bytes:
        return self._in_item(kind, content_index=0, **fields)

    def _in_item(self, kind: str, **fields: object) -> bytes:
        item_id = self._items[-1].fields.get("id")
        return self._event(kind, item_id=item_id, output_index=len(self._items) - 1, **fields)

    def _event(self, kind: str, **fields: object) -> bytes:
        self._sequence += 1
        return sse_event({"type": kind, "sequence_number": self._sequence, **fields}, kind)


def thinking_item(text: str) -> Json:
    content = [{"type": "reasoning_text", "text": text}] if text else []
    return _item("reasoning", "rs") | {"summary": [], "content": content, "encrypted_content": ""}


def text_item(text: str) -> Json:
    return _item("message", "msg") | {"role": "assistant", "content": [_text_part(text)]}


def call_item(call: Call) -> Json:
    if call.is_freeform:
        item = _item("custom_tool_call", "ctc") | {"input": call.arguments}
    else:
        item = _item("function_call", "fc") | {"arguments": call.arguments}
    return item | {"call_id": call.id, "name": call.name} | call.extra


def _item(kind: str, prefix: str) -> Json:
    return {"id": f"{prefix}_{token_hex(16)}", "type": kind, "status": "completed"}


def _text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _usage(usage: Usage, theirs: Json) -> Json:
    return theirs | {
        "input_tokens": usage.prompt,
        "input_tokens_details": object_at(theirs, "input_tokens_details")
        | {"cached_tokens": usage.cached or 0},
        "output_tokens": usage.written,
        "total_tokens": usage.prompt + usage.written,
    }
