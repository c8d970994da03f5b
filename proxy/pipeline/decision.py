"""What comes after an attempt: an answer for the client, or a replay, here or on another server.

Every function here is pure. A request is replayed only while no content has reached the client, only if the
replay can do better, and at most MAX_ATTEMPTS times on servers that are up. Otherwise the client gets the
best that there is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from proxy.diagnosis import Overflow
from proxy.dialects.base import ReplyReport
from proxy.pipeline.attempt import Attempt, Failed, Lost, Rejected, Replied, Round, Unavailable
from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.pipeline.rejections import after_rejection
from proxy.upstream.server import Server

MAX_ATTEMPTS = 8
_MAX_LOST = 3
_AT_THE_WINDOW = 0.98


@dataclass(frozen=True, slots=True)
class Options:
    """Where else the request could go after its last round."""

    servers: Sequence[Server] = ()
    """All those of its route."""
    larger: Sequence[Server] = ()
    """Those that may have a larger window than the last one tried."""
    has_peer: bool = False
    """The last error may be its server's fault, and there is another server to try."""
    is_dry_run: bool = False


def decide(rounds: Sequence[Round], options: Options) -> AttemptPlan | None:
    """The plan for a replay, or None if it is time to answer the client."""
    if isinstance(rounds[-1].result, Unavailable):
        return AttemptPlan(Unavailable.__name__, moves=True)
    served = [past for past in rounds if not isinstance(past.result, Unavailable)]
    if options.is_dry_run or len(served) >= MAX_ATTEMPTS:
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
    if isinstance(result, Lost) and _count(rounds, Lost) < _MAX_LOST:
        # Usually an idle connection that the upstream closed just as we took it up.
        return AttemptPlan("Dropped", attempt.cures, probes=True)
    if isinstance(result, Replied) and result.answer and _count(rounds, Replied) == 1:
        return _after_reply(attempt, result.report)
    return None


def best_of(rounds: Sequence[Round]) -> Round:
    """The round whose result the client gets. A reply that was cut off is better than any error."""
    replies = [past for past in rounds if isinstance(past.result, Replied)]
    return (replies or rounds)[-1]


def _after_reply(attempt: Attempt, report: ReplyReport) -> AttemptPlan | None:
    """A reply that was cut off, and that the client has not seen, is asked for again with twice the room."""
    prompt, budget, size = attempt.prompt, attempt.prompt.budget, report.sent_tokens
    if budget is None or not was_cut_off(attempt, report):
        return None
    cures = replace(attempt.cures, reserve=budget.doubled_reserve)
    if size and prompt.count.lowest // 2 <= size <= budget.window:
        cures = replace(
            cures, anchor=prompt.estimator.after(attempt.request.history, size, budget.window).anchor
        )
    return AttemptPlan("CutOff", cures, differs_from=attempt.request, least_room=2 * (attempt.room or 0))


def was_cut_off(attempt: Attempt, report: ReplyReport) -> bool:
    """Whether the reply ran into the window or into a cap of ours. The client's own cap doesn't count."""
    budget, cap, written = attempt.prompt.budget, attempt.request.cap, report.reply_tokens
    if budget is None or report.hit_limit is False or attempt.request.wants_no_reply:
        return False
    is_ours = cap is not None and cap != attempt.wanted_cap
    if written is None:
        return bool(report.hit_limit) and (is_ours or cap is None)
    if cap is not None and written >= cap:
        return is_ours
    total = (report.prompt_tokens or attempt.prompt.count.tokens) + written
    if report.hit_limit:
        return is_ours or total >= _AT_THE_WINDOW * budget.window
    return total >= (budget.reply_window or math.inf)


def _count(rounds: Sequence[Round], kind: type) -> int:
    return sum(isinstance(past.result, kind) for past in rounds)
