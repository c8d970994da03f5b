"""Fuzzes compaction.

A request that parses must fit or be refused. A well-formed conversation must keep its task, its newest step
and its cached prefix.
"""

import asyncio
import json
from copy import deepcopy
from itertools import pairwise

from lab.fuzz import histories
from lab.fuzz.draw import Draw
from proxy.budget.calibration import Calibration
from proxy.budget.reserve import Policy
from proxy.compactor.memory import Cuts
from proxy.dialects import DIALECTS, Dialect
from proxy.dialects.request import Request
from proxy.errors import Failure
from proxy.history.repair import repair_arguments
from proxy.history.view import Role
from proxy.pipeline.prompt import Prompt
from proxy.pipeline.shape.fitting import Fitter
from proxy.pipeline.shape.measuring import Meter

_LOOP = asyncio.new_event_loop()
_BULK = 120


def check(draw: Draw) -> None:
    dialect, window = draw.pick(DIALECTS), draw.pick((1024, 512, 768, 2048))
    policy = Policy(draw.pick((4096, 0, 200)), draw.pick((1.0, 0.5)))
    fitter = Fitter(Meter(policy, Calibration(), window, draw.pick((None, 64, 100_000))), Cuts())
    if draw.one_in(2):
        _converse(draw, dialect, fitter)
        return
    try:
        request = _mended(dialect, histories.damaged_body(draw, dialect, steps=14, bulk=_BULK))
    except Failure:
        return
    _fitted(fitter, request)


def _converse(draw: Draw, dialect: Dialect, fitter: Fitter) -> None:
    messages, previous = histories.opening(draw), None
    task = messages[1]["content"]
    for _ in range(draw.below(14)):
        messages += histories.step(draw, _BULK)
        request = _mended(dialect, histories.body_of(dialect, messages))
        if (prompt := _fitted(fitter, request)) is None:
            return
        sent = prompt.request
        assert any(task in text for text in histories.texts(sent, Role.USER)), "the task went"
        # A user's message with an image can't join the one before it when the step between them goes.
        repeats = _repeats(request) | ({Role.USER} if request.history.media else set())
        assert _repeats(sent) <= repeats, "roles no longer alternate"
        newest, kept = request.history.entries[-1], sent.history.entries[-1]
        had_no_room = any(step.gone or step.gone_parts for step in prompt.cut.steps[-1:])
        assert had_no_room or (kept.role, kept.results) == (newest.role, newest.results), (
            "the newest step went"
        )
        assert kept.role is not Role.ASSISTANT, "the prompt ends in the assistant's turn"
        items = dialect.items(sent.body)
        if previous and prompt.compacted_from is None:
            assert items[: len(previous)] == previous, "the prompt changed with no compaction"
        previous = items


def _mended(dialect: Dialect, body: object) -> Request:
    request = histories.read(dialect, json.dumps(body).encode())
    return request.edited(edits) if (edits := repair_arguments(request.history)) else request


def _fitted(fitter: Fitter, request: Request) -> Prompt | None:
    """Fit the request and check the result. Return None if the request is refused as too long."""
    before = deepcopy(request.body)
    prompt = _LOOP.run_until_complete(fitter.fit(request))
    if prompt.is_too_long:
        return None
    sent = histories.as_received(prompt.request)
    assert request.body == before, "compaction changed the original"
    assert sent.history.fixed == request.history.fixed, "the system prompt or the tools changed"
    assert histories.is_paired(sent) or not histories.is_paired(request), "a call and its result were parted"
    assert repair_arguments(sent.history) is None, "shortening broke a call's arguments"
    again = _LOOP.run_until_complete(fitter.fit(request))
    assert again.request.body == prompt.request.body, "a retry gets another prompt"
    return prompt


def _repeats(request: Request) -> set[Role]:
    """Return the roles that speak twice in a row."""
    return {one.role for one, other in pairwise(request.history.entries) if one.role is other.role}
