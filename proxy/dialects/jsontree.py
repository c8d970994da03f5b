"""Parsing, checking and editing JSON that may hold anything. No function here changes its argument."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from proxy.errors import Failure, TooLarge, invalid
from proxy.history.arguments import refuse_constant

Json = dict[str, Any]
Path = tuple[str | int, ...]

MAX_DEPTH = 200
MAX_VALUES = 5_000_000  # each costs some 60 bytes of memory, for two or three of input
LARGE = 16 << 20  # bytes that take long enough to parse for other streams to notice

_CONTAINERS = (dict, list)
_TYPE_NAMES = {
    str: "a string",
    list: "an array",
    dict: "an object",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    type(None): "null",
}


def parse(data: bytes) -> Json:
    """Parse a request's body. Raises a Failure unless it is a JSON object of a bearable size."""
    if len(data) > 2 * MAX_VALUES and sum(data.count(mark) for mark in b"[{,") > MAX_VALUES:
        raise TooLarge(f"The request holds over {MAX_VALUES:,} brackets and commas.")
    body = _parse_anything(data) if len(data) > LARGE else _parse_small(data)
    if not isinstance(body, dict):
        raise invalid(f"The request body must be a JSON object, not {_TYPE_NAMES[type(body)]}.")
    return body


def _parse_small(data: bytes) -> Any:
    """Parse with pydantic, which is faster than `json`. Parsing is the largest cost of a long request."""
    try:
        return from_json(data, allow_inf_nan=False, cache_strings="keys")
    except ValueError:
        return _parse_anything(data)


def _parse_anything(data: bytes) -> Any:
    """Parse with `json`, which reads lone surrogates. Its `object_hook` lets other threads run meanwhile."""
    try:
        return json.loads(data, parse_constant=refuse_constant, object_hook=lambda value: value)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise invalid(f"The request body is not valid JSON: {error}") from None


def try_parse(data: bytes) -> Json | None:
    """Return the object in an upstream's answer, or None if there is none."""
    try:
        value = from_json(data, cache_strings="keys")  # faster than `json`, for each event of a stream
    except ValueError:
        try:
            value = json.loads(data.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None


def encode(body: Json) -> bytes:
    # pydantic's writer is faster, but refuses lone surrogates, and writes an overflowed number as Infinity.
    with suppress(PydanticSerializationError):
        if b"Infinity" not in (data := to_json(body)):
            return data
    try:
        return json.dumps(body, separators=(",", ":"), allow_nan=False).encode()
    except ValueError:
        raise invalid("The request holds a number that is too large.") from None


def json_text(value: Any) -> str:
    """Return a value as JSON text, without the cache marker that clients move from turn to turn."""
    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if key != "cache_control"}
    return json.dumps(value, ensure_ascii=False)


def too_deep() -> Failure:
    return invalid(f"The request is nested more than {MAX_DEPTH} levels deep.")


def check_depth(value: Any) -> None:
    level = [value] if type(value) in _CONTAINERS else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) in _CONTAINERS
        ]
        if not level:
            return
    raise too_deep()


class WrongType(Exception):
    def __init__(self, path: Path, value: Any, types: Sequence[type]) -> None:
        self.path, self.value, self.types = path, value, types

    def failure(self, *prefix: str | int) -> Failure:
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in (*prefix, *self.path))[1:]
        wanted = " or ".join(_TYPE_NAMES[kind] for kind in self.types if kind is not type(None))
        found = "missing" if self.value is None else _TYPE_NAMES[type(self.value)]
        return invalid(f"'{name}' must be {wanted}, but it is {found}.", name)


def required(value: Any, path: Path, *types: type) -> Any:
    if type(value) not in types:
        raise WrongType(path, value, types)
    return value


def optional(value: Any, path: Path, *types: type) -> Any:
    return required(value, path, *types, type(None))


def at(value: Any, *keys: str) -> Any:
    """Return the value under these nested keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, *keys: str) -> str:
    found = at(value, *keys)
    return found if isinstance(found, str) else ""


def count_at(value: Any, *keys: str) -> int | None:
    found = at(value, *keys)
    return found if type(found) is int and 0 <= found < 1 << 40 else None


def put(tree: Any, path: Path, value: str | Json | None) -> Any:
    """Return a copy with this value at the path, or with nothing there if it is None.

    A text that replaces an object or an array is parsed as JSON first.
    """
    if not path:
        return json.loads(value) if isinstance(value, str) and isinstance(tree, dict | list) else value
    copy, key = tree.copy(), path[0]
    if value is None and len(path) == 1:
        del copy[key]
    else:
        copy[key] = put(tree.get(key) if isinstance(tree, dict) else tree[key], path[1:], value)
    return copy
