"""The requests of chat completions."""

from collections.abc import Callable, Sequence
from typing import Any

from proxy.dialects.base import (
    THINKING_BLOCKS,
    Dialect,
    is_text,
    objects,
    read_call,
    read_content,
    role_of,
    with_id,
)
from proxy.dialects.chat.decode import SIGNED_FIELDS, THINKING_FIELDS, ChatDecoder
from proxy.dialects.chat.encode import ChatEncoder, call_json
from proxy.dialects.codec import sse_event
from proxy.dialects.events import Content
from proxy.dialects.jsontree import Json, Path, at, json_text, optional, required, text_at
from proxy.errors import Failure
from proxy.history.view import Kind, Part, Role
from proxy.param_filter import Fields


class Chat(Dialect):
    name = "chat"
    path = "/chat/completions"
    fields = Fields(caps=("n_predict", "max_completion_tokens", "max_tokens"), history="messages")
    cap_field = "max_tokens"
    count_path = "/apply-template"
    newer_count_paths = ("/v1/chat/completions/input_tokens",)
    decoder, encoder = ChatDecoder, ChatEncoder

    def read(self, item: Json) -> tuple[Role, list[Part]]:
        role = role_of(item)
        if role is Role.TOOL:
            call_id = text_at(item, "name" if item["role"] == "function" else "tool_call_id")
            return role, read_content(item.get("content"), ("content",), Kind.RESULT, call_id)
        thoughts = [name for name in THINKING_FIELDS if text_at(item, name)]
        parts = [Part(Kind.REASONING, item[name], (name,)) for name in thoughts]
        parts += read_content(item.get("content"), ("content",))
        if role is not Role.ASSISTANT:
            return role, parts
        parts += (Part(Kind.SIGNED, "", (name,)) for name in SIGNED_FIELDS if _is_signed(item.get(name)))
        calls = optional(item.get("tool_calls"), ("tool_calls",), list) or []
        parts += (_read_tool_call(call, ("tool_calls", number)) for number, call in enumerate(calls))
        if tool := text_at(item, "function_call", "name"):
            path = ("function_call", "arguments")
            parts.append(read_call(at(item, *path), path, tool, tool))
        return role, parts

    def with_blocks(self, message: Json, blocks: list[Any]) -> Json:
        if not all(map(is_text, blocks)):
            return message | {"content": blocks}
        # Every chat server takes a string, and some take nothing else.
        return message | {"content": "\n\n".join(text_at(block, "text") for block in blocks)}

    def add_result(self, items: list[Json], caller: Json, call_id: str, text: str) -> None:
        if caller.get("tool_calls"):
            items.append({"role": "tool", "tool_call_id": call_id, "content": text})
        else:
            items.append({"role": "function", "name": call_id, "content": text})

    def turn(self, said: Content, results: Sequence[str] = ()) -> list[Json]:
        message = self.message("assistant", said.text)
        if said.thinking:
            message["reasoning_content"] = said.thinking
        if said.calls:
            message["tool_calls"] = list(map(call_json, said.calls))
        items = [message]
        for call, result in zip(said.calls, results, strict=True):
            self.add_result(items, message, call.id, result)
        return items

    def joined(self, first: Json, second: Json) -> Json:
        joined = super().joined(first, second)
        for name in THINKING_FIELDS:
            if thoughts := [text_at(item, name) for item in (first, second) if text_at(item, name)]:
                joined[name] = "\n\n".join(thoughts)
        calls = objects(first.get("tool_calls")) + objects(second.get("tool_calls"))
        return joined | {"tool_calls": calls} if calls else joined

    def with_ids(self, item: Json, new_id: Callable[[str], str]) -> Json:
        if item["role"] == "tool":
            return with_id(item, "tool_call_id", new_id)
        if item["role"] == "assistant" and item.get("tool_calls"):
            return item | {"tool_calls": [with_id(call, "id", new_id) for call in item["tool_calls"]]}
        return item

    def calls_apart(self, item: Json) -> list[Json]:
        bare = self.message("assistant", "")
        calls = enumerate(objects(item.get("tool_calls")))
        return [(bare if number else item) | {"tool_calls": [call]} for number, call in calls]

    def with_reasoning(self, turn: list[Json], text: str) -> list[Json]:
        (message,) = turn
        thought = text_at(message, "reasoning_content") or text_at(message, "reasoning") or text
        return [message | {"reasoning_content": thought}]

    def has_reasoning_field(self, item: Json) -> bool:
        return "reasoning_content" in item

    def asking_for_usage(self, body: Json) -> Json:
        options = body.get("stream_options") or {}
        if not isinstance(options, dict) or options.get("include_usage"):
            return body
        return body | {"stream_options": options | {"include_usage": True}}

    def error_event(self, failure: Failure) -> bytes:
        return sse_event(self.error_body(failure))


def _is_signed(blocks: Any) -> bool:
    return any(
        block.get("type") in THINKING_BLOCKS or "anthropic" in text_at(block, "format")
        for block in objects(blocks)
    )


def _read_tool_call(call: Any, path: Path) -> Part:
    call_id = text_at(required(call, path, dict), "id")
    if call.get("type") == "custom":
        return Part(
            Kind.FREEFORM_CALL, json_text(call.get("custom")), None, call_id, text_at(call, "custom", "name")
        )
    function = required(call.get("function"), (*path, "function"), dict)
    where = (*path, "function", "arguments")
    return read_call(function.get("arguments"), where, call_id, text_at(function, "name"))
