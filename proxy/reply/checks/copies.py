"""Copies of a call within one reply, which would run its side effects over and over."""

from proxy.dialects.events import Call
from proxy.history.arguments import canonical
from proxy.reply.checks.case import Case

_LONGEST_CYCLE = 5


def once_each(case: Case) -> tuple[Call, ...]:
    """A call may come again after others, as a test does after an edit. A cycle may come twice."""
    if len(case.calls) < 2:
        return case.calls
    keys = [(call.name, canonical(call.arguments) or call.arguments) for call in case.calls]
    kept: list[Call] = []
    at = 0
    while at < len(keys):
        size, end = _cycle_at(keys, at)
        kept += case.calls[at : at + size]
        at = end
    return tuple(kept)


def _cycle_at(keys: list[tuple[str, str]], at: int) -> tuple[int, int]:
    """The length of the cycle that starts here, and where its repeats end."""
    for size in range(1, _LONGEST_CYCLE + 1):
        end = at + size
        while end < len(keys) and keys[end] == keys[end - size]:
            end += 1
        if end - at >= (2 if size == 1 else 3 * size):
            return size, end
    return 1, at + 1
