"""Taking up a reply that was interrupted: by a pause, by a full cache or by its server's death.

Every function here is pure. The model goes on from its own words where it can. Otherwise it answers anew,
but only if that takes back nothing that the client has seen.
"""

from collections.abc import Iterator
from dataclasses import replace

from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.reply.reply import Reply


def after_pause(plan: AttemptPlan) -> AttemptPlan:
    """The plan to go on with a paused attempt. Any cut that its reply needed has been made already."""
    return AttemptPlan("Paused", replace(plan.adjustments, reserve=0), retry=plan.retry)


def ways_to_go_on(plan: AttemptPlan, reply: Reply, *, is_another_model: bool) -> Iterator[AttemptPlan]:
    """A variant of the plan for each draft that its attempt could start from, the best first."""
    draft = reply.unfinished
    if is_another_model:
        if not reply.has_content:
            yield replace(plan, retry=None) if draft else plan
        return
    if draft:
        plan = replace(plan, is_resumed=True)
        yield replace(plan, draft=draft)
    if not reply.has_shown_unfinished:
        yield plan
    elif draft and (draft.has_calls or not draft.shown_text.strip()):
        yield replace(plan, draft=draft.asked(needs_call=draft.needs_call))
