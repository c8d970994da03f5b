"""What comes after an attempt: an answer for the client, or a replay on this server or another.

Every function here is pure. An attempt is replayed only if the client has seen none of it, or if it can be
taken up where it stopped. The replay must be able to do better, and a request gets at most MAX_ATTEMPTS on
servers that are up. A reply that fails a check has retries of its own, and a pause counts as no attempt. When
nothing is left to try, the client gets the best result so far.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from proxy.pipeline.attempt import Failed, Lost, Rejected, Replied, Round, Unavailable
from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.pipeline.decide.rejections import after_rejection
from proxy.pipeline.decide.retries import after_verdict
from proxy.recovery.diagnosis import Overflow, PoolExhausted
from proxy.upstream.server import Server

MAX_ATTEMPTS = 8
_MAX_LOST = 3


@dataclass(frozen=True, slots=True)
class Options:
    """Where else the request could go after its last round, and what rules a replay out."""

    servers: Sequence[Server] = ()
    """All the servers of the request's route."""
    larger: Sequence[Server] = ()
    """The servers that may have a larger window than the last one tried."""
    has_peer: bool = False
    """The last error may be its server's fault, and there is another server to try."""
    is_dry_run: bool = False
    must_stay: bool = False
    """The request is one of our own, which is of use only on this server."""
    has_shown_attempt: bool = False
    """The client has seen a part of the last attempt, which therefore can't be replayed."""


def decide(rounds: Sequence[Round], options: Options) -> AttemptPlan | None:
    """The plan for a replay, or None if it is time to answer the client."""
    if isinstance(rounds[-1].result, Unavailable) and not options.must_stay:
        return AttemptPlan(Unavailable.__name__, moves=True)
    served = [past for past in rounds if not isinstance(past.result, Unavailable)]
    if options.is_dry_run or options.has_shown_attempt or not served:
        return None
    if any(past.verdict for past in served):
        return _during_retries(served)
    if len(served) >= MAX_ATTEMPTS:
        return None
    result = served[-1].result
    if isinstance(result, Failed) and result.failure.code == "context_length_exceeded":
        untried = set(options.larger).difference(past.server for past in served)
        avoid = frozenset(options.servers) - untried
        return AttemptPlan(Overflow.__name__, moves=True, avoid=avoid) if untried else None
    plan = _on_the_same_server(served)
    if plan is None and options.has_peer:
        return AttemptPlan("ServerError", moves=True)
    return plan


def _on_the_same_server(rounds: Sequence[Round]) -> AttemptPlan | None:
    attempt, result = rounds[-1].attempt, rounds[-1].result
    if attempt is None:
        return None
    if isinstance(result, Rejected):
        return after_rejection(attempt, result, rounds)
    if isinstance(result, Lost) and result.is_our_stream:
        return AttemptPlan("NoStream", replace(attempt.adjustments, is_unstreamed=True))
    if isinstance(result, Lost) and _count(rounds, Lost) < _MAX_LOST:
        # Usually an idle connection that the upstream closed just as we took it up.
        return AttemptPlan("Dropped", attempt.adjustments, probes=True)
    return None


def _during_retries(rounds: Sequence[Round]) -> AttemptPlan | None:
    """Decide for a request whose reply has failed a check before.

    A retry that was lost to a dropped connection or a full cache is made again. After any other error, the
    next kind of retry is tried.
    """
    last = rounds[-1]
    is_full = isinstance(last.result, Rejected) and isinstance(last.result.diagnosis, PoolExhausted)
    failed_attempts = sum(not past.verdict for past in rounds)
    may_pass = (is_full or isinstance(last.result, Lost)) and failed_attempts < MAX_ATTEMPTS
    if may_pass and last.attempt and (again := _on_the_same_server(rounds)):
        return replace(again, retry=last.attempt.retry)
    return after_verdict(rounds)


def best_of(rounds: Sequence[Round]) -> Round:
    """The round whose result the client gets. A reply that has a fault is better than any error."""
    replies = [past for past in rounds if isinstance(past.result, Replied) and not past.result.ends_in_error]
    return (replies or rounds)[-1]


def _count(rounds: Sequence[Round], kind: type) -> int:
    return sum(isinstance(past.result, kind) for past in rounds)
