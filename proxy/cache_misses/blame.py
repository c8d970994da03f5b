"""From the evidence of one turn to its cache misses.

A turn has at most two: what a change to the prompt cost, and what the server read again although the two
prompts share it. The second gets a cause only if exactly one fits the evidence.
"""

from dataclasses import dataclass

from proxy.cache_misses.comparison import Comparison
from proxy.cache_misses.miss import Cause, Miss
from proxy.cache_misses.trace import Moment

LEAST_MISS = 256
"""Providers cache in blocks of up to 128 tokens, and a template's last few are always read again."""
_ERROR = 0.25  # of a place in the prompt that is estimated
_LAST_CHECKPOINT = 600  # a hybrid model may go back by one micro-batch of 512 tokens on any turn
_LEAST_RESTORED = 0.25  # llama-server loads a saved prompt only if the new one keeps this share of it
_ADVISED_SIMILARITY = 0.9
_BY_CLIENT = (Cause.SYSTEM_PROMPT, Cause.TOOLS, Cause.MESSAGE)


@dataclass(frozen=True, slots=True)
class Habits:
    """What a server has shown of its cache so far."""

    has_cached: bool = False
    """Some servers have no cache, or always report 0."""
    shows_restarts: bool = False
    """It is one llama-server, of a build whose /props tell one process from the next."""
    slots: int | None = None
    similarity: float = 1
    """The least share of a prompt for which it has been seen to pick the slot that holds it."""


@dataclass(frozen=True, slots=True)
class Evidence:
    tokens: int
    cached: int
    comparison: Comparison
    before: Moment
    now: Moment
    habits: Habits
    has_other_options: bool = False
    last_tokens: int = 0
    """The size of the prompt before."""


def blame(evidence: Evidence) -> tuple[Miss, ...]:
    seen, cached = evidence.comparison, evidence.cached
    again, change = evidence.tokens - seen.added - cached, seen.change
    if change is None:
        return _unused(evidence, again) if again >= LEAST_MISS else ()
    if again < LEAST_MISS + _ERROR * seen.added:
        return ()  # as after a cut that was read between two turns
    # The whole is counted exactly, so a place near either end is known better than one in the middle.
    doubt = _ERROR * min(seen.shared, evidence.tokens - seen.shared) + LEAST_MISS
    unused = min(seen.shared - cached, again) if seen.shared - cached >= doubt else 0
    if again - unused < LEAST_MISS:
        return _unused(evidence, again)
    if change.cause in _BY_CLIENT and _is_far_below(change.end, cached):
        return (Miss(Cause.UNKNOWN, again),)  # the server got past this change, so the template ignores it
    changed = Miss(change.cause, again - unused, change.message)
    return (changed, *_unused(evidence, unused)) if unused else (changed,)


def _unused(evidence: Evidence, tokens: int) -> tuple[Miss, ...]:
    """For text that had not changed."""
    before, now, habits = evidence.before, evidence.now, evidence.habits
    if before.place != now.place:
        cause = Cause.MOVED
    elif not habits.shows_restarts:
        return (Miss(Cause.UNKNOWN, tokens),) if habits.has_cached else ()
    elif before.restarts != now.restarts:
        cause = Cause.RESTART
    elif before.sleeps != now.sleeps:
        cause = Cause.SLEEP
    else:
        suspects = _suspects(evidence)
        is_clear = len(suspects) == 1 and _is_beyond_doubt(evidence, suspects[0], tokens)
        cause = suspects[0] if is_clear else Cause.UNKNOWN
    return (Miss(cause, tokens),)


def _suspects(evidence: Evidence) -> list[Cause]:
    seen = evidence.comparison
    is_template = _stops_at_last_question(seen, evidence.cached)
    others_ran = evidence.before.switches != evidence.now.switches
    stayed_in_ram = others_ran and seen.shared < _LEAST_RESTORED * evidence.last_tokens
    fits = {
        Cause.OPTIONS: evidence.has_other_options,
        Cause.OTHER_AGENT: others_ran,
        Cause.TEMPLATE: is_template,
        Cause.REWIND: not stayed_in_ram and (bool(seen.change) or (seen.has_reasoning and not is_template)),
    }
    return [cause for cause, does_fit in fits.items() if does_fit]


def _stops_at_last_question(seen: Comparison, cached: int) -> bool:
    """Templates drop the reasoning that follows it. Mistral's also move the fixed part to the new one."""
    if seen.last_question is None:
        return False
    without_fixed_part = seen.last_question - seen.fixed
    is_there = not (_is_far_below(cached, without_fixed_part) or _is_far_below(without_fixed_part, cached))
    return is_there or not _is_far_below(cached, seen.last_question)


def _is_beyond_doubt(evidence: Evidence, cause: Cause, tokens: int) -> bool:
    """With several slots, a prompt that is too unlike its own (-sps) goes to another, and misses there."""
    seen, habits = evidence.comparison, evidence.habits
    kept, needed = seen.shared, habits.similarity
    if cause is Cause.OTHER_AGENT:
        if tokens < _LAST_CHECKPOINT:
            return False
        needed = min(needed, _ADVISED_SIMILARITY)  # agents that take turns never show the real threshold
    elif cause is Cause.TEMPLATE and seen.has_reasoning and evidence.cached >= LEAST_MISS:
        return True
    return habits.has_cached and (habits.slots == 1 or kept >= needed * evidence.tokens)


def _is_far_below(tokens: int, estimate: int) -> bool:
    return tokens <= (1 - _ERROR) * estimate - LEAST_MISS
