"""The checksum at the top of Claude Code's system prompt, which keeps a server from reusing its cache.

Only this value is blanked, because it is known to mean nothing to the model. Another value that changes
between requests may be a commit or a count that the model needs.
"""

import re

from proxy.dialects.base import read_content
from proxy.dialects.jsontree import put
from proxy.dialects.request import Request
from proxy.history.view import Change, Edit, Kind, Part
from proxy.recovery.repairs.flaw import Flaw

_BLANK = "xxxxx"  # llama-server expects five characters in this line
_BILLING_LINE = re.compile(r"(x-anthropic-billing-header:[^\n]{0,300}?\bcch=)\w+")


def _blank_billing_line(request: Request) -> Request:
    """Blank the checksum in Claude Code's billing line, which only Anthropic reads."""
    part = _first_part(request)
    if not (part and part.path and (found := _BILLING_LINE.match(part.text))):
        return request
    if (text := found[1] + _BLANK + part.text[found.end() :]) == part.text:
        return request
    if request.history.system:
        return request.with_body(put(request.body, part.path, text))
    edits: list[Edit] = [Change(0, {0: text}), *range(1, len(request.history.entries))]
    return request.edited(edits)


def _first_part(request: Request) -> Part | None:
    field, history = request.dialect.system_field, request.history
    if field and history.system:
        parts = read_content(request.body[field], (field,))
    else:
        parts = list(history.parts(0)) if history.start else []
    return parts[0] if parts and parts[0].kind is Kind.TEXT else None


BILLING_LINE = Flaw("checksum", _blank_billing_line)
