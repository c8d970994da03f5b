"""Helpers with which the rewrites walk and replace the items of a history."""

from collections.abc import Callable, Iterator

from proxy.dialects.jsontree import Json
from proxy.dialects.request import Request
from proxy.history.view import Entry


def each_item(request: Request) -> Iterator[tuple[Json, Entry]]:
    return zip(request.dialect.items(request.body), request.history.entries, strict=True)


def with_items(request: Request, items: list[Json]) -> Request:
    """Return the request with this history, or the same request if the history is unchanged or empty."""
    if not items or items == request.dialect.items(request.body):
        return request
    return request.with_body(request.body | {request.dialect.fields.history: items})


def map_items(request: Request, change: Callable[[Json], Json]) -> Request:
    return with_items(request, list(map(change, request.dialect.items(request.body))))


def is_message(item: Json) -> bool:
    """Return False for a call, a result or reasoning, in an API where each is an item of its own."""
    return "role" in item and item.get("type", "message") == "message"
