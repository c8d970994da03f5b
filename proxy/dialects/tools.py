"""Shortening the descriptions in a tool list. Names, parameters, types and enums are never touched."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from proxy.dialects.jsontree import at, json_text, text_at
from proxy.dialects.request import Request
from proxy.history.markers import END_OF_SHORT_DESCRIPTION
from proxy.history.timeline import Timeline

# At each level, the characters that are left of a tool's description and of each parameter's.
_LEVELS = ((None, None), (600, 160), (160, 0), (0, 0))
_LITERALS = ("const", "default", "enum", "examples", "format")  # a "description" inside these is data
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=\u3002)|\n")


def tools_of(request: Request) -> list[Any]:
    return request.body.get(_field(request)) or []


def sizes(request: Request) -> list[tuple[set[str], list[int]]]:
    """Return, for each tool in the prompt, the names by which it is called and its weight at each level."""
    return [
        (
            {text_at(each, "name") or text_at(each, "function", "name") for each in (tool, *_members(tool))},
            [request.history.weigh(json_text(_shortened(tool, level))) for level in range(len(_LEVELS))],
        )
        for tool in tools_of(request)
        if not _is_deferred(tool)
    ]


def with_levels(request: Request, levels: Sequence[int]) -> Request:
    """Shorten each tool to its level. The result is not cached, since it would hold the client's text."""
    if not any(levels):
        return request
    left = iter(levels)
    tools = [tool if _is_deferred(tool) else _shortened(tool, next(left, 0)) for tool in tools_of(request)]
    history = replace(request.history, tools=request.reader.tools_entry(tools))
    return replace(
        request, body=request.body | {_field(request): tools}, timeline=Timeline(history), raw=None
    )


def _is_deferred(tool: Any) -> bool:
    """Return whether a tool is kept out of the prompt. It gets no level, as it may come and go in a cut."""
    return at(tool, "defer_loading") is True


def _field(request: Request) -> str:
    return "tools" if request.body.get("tools") else "functions"


def _members(tool: Any) -> list[Any]:
    """Return the tools inside a namespace."""
    members = at(tool, "tools")
    return members if isinstance(members, list) else []


def _shortened(value: Any, level: int, is_parameter: bool = False, holds_names: bool = False) -> Any:
    most = _LEVELS[level][is_parameter]
    if most is None or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_shortened(item, level, is_parameter) for item in value]
    short = {}
    for key, item in value.items():
        if key == "description" and isinstance(item, str):
            if most or not is_parameter:  # some servers insist that a tool has one, even if empty
                short[key] = _start_of(item, most)
        elif key in _LITERALS and not holds_names:
            short[key] = item
        else:
            is_schema = is_parameter or key in ("parameters", "input_schema")
            short[key] = _shortened(item, level, is_schema, key == "properties" and not holds_names)
    return short


def _start_of(text: str, most: int) -> str:
    """Return at most this many characters, ending with a whole sentence if the first is short enough."""
    if len(text := text.strip()) <= most or not most:
        return text[:most]
    ends = [found.start() for found in _SENTENCE_END.finditer(text, 0, most + 1)]
    return (text[: ends[-1]].rstrip() if ends else text[:most].rsplit(" ", 1)[0]) + END_OF_SHORT_DESCRIPTION
