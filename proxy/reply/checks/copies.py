"""The fix for copies of a call within one reply, which would repeat the call's side effects."""

from proxy.dialects.events import Call
from proxy.history.arguments import canonical
from proxy.reply.checks.case import Case, Fix

_LONGEST_CYCLE = 5
_ROUNDS = 5


def _once_each(case: Case) -> tuple[Call, ...]:
    """Drop the repeats of a call, or of a short cycle of calls, that comes five times in a row.

    Fewer repeats may be meant, as when a key is pressed twice.
    """
    if len(case.calls) < _ROUNDS:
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
        if end - at >= _ROUNDS * size:
            return size, end
    return 1, at + 1


FIX = Fix(_once_each, "copies", "A reply held copies of a call, and one was passed on.")
