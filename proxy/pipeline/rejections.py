"""What comes after an error that the client has not seen. Every function here is pure."""

from collections.abc import Sequence
from dataclasses import replace

from proxy.diagnosis import Overflow, PoolExhausted
from proxy.pipeline.attempt import Attempt, Rejected, Round
from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.pipeline.cures import cure, has_medium_above_window, without_largest_medium

_MAX_SHRINKS = 4  # attempts with a shorter prompt, before an image or a file is blamed for an overflow
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 16


def after_rejection(attempt: Attempt, rejected: Rejected, rounds: Sequence[Round]) -> AttemptPlan | None:
    diagnosis, request = rejected.diagnosis, attempt.request
    cause = type(diagnosis or rejected.refusal).__name__
    if isinstance(diagnosis, PoolExhausted):
        # Waiting helps if others filled the cache, but not if the request's own choices did.
        window, needed = attempt.limits.window, request.choices * (attempt.room or 0)
        overfills = request.choices > 1 and (not window or attempt.prompt.count.tokens + needed > window)
        if overfills:
            return AttemptPlan(cause, attempt.cures, differs_from=request)
        return AttemptPlan(
            cause, attempt.cures, pause=min(_FIRST_PAUSE * 2 ** (len(rounds) - 1), _LONGEST_PAUSE)
        )
    if (cures := cure(attempt, rejected)) is None:
        return None
    if diagnosis is None and cures.is_cap_cautious != attempt.cures.is_cap_cautious:
        cause = Overflow.__name__
    plan = AttemptPlan(cause, cures, probes=isinstance(diagnosis, Overflow), differs_from=request)
    if isinstance(diagnosis, Overflow) and (lighter := without_largest_medium(attempt, diagnosis)):
        last_resort = replace(plan, cures=lighter)
        is_time = has_medium_above_window(attempt, diagnosis) or len(rounds) > _MAX_SHRINKS
        return last_resort if is_time else replace(plan, otherwise=last_resort)
    return plan
