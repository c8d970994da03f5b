"""Messages and blocks that are empty, and items and parts of a kind that a server doesn't know."""

import json
import re
from typing import Any

from proxy.dialects import CHAT, MESSAGES, RESPONSES
from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, at, text_at
from proxy.dialects.request import Request
from proxy.history.view import Entry, Kind, Role
from proxy.recovery.repairs.flaws.items import (
    blocks_of,
    content_key,
    each_item,
    is_message,
    is_text,
    map_items,
    reasoning_item,
    text_block,
    with_items,
)

NO_TEXT = "[This message has no text.]"
NO_OUTPUT = "[This result is empty.]"
_THINKING = ("thinking", "redacted_thinking")
_COMMON_ITEMS = ("message", "function_call", "function_call_output")
_COMMON_BLOCKS = ("tool_use", "tool_result", *_THINKING)


def fill_empty_messages(request: Request) -> Request:
    """Give a marker to each message or result that says nothing. Dropping it would upset the turns."""
    pairs, items = list(each_item(request)), []
    for index, (item, entry) in enumerate(pairs):
        following = pairs[index + 1][1].role if index + 1 < len(pairs) else None
        turn_goes_on = request.dialect is RESPONSES and entry.role is following is Role.ASSISTANT
        if entry.results:
            items.append(_with_output(request, item))
        elif item.get("type") == "reasoning" and following and not turn_goes_on:
            items += [item, request.dialect.message("assistant", NO_TEXT)]
        elif entry.calls or not is_message(item) or not _says_nothing(item.get("content")):
            items.append(item)
        elif entry.role is Role.USER or (entry.role is Role.ASSISTANT and following and not turn_goes_on):
            thoughts = [block for block in blocks_of(request, item) if at(block, "type") in _THINKING]
            marked = [*thoughts, text_block(request, item["role"], NO_TEXT)]
            items.append(item | {"content": NO_TEXT if request.dialect is CHAT and not thoughts else marked})
        # Any other is an empty system message, prefill or piece of a longer turn, and is dropped.
    return with_items(request, items)


def _with_output(request: Request, item: Json) -> Json:
    def filled(holder: Json, key: str) -> Json:
        return holder | {key: NO_OUTPUT} if _says_nothing(holder.get(key)) else holder

    if request.dialect is CHAT:
        return filled(item, "content")
    if request.dialect is RESPONSES:
        return filled(item, "output") if "output" in item else item
    blocks = [
        filled(each, "content") if at(each, "type") == "tool_result" else each for each in item["content"]
    ]
    return item | {"content": blocks}


def _says_nothing(content: Any) -> bool:
    if isinstance(content, list):
        return all(_is_blank(block) or at(block, "type") in _THINKING for block in content)
    return content is None or (isinstance(content, str) and not content.strip())


def _is_blank(block: Any) -> bool:
    return is_text(block) and not text_at(block, "text").strip()


def drop_empty_blocks(request: Request) -> Request:
    """Remove each blank text block that stands beside something else."""

    def without_blanks(holder: Any, key: str = "content") -> Any:
        if not isinstance(blocks := at(holder, key), list):
            return holder
        kept = [without_blanks(block) for block in blocks if not _is_blank(block)]
        return holder | {key: kept or None} if kept or holder.get("tool_calls") else holder

    if request.dialect is MESSAGES and (body := without_blanks(request.body, "system")) != request.body:
        request = request.with_body(body)
    return map_items(request, lambda item, _: without_blanks(item, content_key(item) or "content"))


def no_text_beside_calls(request: Request) -> Request:
    """Some gateways turn the empty string beside a chat message's calls into an empty block."""

    def change(item: Json, entry: Entry) -> Json:
        is_empty = item.get("tool_calls") and _says_nothing(item.get("content"))
        return item | {"content": None} if is_empty else item

    return map_items(request, change)


def content_as_strings(request: Request) -> Request:
    """Write content that is all text, or null, as one string."""

    def change(item: Json, entry: Entry) -> Json:
        key = content_key(item)
        if not (key and isinstance(blocks := item.get(key) or [], list) and all(map(is_text, blocks))):
            return item
        return item | {key: "\n\n".join(text_at(block, "text") for block in blocks)}

    return map_items(request, change)


def common_parts(request: Request) -> Request:
    """Label text as its place requires, and leave a marker for a part that is not text or a medium."""

    def change(item: Json, entry: Entry) -> Json:
        if (key := content_key(item)) is None:
            return item
        return _with_common_parts(request, item, key, text_at(item, "role"))

    return map_items(request, change)


def _with_common_parts(request: Request, holder: Json, key: str, role: str) -> Json:
    def common(block: Any) -> Any:
        kind = text_at(block, "type")
        if isinstance(block, str) or kind == "refusal":
            return text_block(request, role, block if isinstance(block, str) else text_at(block, "refusal"))
        if is_text(block):
            return block | text_block(request, role, text_at(block, "text"))
        if request.dialect is MESSAGES and kind in _COMMON_BLOCKS:
            return _with_common_parts(request, block, "content", role)
        if request.dialect.read({"role": "user", "content": [block]})[1][0].kind is Kind.MEDIA:
            return block
        return text_block(request, role, _left_out("A part", kind))

    return holder | {key: list(map(common, holder[key]))} if isinstance(holder.get(key), list) else holder


def typed_items(request: Request) -> Request:
    """The Responses API lets a message omit its `type`, and llama-server wants it on the assistant's."""
    if request.dialect is not RESPONSES:
        return request
    return map_items(
        request, lambda item, _: {"type": "message"} | item if item.get("role") == "assistant" else item
    )


def common_items(request: Request) -> Request:
    """Write the Responses items that only OpenAI reads as messages, function calls and their outputs."""
    if request.dialect is not RESPONSES or request.is_hosted:
        return request
    items: list[Json] = []
    for index, (item, entry) in enumerate(each_item(request)):
        kind = text_at(item, "type") or "message"
        if kind in _COMMON_ITEMS or entry.role is Role.STATE or not (item.keys() - {"id"}):
            items.append(item)
        elif kind == "reasoning":
            items += _readable_reasoning(item)
        elif entry.calls:
            (call,) = request.history.parts(index)
            arguments = json.dumps({"input": call.text}, ensure_ascii=False)
            items.append(
                {"type": "function_call", "call_id": call.call_id, "name": call.tool, "arguments": arguments}
            )
        elif entry.results:
            is_readable = kind == "custom_tool_call_output" or text_at(item, "output")
            output = item.get("output") if is_readable else _left_out("An output", kind)
            RESPONSES.add_result(items, {"type": "function_call"}, entry.results[0], output or "")
        else:
            items.append(request.dialect.message("assistant", _left_out("An item", kind)))
    return with_items(request, items)


def _readable_reasoning(item: Json) -> list[Json]:
    """Encrypted reasoning means nothing to another server, so its summary stands for it."""
    if objects(item.get("content")):
        return [item if isinstance(item.get("summary"), list) else item | {"summary": []}]
    summary = "\n\n".join(text_at(part, "text") for part in objects(item.get("summary")))
    return [reasoning_item(summary)] if summary else []


def _left_out(what: str, kind: str) -> str:
    named = f" of the type {kind}" if re.fullmatch(r"\w{1,40}", kind) else ""
    return f"[{what}{named} is left out here, since the server does not take it. You cannot see it.]"
