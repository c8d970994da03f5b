"""The fix for copies of a call within one reply, which would repeat the call's side effects."""

from proxy.dialects.events import Call
from proxy.history.arguments import canonical
from proxy.reply.checks.case import Case, Fix

_LONGEST_CYCLE = 5


def _once_each(case: Case) -> tuple[Call, ...]:
    """Drop a call that directly repeats the one before it, and the repeats of a cycle that comes three times.

    A call may come again after others, as a test does after an edit.
    """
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
    """Return the length of the cycle that starts at this index, and the index at which its repeats end."""
    for size in range(1, _LONGEST_CYCLE + 1):
        end = at + size
        while end < len(keys) and keys[end] == keys[end - size]:
            end += 1
        if end - at >= (2 if size == 1 else 3 * size):
            return size, end
    return 1, at + 1


FIX = Fix(_once_each, "copies", "A reply held copies of a call, and one was passed on.")
