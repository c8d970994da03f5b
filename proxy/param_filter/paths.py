"""Paths into a request body, such as `messages[].name`, and edits along them.

A path never names one list index, so what is learned from one request holds for the next. An edit copies
only the containers that it changes and returns the very same object when it changes nothing.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

Json = dict[str, Any]
Path = tuple[str, ...]

EACH = "[]"
MAX_DEPTH = 8

# Keys are shown in headers and logs, so only those that look like a parameter's name can be in a path.
KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def parse_path(text: str) -> Path:
    """Parse `a.b`, `a[].b`, `a[*].b` or `a.*.b`. Raises ValueError for anything else."""
    parts = re.sub(r"\[\*?\]", ".*", text.strip()).split(".")
    if re.search(r"\[\d+\]|\.\d+(\.|$)", text):
        raise ValueError(f"{text!r} names one item of a list; write [] for every item, as in messages[].name")
    keys_are_names = all(part == "*" or KEY.fullmatch(part) for part in parts)
    if not keys_are_names or "*" in (parts[0], parts[-1]) or len(parts) > MAX_DEPTH:
        raise ValueError(f"{text!r} is not a path such as seed, reasoning.effort or messages[].name")
    return tuple(EACH if part == "*" else part for part in parts)


def format_path(path: Path) -> str:
    return ".".join(path).replace("." + EACH, EACH)


def holders(node: Any, path: Path) -> Iterator[Json]:
    """Yield each object that has the path's last key."""
    step, rest = path[0], path[1:]
    if step == EACH:
        for item in node if isinstance(node, list) else ():
            yield from holders(item, rest)
    elif isinstance(node, dict) and step in node:
        yield from holders(node[step], rest) if rest else (node,)


def edit(node: Any, path: Path, change: Callable[[Json], Json]) -> Any:
    """Put `change(holder)` in the place of each object that has the path's last key."""
    step, rest = path[0], path[1:]
    if step == EACH:
        if not isinstance(node, list):
            return node
        items = [edit(item, rest, change) for item in node]
        return node if all(new is old for new, old in zip(items, node, strict=True)) else items
    if not isinstance(node, dict) or step not in node:
        return node
    if not rest:
        return change(node)
    child = edit(node[step], rest, change)
    return node if child is node[step] else {**node, step: child}
