"""Making a request fit its window: apply its remembered cut, make a new one if need be, and store that."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace

from proxy.compactor.cut import Cut
from proxy.compactor.excerpts import allowance_for, may_ask, with_excerpts
from proxy.compactor.fetches import repeats_hidden_call
from proxy.compactor.memory import Cuts
from proxy.dialects.request import Request
from proxy.pipeline.prompt import Prompt
from proxy.pipeline.shape import planning
from proxy.pipeline.shape.cutting import Summarize, with_new_cut
from proxy.pipeline.shape.measuring import Meter


@dataclass(frozen=True)
class Fitter:
    meter: Meter
    cuts: Cuts
    scope: Hashable = None
    """Cuts are shared within one scope, which is one model under the same limits."""
    summarize: Summarize | None = None
    before_cut: Callable[[], Awaitable[object]] | None = None
    """Called before a new cut is made. It may raise to prevent the cut."""

    async def fit(self, request: Request) -> Prompt:
        """The prompt to send. It is still too long if no cut can make it fit."""
        prompt = await self._under_known_cut(request)
        if not prompt.needs_cut:
            return prompt
        if self.before_cut:
            await self.before_cut()
        return await self._under_new_cut(request.weighing_media(prompt.estimator.media.of), prompt)

    async def _under_known_cut(self, request: Request) -> Prompt:
        meter, estimator = self.meter, self.meter.estimator_for(request)
        request = request.weighing_media(estimator.media.of)
        timeline, whole = request.timeline, estimator.estimate(request.history)
        if not (meter.window or meter.input_limit) or request.is_hosted:
            return Prompt(request, whole, whole.tokens, estimator)
        budget = meter.budget(timeline, Cut(), estimator)
        cut = self.cuts.recall(self.scope, timeline, fits_whole=budget.size_of(whole) <= budget.trigger)
        if not (cut or meter.doubt_matters(whole, budget)):
            return Prompt(request, whole, whole.tokens, estimator, budget)
        shortened, estimator = meter.with_tools(request, cut, estimator)
        known = cut
        if 0 < cut.made_at < len(timeline) and may_ask(timeline, cut):  # the user may ask about cut text
            budget = meter.budget(shortened.timeline, cut, estimator)
            allowance = allowance_for(budget.trigger - budget.fixed)
            cut = await asyncio.to_thread(with_excerpts, timeline, cut, allowance)
        prompt = await meter.measure(shortened, cut, estimator)
        if cut is not known:
            self.cuts.remember(self.scope, timeline, cut)
        return replace(prompt, may_lack_text=bool(cut and meter.needed) or repeats_hidden_call(timeline, cut))

    async def _under_new_cut(self, request: Request, current: Prompt) -> Prompt:
        timeline = request.timeline
        if planning.is_retry(current, timeline) and not (current.excess or self.meter.needed):
            return current  # its cut gave up some of the reserve on purpose
        was_refused = self.cuts.was_refused(planning.unanswered_message(timeline))
        best = await with_new_cut(self.meter, request, current, self.summarize, was_refused=was_refused)
        if best is current or not planning.is_worth_a_prefill(best, current, timeline):
            return current
        if not (best.is_too_long and best.count.is_exact):  # such a prompt will be refused, and never sent
            self.cuts.remember(self.scope, timeline, best.cut)
        return replace(best, compacted_from=current.count.tokens)
