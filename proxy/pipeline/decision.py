"""What comes after an attempt: an answer for the client, or a replay, here or on another server.

Every function here is pure. A request is replayed only while no content has reached the client, only if the
replay can do better, and at most MAX_ATTEMPTS times on servers that are up. Otherwise the client gets the
best that there is.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from proxy.diagnosis import Overflow
from proxy.dialects.base import ReplyReport
from proxy.pipeline.attempt import Attempt, Failed, Lost, Rejected, Replied, Result, Round, Unavailable
from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.pipeline.rejections import after_rejection
from proxy.upstream.health import NOT_SERVING
from proxy.upstream.server import Server

MAX_ATTEMPTS = 8
_MAX_LOST = 3
_AT_THE_WINDOW = 0.98


def decide(
    rounds: Sequence[Round], servers: Sequence[Server], larger: Sequence[Server] = ()
) -> AttemptPlan | None:
    """The plan for a replay, or None if it is time to answer the client.

    `larger` are those of the servers that may have a larger window than the last one tried.
    """
    attempt, result = rounds[-1].attempt, rounds[-1].result
    if isinstance(result, Unavailable):
        return elsewhere(rounds, servers)
    if len(rounds) - _count(rounds, Unavailable) >= MAX_ATTEMPTS:
        return None
    if isinstance(result, Failed) and result.failure.code == "context_length_exceeded":
        untried = set(larger).difference(past.server for past in rounds)
        return AttemptPlan(Overflow.__name__, avoid=frozenset(servers) - untried) if untried else None
    if attempt is None:
        return None
    plan = None
    if isinstance(result, Rejected):
        plan = after_rejection(attempt, result, rounds)
    elif isinstance(result, Lost) and _count(rounds, Lost) < _MAX_LOST:
        # Usually an idle connection that the upstream closed just as we took it up.
        plan = AttemptPlan("Dropped", attempt.cures, probes=True)
    elif isinstance(result, Replied) and result.answer and _count(rounds, Replied) == 1:
        plan = _after_reply(attempt, result.report)
    return plan and replace(plan, avoid=_down(rounds))


def elsewhere(rounds: Sequence[Round], servers: Sequence[Server]) -> AttemptPlan | None:
    """The plan for another server, if the last one was down and there is one that has not been."""
    if not isinstance(rounds[-1].result, Unavailable) or (down := _down(rounds)).issuperset(servers):
        return None
    return AttemptPlan(Unavailable.__name__, avoid=down)


def outage_shown_by(done: Round) -> str | None:
    """In words for the log, if the round shows a fault that a health check would miss."""
    if isinstance(done.result, Failed) and done.result.failure.code == "upstream_timeout":
        return "was silent for longer than answer_timeout"
    if isinstance(done.result, Rejected) and done.server.kind.reports_outage(done.result.answer):
        return "can reach none of its workers"
    return None


def casts_doubt_on_server(result: Result) -> bool:
    """Whether a server that has died or hangs would give this result. One that is well may too."""
    if isinstance(result, Rejected):
        return result.answer.status in NOT_SERVING
    return isinstance(result, Lost) or (isinstance(result, Failed) and result.failure.status in NOT_SERVING)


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


def _down(rounds: Sequence[Round]) -> frozenset[Server]:
    return frozenset(past.server for past in rounds if isinstance(past.result, Unavailable))


def _count(rounds: Sequence[Round], kind: type) -> int:
    return sum(isinstance(past.result, kind) for past in rounds)
