"""The check for a call that continues a loop: one call, or a short cycle, keeps getting the same results.

The model is told so, once every few turns. If it then makes the call again, the call is passed on, because
the model may be polling.
"""

import re
from collections.abc import Iterator
from itertools import islice

from proxy.dialects.events import Stop
from proxy.history.arguments import canonical
from proxy.history.view import CALLS, History, Kind, Part, Role
from proxy.reply.checks.case import Case, Check, Problem, Retry

TURNS_BETWEEN_NOTES = 5
_LONGEST_CYCLE = 5
_ROUNDS = 4  # of the cycle that the history must hold already
_NOTE = (
    "This call was not run. You have made {what} at least {rounds} times in a row, with the same results "
    "each time, so doing it again will not help. Work out why, and try something else. Only if you are "
    "waiting for something outside to change, make the same call again."
)
# Durations, times of day and ids differ between runs whose outcome is the same.
_INCIDENTAL = re.compile(
    r"\d+(?:\.\d+)? ?(?:ms|s|secs?|seconds?)\b"
    r"|\d\d:\d\d:\d\d(?:[.,]\d+)?|\b0x[0-9a-f]+|(?i:\b(?:id|pid):? \w+)"
)


def _find(case: Case) -> Problem | None:
    if case.stop is not Stop.DONE or not case.calls or case.was_told_of_loop:
        return None
    new = [(call.name, _normalised(call.arguments)) for call in case.calls]
    latest = list(islice(_latest_calls(case.timeline.history), _LONGEST_CYCLE * _ROUNDS))
    for size in range(1, len(latest) // _ROUNDS + 1):
        cycle = [call for call, _ in reversed(latest[:size])]
        expected = ((cycle[at % size].tool, cycle[at % size].text) for at in range(len(new)))
        goes_on = all(
            name == tool and given == _normalised(text)
            for (name, given), (tool, text) in zip(new, expected, strict=True)
        )
        if goes_on and _repeats(latest[: size * _ROUNDS], size):
            words = _NOTE.format(what="it" if size == 1 else f"the same {size} calls", rounds=_ROUNDS)
            note = case.results(dict.fromkeys(range(len(new)), words))
            return Problem("loop", (Retry("loop", case.draft.asked(note)),))
    return None


def _repeats(calls: list[tuple[Part, str]], size: int) -> bool:
    steps = [(call.tool, _normalised(call.text), _INCIDENTAL.sub("", result)) for call, result in calls]
    return steps[size:] == steps[:-size]


def _latest_calls(history: History) -> Iterator[tuple[Part, str]]:
    """Yield each call since the user last spoke, with its result, newest first."""
    results: dict[str, str] = {}
    for index in reversed(range(len(history.entries))):
        if history.entries[index].role is Role.USER:
            return
        for part in reversed(history.parts(index)):
            if part.kind is Kind.RESULT or (part.kind is Kind.MEDIA and part.call_id):
                results[part.call_id] = part.text + results.get(part.call_id, "")
            elif part.kind in CALLS:
                yield part, results.pop(part.call_id, "")


def _normalised(arguments: str) -> str:
    return canonical(arguments or "{}") or arguments


CHECK = Check(
    _find,
    problem="loop",
    description="a call that goes on with a loop, although the model was told of it",
    retries={"loop": "The model was going in a loop, and was told so."},
)
