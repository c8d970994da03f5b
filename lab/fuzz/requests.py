"""Fuzzes the reading and editing of requests.

A request must either be refused with a 4xx, or take every edit with no change to its other fields.
"""

import json
from copy import deepcopy

from lab.fuzz import histories
from lab.fuzz.draw import Draw
from proxy.dialects import DIALECTS
from proxy.dialects.request import Request
from proxy.errors import Failure


def check(draw: Draw) -> None:
    dialect = draw.pick(DIALECTS)
    text = json.dumps(histories.damaged_body(draw, dialect, steps=4), ensure_ascii=draw.one_in(2))
    raw = text.encode(errors="backslashreplace")
    if draw.one_in(8):
        at = draw.below(len(raw))
        raw = raw[:at] + draw.raw(4) + raw[at + draw.below(4) :]
    try:
        request = histories.read(dialect, raw)
    except Failure as failure:
        assert failure.status in (400, 413), failure
        json.dumps(dialect.error_body(failure))
        return
    before = deepcopy(request.body)
    assert not raw.startswith(b'{"') or request.encode() == raw, "an unchanged request was written anew"
    _check_history(request)
    _check_cap(request, draw.pick((100, 16, 2000, 100_000)))
    assert request.asking_for_usage().history.entries == request.history.entries
    assert request.body == before, "an edit changed the original"


def _check_history(request: Request) -> None:
    entries = request.history.entries
    assert request.reader.history(request.body).entries == entries, "a remembered entry differs"
    assert request.edited(range(len(entries))).history.entries == entries, "keeping everything changed it"
    assert all(entry.weight > 0 for entry in entries)
    assert [at for step in request.timeline.steps for at in step] == list(range(len(request.timeline)))
    whole = request.with_whole_text()
    assert not any(entry.broken_text for entry in whole.history.everything), "half a character is left"


def _check_cap(request: Request, limit: int) -> None:
    capped = request.capped(limit)
    if request.wants_no_reply:
        assert capped is request, "a cap of zero was raised"
        return
    assert capped.cap == min(limit, request.cap or limit) or (request.cap or limit) < 16, "the cap is wrong"
    assert capped.cap is not None and capped.cap <= (request.cap or limit), "the cap was raised"
    changed = {name for name, value in capped.body.items() if value is not request.body.get(name)}
    assert changed <= {*request.dialect.fields.caps, "thinking"}, f"a cap changed {changed}"
