"""What comes after a reply that has failed a check. Every function here is pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from proxy.pipeline.attempt import Adjustments, Attempt, Replied, Round
from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.reply.checks import Retry

MAX_RETRIES = 8
_LEAST_CAP = 16  # no API takes a lower one


def after_verdict(rounds: Sequence[Round]) -> AttemptPlan | None:
    """The plan for the next retry of a faulty reply. The later retries are chained in its `otherwise`."""
    judged = next((past for past in reversed(rounds) if past.verdict), None)
    if not (judged and judged.attempt and judged.verdict and judged.verdict.problem):
        return None
    retries = [past.attempt.retry for past in rounds if past.attempt and past.attempt.retry]
    if sum(not retry.is_progress for retry in retries) >= MAX_RETRIES:
        return None
    tried = Counter(map(_kind, retries))
    plan, cap = None, _whole_cap(judged.attempt)
    for retry in reversed(judged.verdict.problem.retries):
        if tried[_kind(retry)] < retry.most and (not cap or cap - retry.draft.spent >= _LEAST_CAP):
            plan = replace(_plan_for(retry, judged, judged.attempt), otherwise=plan)
    return plan


def _whole_cap(attempt: Attempt) -> int | None:
    """The cap of the reply over all its attempts. An attempt's own cap is what earlier ones have left."""
    return attempt.wanted_cap and attempt.wanted_cap + attempt.draft.spent


def _kind(retry: Retry) -> tuple[str, bool]:
    return retry.name, retry.draft.is_carried


def _plan_for(retry: Retry, judged: Round, attempt: Attempt) -> AttemptPlan:
    """The plan for one retry, with the room that its reply needs."""
    adjustments, budget = replace(_with_reported_size(judged, attempt), reserve=0), attempt.prompt.budget
    if retry.needs_files_of and budget:
        # A file that can be shown, but not written out again beside itself, has to be edited.
        size = sum(attempt.request.history.weigh(call.arguments) for call in retry.needs_files_of)
        room = min(size, attempt.wanted_cap or size)
        return AttemptPlan("Unusable", replace(adjustments, reserve=room), least_room=room, retry=retry)
    if not (retry.needs_room and budget):
        return AttemptPlan("Unusable", adjustments, retry=retry)
    if not retry.draft.is_carried:
        doubled = replace(adjustments, reserve=budget.doubled_reserve)
        return AttemptPlan(
            "CutOff", doubled, differs_from=attempt.request, least_room=2 * (attempt.room or 0), retry=retry
        )
    # Each cut costs a prefill, so the reply gets as much again as it has taken. The history keeps an eighth
    # of the window for as long as that leaves the reply anything.
    left = budget.window - budget.fixed - retry.draft.spent - budget.window // 8
    wanted = max(min(retry.draft.spent, left), budget.window // 16)
    if cap := _whole_cap(attempt):
        wanted = min(wanted, cap - retry.draft.spent)
    return AttemptPlan(
        "CutOff",
        replace(adjustments, reserve=wanted),
        least_room=min(wanted, budget.window // 32),
        retry=retry,
    )


def _with_reported_size(judged: Round, attempt: Attempt) -> Adjustments:
    """The attempt's adjustments, with the server's count of its prompt if that count is plausible."""
    prompt, budget = attempt.prompt, attempt.prompt.budget
    size = judged.result.report.sent_tokens if isinstance(judged.result, Replied) else None
    if not (size and budget and not attempt.has_suffix and prompt.count.lowest // 2 <= size <= budget.window):
        return attempt.adjustments
    return replace(
        attempt.adjustments, anchor=prompt.estimator.after(prompt.request.history, size, budget.window).anchor
    )
