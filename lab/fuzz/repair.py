"""Fuzzes the repair of histories.

One pass must be enough, a well-formed history must stay as it is, and no text may be lost.
"""

import json
from copy import deepcopy

from lab.fuzz import histories
from lab.fuzz.draw import Draw
from proxy.dialects import DIALECTS
from proxy.dialects.request import Request
from proxy.errors import Failure
from proxy.history.repair import pair_calls, repair_arguments
from proxy.history.view import Kind, Role


def check(draw: Draw) -> None:
    dialect = draw.pick(DIALECTS)
    try:
        request = histories.read(dialect, json.dumps(histories.damaged_body(draw, dialect, steps=5)).encode())
    except Failure:
        return
    before = deepcopy(request.body)
    repaired = _paired(_mended(request))
    said = histories.texts(repaired, *Role)
    assert all(any(text in kept for kept in said) for text in histories.texts(request, *Role)), "words went"
    assert request.body == before, "a repair changed the original"


def _mended(request: Request) -> Request:
    if (edits := repair_arguments(request.history)) is not None:
        request = histories.as_received(request.edited(edits))
        assert repair_arguments(request.history) is None, "mending once was not enough"
    for index in range(len(request.history.entries)):
        for part in request.history.parts(index):
            if part.kind is Kind.CALL:  # as strict as llama-server's parser
                json.dumps(json.loads(part.text), allow_nan=False, ensure_ascii=False).encode()
    return request


def _paired(request: Request) -> Request:
    entries = request.history.entries
    if not entries or (edits := pair_calls(request.history)) is None:
        has_turn = any(entry.role is Role.ASSISTANT for entry in entries)
        assert histories.is_paired(request) or not has_turn, "an unpaired history was left as it was"
        return request
    assert not histories.is_paired(request), "a sound history was repaired"
    paired = histories.as_received(request.edited(edits))
    assert histories.is_paired(paired), "calls and results are still unpaired"
    return paired
