"""What the rewrites share: a history's items beside their entries, and content in either of its forms."""

from collections.abc import Callable, Iterator
from typing import Any

from proxy.dialects import RESPONSES
from proxy.dialects.jsontree import Json, text_at
from proxy.dialects.request import Request
from proxy.history.view import Entry


def each_item(request: Request) -> Iterator[tuple[Json, Entry]]:
    return zip(request.dialect.items(request.body), request.history.entries, strict=True)


def with_items(request: Request, items: list[Json]) -> Request:
    if not items or items == request.dialect.items(request.body):
        return request
    return request.with_body(request.body | {request.dialect.fields.history: items})


def map_items(request: Request, change: Callable[[Json, Entry], Json]) -> Request:
    return with_items(request, [change(item, entry) for item, entry in each_item(request)])


def text_block(request: Request, role: str, text: str) -> Json:
    is_output = request.dialect is RESPONSES and role == "assistant"
    return {"type": "output_text" if is_output else request.dialect.text_type, "text": text}


def reasoning_item(text: str) -> Json:
    return {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": text}]}


def content_key(item: Json) -> str | None:
    """Where a message or a function's output keeps its text or its blocks."""
    return "output" if item.get("type") == "function_call_output" else "content" if is_message(item) else None


def blocks_of(request: Request, item: Json) -> list[Any]:
    """A message's content as a list of blocks, however the client wrote it."""
    content = item.get("content") or []
    return [text_block(request, item["role"], content)] if isinstance(content, str) else list(content)


def is_text(block: Any) -> bool:
    return text_at(block, "type").endswith("text")


def is_message(item: Json) -> bool:
    """As opposed to a call, a result or reasoning, which are items of their own in the Responses API."""
    return "role" in item and item.get("type", "message") == "message"
