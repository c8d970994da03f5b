"""What comes after an error that the client has not seen. Every function here is pure."""

from collections.abc import Sequence
from dataclasses import replace

from proxy.budget.limits import NO_LIMITS
from proxy.pipeline.attempt import Adjustments, Attempt, Rejected, Round
from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.pipeline.decide.adjusting import adjusted, has_medium_above_window, without_largest_medium
from proxy.recovery.diagnosis import Overflow, PoolExhausted

_MAX_SHRINKS = 4  # attempts with a shorter prompt, before an image or a file is blamed for an overflow
_FIRST_DELAY, _LONGEST_DELAY = 0.25, 16


def after_rejection(attempt: Attempt, rejected: Rejected, rounds: Sequence[Round]) -> AttemptPlan | None:
    """The plan for a replay that may cure this rejection, or None if there is none."""
    attempt = replace(
        attempt, adjustments=replace(attempt.adjustments, rejections=attempt.adjustments.rejections + 1)
    )
    diagnosis, request = rejected.diagnosis, attempt.request
    cause = type(diagnosis).__name__ if diagnosis else "Refusal"
    if isinstance(diagnosis, PoolExhausted):
        # Waiting helps if others filled the cache, but not if the request's own choices did.
        window, needed = attempt.limits.window, request.choices * (attempt.room or 0)
        overfills = request.choices > 1 and (not window or attempt.prompt.count.tokens + needed > window)
        if overfills:
            return AttemptPlan(cause, attempt.adjustments, differs_from=request)
        return AttemptPlan(
            cause, attempt.adjustments, delay=min(_FIRST_DELAY * 2 ** (len(rounds) - 1), _LONGEST_DELAY)
        )
    if (adjustments := adjusted(attempt, rejected)) is None:
        return None
    if _is_first_blind_guess(attempt.adjustments, adjustments, rejected) and not _has_failed_twice(rounds):
        return AttemptPlan(cause, attempt.adjustments, delay=_FIRST_DELAY)  # the error may pass by itself
    if diagnosis is None and adjustments.is_cap_cautious != attempt.adjustments.is_cap_cautious:
        cause = Overflow.__name__
    plan = AttemptPlan(cause, adjustments, probes=isinstance(diagnosis, Overflow), differs_from=request)
    if isinstance(diagnosis, Overflow) and (lighter := without_largest_medium(attempt, diagnosis)):
        last_resort = replace(plan, adjustments=lighter)
        is_time = has_medium_above_window(attempt, diagnosis) or len(rounds) > _MAX_SHRINKS
        plan = last_resort if is_time else replace(plan, otherwise=last_resort)
    earlier = rejected.earlier_guess
    guesses_size = any(each and each.adjustments.has_guessed_size for each in (plan, plan.otherwise))
    if (
        guesses_size
        and not attempt.adjustments.has_guessed_size
        and (earlier.left_out or earlier.limits != NO_LIMITS)
    ):
        # The size that helped in the last turn is the best guess, and gives the prompt that is in the cache.
        as_before = replace(adjustments, guessed=earlier.limits, left_out=earlier.left_out)
        return replace(plan, adjustments=as_before, otherwise=plan)
    return plan


def _is_first_blind_guess(before: Adjustments, after: Adjustments, rejected: Rejected) -> bool:
    """Whether `after` is the first to change the request for a reason that the error does not give."""
    if (before.search and before.search.guessed) or (rejected.refusal and rejected.refusal.is_too_large):
        return False
    if after.search and after.search.guess:
        return not after.search.is_explained
    return rejected.diagnosis is None and after.is_cap_cautious != before.is_cap_cautious


def _has_failed_twice(rounds: Sequence[Round]) -> bool:
    """Whether the request that was sent last had been rejected before, just as it is."""
    *before, last = (
        past.attempt.request.body for past in rounds if past.attempt and isinstance(past.result, Rejected)
    )
    return last in before
