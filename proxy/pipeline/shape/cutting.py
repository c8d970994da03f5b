"""Finding a new cut: the compactor plans it, the meter counts it, and one that is too large is planned anew.

Nothing is stored here. Planning runs in a thread, since a long history would hold up other agents' streams.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from proxy.budget.calibration import Count, Estimator
from proxy.budget.limits import least
from proxy.compactor.plan import plan
from proxy.dialects.request import Request
from proxy.pipeline.prompt import Prompt
from proxy.pipeline.shape import planning, summary
from proxy.pipeline.shape.measuring import Meter

Summarize = Callable[[Prompt], Awaitable[str | None]]
"""Sends the model a request for a summary, and gives its answer if there is one."""

_ROUNDS = 3  # of planning and counting


async def with_new_cut(
    meter: Meter, request: Request, current: Prompt, summarize: Summarize | None, *, was_refused: bool
) -> Prompt:
    """The prompt under a new cut, or `current` if no cut would serve better.

    If nothing makes the prompt fit, it is the smallest that there can be. `was_refused` says that the newest
    message was refused once as too long.
    """
    timeline, budget = request.timeline, current.budget
    assert budget
    best = await _with_shorter_tools(meter, request, current) if current.is_over_budget else current
    is_under_trigger = budget.size_of(current.count) <= budget.trigger
    fits = best is current and (is_under_trigger or not current.is_over_budget)
    if fits and not current.may_lack_text:
        return current  # only shorter descriptions were wanted, and there are none
    notes, estimator = None, best.estimator
    if summarize and not fits and len(timeline.steps) >= summary.LEAST_STEPS:
        as_last_sent, estimator = meter.with_tools(request, current.cut, estimator)
        notes = await _summary(meter, as_last_sent, current, estimator, summarize)
    shortened, estimator = meter.with_tools(request, best.cut, estimator)
    excess = 0
    for _ in range(_ROUNDS):
        room = planning.room_for_history(best, less=excess)
        cut = await asyncio.to_thread(
            plan, timeline, current.cut, room, notes, needed=meter.needed, was_refused=was_refused
        )
        if (cut := replace(cut, tools=best.cut.tools)) == best.cut:
            break
        if fits and not cut.restores:
            return current
        new = await meter.measure(shortened, cut, estimator)
        is_usable = best is current or best.cut  # shorter tools alone are no cut that can be found again
        is_smaller = new.request.history.weight < best.request.history.weight
        if is_usable and not (is_smaller or (best is current and cut.restores)):
            break
        best, estimator = new, new.estimator
        if not best.is_over_budget:
            break
        excess += best.excess + budget.window // 100
    return best


async def _with_shorter_tools(meter: Meter, request: Request, current: Prompt) -> Prompt:
    """The prompt with its tools' descriptions shortened as far as the window calls for."""
    window = least(meter.window, meter.input_limit) or 0
    fixed = meter.estimator_for(request).fixed(request.history)
    levels = await asyncio.to_thread(planning.tool_levels, request, current.cut, meter.policy, window, fixed)
    if levels == current.cut.tools:
        return current
    cut = replace(current.cut, tools=levels)
    shortened, estimator = meter.with_tools(request, cut, current.estimator)
    return await meter.measure(shortened, cut, estimator)


async def _summary(
    meter: Meter, request: Request, current: Prompt, estimator: Estimator, summarize: Summarize
) -> str | None:
    """The model's summary of the history, or None if the request for it would not fit the window."""
    if not (window := meter.window):
        return None
    cap = summary.cap_for(planning.room_for_history(current).comfortable)
    question = summary.summary_request(request, current.cut, cap)
    count = estimator.estimate(question.history)
    if count.lowest < window < count.highest + cap:
        count = Count(await meter.exact_count(question) or count.highest)
    if (cap := min(cap, window - count.highest)) < summary.LEAST_TOKENS:
        return None
    return await summarize(Prompt(question.capped(cap), count, count.tokens, estimator))
