"""A value that changes at the top of each system prompt, so that a server can reuse none of its cache."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from proxy.dialects.base import read_content
from proxy.dialects.jsontree import put
from proxy.dialects.request import Request
from proxy.history.view import Change, Edit, Kind, Part

_LONGEST_LINE = 300  # characters
_BLANK = "xxxxx"  # llama-server expects five characters in Claude Code's line
_BILLING = re.compile(r"\Ax-anthropic-billing-header:[^\n]*?\bcch=(?P<value>\w+)")
_CHECKSUM = re.compile(r"[=:#] ?(?P<value>[0-9a-f]{4,}(?:-[0-9a-f]{4,})*)(?![\w:./-]\w)\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class FirstLine:
    """The first line of a system prompt, as hashes."""

    frame: int
    """Of all but the values that look like checksums."""
    values: tuple[int, ...]


def first_line_of(request: Request) -> FirstLine | None:
    """None unless the line holds something like a checksum."""
    part = _first_part(request)
    line = _first_line(part) if part else ""
    values = tuple(hash(found["value"]) for found in _CHECKSUM.finditer(line))
    return FirstLine(hash(_CHECKSUM.sub("", line)), values) if values else None


def blank_billing_line(request: Request) -> Request:
    """Blank the checksum in Claude Code's billing line, which only Anthropic reads."""
    part = _first_part(request)
    found = _BILLING.match(_first_line(part)) if part else None
    return _blanked(request, part, [found]) if part and found else request


def blank_checksums(request: Request, places: Collection[tuple[int, int]]) -> Request:
    """Blank values in the first line. A place is the frame of a line, and the number of one of its values."""
    part, line = _first_part(request), first_line_of(request)
    if not (part and line):
        return request
    found = enumerate(_CHECKSUM.finditer(_first_line(part)))
    return _blanked(request, part, [each for number, each in found if (line.frame, number) in places])


def _first_part(request: Request) -> Part | None:
    field, history = request.dialect.system_field, request.history
    if field and history.system:
        parts = read_content(request.body[field], (field,))
    else:
        parts = list(history.parts(0)) if history.start else []
    return parts[0] if parts and parts[0].kind is Kind.TEXT else None


def _first_line(part: Part) -> str:
    return part.text[:_LONGEST_LINE].partition("\n")[0]


def _blanked(request: Request, part: Part, values: list[re.Match[str]]) -> Request:
    text = part.text
    for found in reversed(values):
        text = text[: found.start("value")] + _BLANK + text[found.end("value") :]
    if text == part.text or part.path is None:
        return request
    if request.history.system:
        return request.with_body(put(request.body, part.path, text))
    edits: list[Edit] = [Change(0, {0: text}), *range(1, len(request.history.entries))]
    return request.edited(edits)
