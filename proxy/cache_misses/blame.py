"""Names the causes of one turn's cache misses.

A turn has at most two misses. The first is what a change to the prompt cost. The second is unchanged text
that the server read again. A server never says why it did that, so the second miss gets a cause only if
exactly one fits the facts. A wrong cause would lead to wrong advice, which is worse than `unknown`.
"""

from dataclasses import dataclass

from proxy.cache_misses.comparison import Comparison
from proxy.cache_misses.miss import CHANGES_BY_CLIENT, Cause, Miss
from proxy.cache_misses.trace import Moment

LEAST_MISS = 256
"""The smallest miss that is reported. Providers cache in blocks of up to 128 tokens, and a template's last
few tokens are always read again."""
_ESTIMATE_ERROR = 0.25  # how far off an estimated place in the prompt may be, as a share
_LAST_CHECKPOINT = 600  # a hybrid model may go back by one micro-batch of 512 tokens on any turn
_LEAST_RESTORED = 0.25  # llama-server loads a saved prompt only if the new one keeps this share of it


@dataclass(slots=True)
class ServerFacts:
    """What is known of a server's prompt cache."""

    has_cached: bool = False
    """Whether the server has ever reported cached tokens. Some have no cache, or always report 0."""
    shows_restarts: bool = False
    """Whether the server is a llama-server whose `/props` tell one process from the next."""
    slots: int | None = None
    keeps_slot_at: float = 0.9
    """The least share of the last prompt with which a prompt has been seen to go back to its slot (-sps)."""


@dataclass(frozen=True, slots=True)
class Evidence:
    """The facts of one turn. Sizes are the server's own counts."""

    tokens: int
    cached: int
    comparison: Comparison
    before: Moment
    now: Moment
    server: ServerFacts
    has_other_options: bool = False
    last_tokens: int = 0
    """The size of the previous prompt."""


def blame(evidence: Evidence) -> tuple[Miss, ...]:
    """Divide what the server read again between a change to the prompt and the unchanged text before it."""
    comparison, change = evidence.comparison, evidence.comparison.change
    read_again = evidence.tokens - comparison.added - evidence.cached
    if change is None:
        return _miss_of_unchanged_text(evidence, read_again) if read_again >= LEAST_MISS else ()
    if read_again < LEAST_MISS + _ESTIMATE_ERROR * comparison.added:
        return ()  # this happens after a cut that the server read between two turns
    unchanged = min(_unchanged_tokens_read(evidence), read_again)
    if read_again - unchanged < LEAST_MISS:
        return _miss_of_unchanged_text(evidence, read_again)
    if change.cause in CHANGES_BY_CLIENT and _is_far_below(change.end, evidence.cached):
        return (Miss(Cause.UNKNOWN, read_again),)  # the cache got past the change, so the template ignores it
    changed = Miss(change.cause, read_again - unchanged, change.message)
    return (changed, *_miss_of_unchanged_text(evidence, unchanged)) if unchanged else (changed,)


def _unchanged_tokens_read(evidence: Evidence) -> int:
    """How many tokens before the change were not cached, or 0 if the estimate's error could explain them."""
    shared = evidence.comparison.shared
    # The whole is counted exactly, so a place near either end is known better than one in the middle.
    doubt = _ESTIMATE_ERROR * min(shared, evidence.tokens - shared) + LEAST_MISS
    uncached = shared - evidence.cached
    return uncached if uncached >= doubt else 0


def _miss_of_unchanged_text(evidence: Evidence, tokens: int) -> tuple[Miss, ...]:
    before, now, server = evidence.before, evidence.now, evidence.server
    if before.server != now.server:
        cause = Cause.MOVED
    elif not server.shows_restarts:
        return (Miss(Cause.UNKNOWN, tokens),) if server.has_cached else ()
    elif before.restarts != now.restarts:
        cause = Cause.RESTART
    elif before.sleeps != now.sleeps:
        cause = Cause.SLEEP
    else:
        cause = _only_possible_cause(evidence, tokens)
    return (Miss(cause, tokens),)


def _only_possible_cause(evidence: Evidence, tokens: int) -> Cause:
    """Say why a llama-server that ran all along read unchanged text again, or UNKNOWN if in doubt."""
    comparison, server = evidence.comparison, evidence.server
    may_be_in_another_slot = server.slots != 1 and comparison.shared < server.keeps_slot_at * evidence.tokens
    if may_be_in_another_slot or not server.has_cached:
        return Cause.UNKNOWN
    others_ran = evidence.before.switches != evidence.now.switches
    if others_ran and tokens < _LAST_CHECKPOINT:
        return Cause.UNKNOWN
    stayed_in_ram = others_ran and comparison.shared < _LEAST_RESTORED * evidence.last_tokens
    settled = comparison.settled
    stops_at_question = settled is not None and not _is_far_below(evidence.cached, settled)
    has_changed = comparison.change is not None or (comparison.drops_reasoning and not stops_at_question)
    is_possible = {
        Cause.OPTIONS: evidence.has_other_options,
        Cause.OTHER_AGENT: others_ran,
        Cause.TEMPLATE: stops_at_question,
        Cause.REWIND: has_changed and not stayed_in_ram,
    }
    possible = [cause for cause in is_possible if is_possible[cause]]
    return possible[0] if len(possible) == 1 else Cause.UNKNOWN


def _is_far_below(tokens: int, estimate: int) -> bool:
    return tokens <= (1 - _ESTIMATE_ERROR) * estimate - LEAST_MISS
