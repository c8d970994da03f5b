"""Making a request fit its window: plan a cut, count the prompt under it, and store the cut.

The compactor and `planning` decide. This module gets them the two things that only a server can give, an
exact count and a summary. `elbowroom explain` runs it with neither.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace

from proxy.budget.calibration import Anchor, Calibration, Count, Estimator
from proxy.budget.limits import least
from proxy.budget.reserve import Budget, Policy
from proxy.compactor.cut import Cut
from proxy.compactor.excerpts import allowance_for, may_ask, with_excerpts
from proxy.compactor.fetches import repeats_hidden_call
from proxy.compactor.memory import Cuts
from proxy.compactor.plan import plan
from proxy.dialects.request import Request
from proxy.dialects.tools import with_levels
from proxy.history.timeline import Timeline
from proxy.pipeline.prompt import Prompt
from proxy.pipeline.shape import planning, summary

_ROUNDS = 3  # of planning and counting


@dataclass(frozen=True)
class Fitter:
    """The terms under which prompts are fitted. What a count teaches is in the prompt's `estimator`."""

    policy: Policy
    calibration: Calibration
    cuts: Cuts
    scope: Hashable
    """Cuts are shared within one scope: one model under the same limits."""
    window: int | None
    cap: int | None
    raised_reserve: int = 0
    anchor: Anchor | None = None
    shares_cache: bool = False
    """Other requests are admitted by this one's count, so it must not be a mere guess."""
    count_exactly: Callable[[Request], Awaitable[int | None]] | None = None
    summarize: Callable[[Prompt], Awaitable[str | None]] | None = None
    input_limit: int | None = None
    media_cost: int | None = None
    """The weight of an image or a file that has not been counted, or None to go by the conversation's."""
    can_continue: bool = False
    """A reply that meets the window can be continued, so the reserve may be lent to the files in use."""
    suffix: int = 0
    """The tokens of a carried draft or a note. A cut leaves room for them, and `raised_reserve` beyond."""
    needed: frozenset[str] = frozenset()
    """The paths of files that the model must see whole, if they can fit."""

    async def fit(self, request: Request) -> Prompt:
        """Recall and compact, for use with no upstream. Raises a Failure if nothing makes the prompt fit."""
        prompt = await self.recall(request)
        prompt = await self.compact(request, prompt) if prompt.needs_cut else prompt
        if prompt.budget and prompt.is_too_long:
            self.cuts.refuse(planning.unanswered_message(request.timeline))
            raise prompt.refusal(self.policy, prompt.budget.window)
        return prompt

    async def recall(self, request: Request) -> Prompt:
        """The request under its remembered cut, counted, with its budget."""
        estimator = self._estimator_for(request)
        request = request.weighing_media(estimator.media.of)
        timeline, whole = request.timeline, estimator.estimate(request.history)
        if not (self.window or self.input_limit) or request.is_hosted:
            return Prompt(request, whole, whole.tokens, estimator)
        budget = self._budget(timeline, Cut(), estimator)
        known = self.cuts.recall(self.scope, timeline, fits_whole=budget.size_of(whole) <= budget.trigger)
        if not (known or self._doubt_matters(whole, budget)):
            return Prompt(request, whole, whole.tokens, estimator, budget)
        shortened, estimator = self._with_tools(request, known, estimator)
        cut = await self._with_excerpts(timeline, known, self._budget(shortened.timeline, known, estimator))
        prompt = await self._count(shortened, cut, estimator)
        if cut is not known:
            self.cuts.remember(self.scope, timeline, cut)
        return replace(prompt, may_lack_text=bool(cut and self.needed) or repeats_hidden_call(timeline, cut))

    async def compact(self, request: Request, current: Prompt) -> Prompt:
        """The prompt under a new cut, or the smallest that there can be if none makes it fit."""
        request = request.weighing_media(current.estimator.media.of)
        timeline = request.timeline
        assert current.budget
        if planning.is_retry(current, timeline) and not (current.excess or self.needed):
            return current  # its cut gave up some of the reserve on purpose
        best = await self._smallest(request, current)
        if best is current or not planning.is_worth_a_prefill(best, current, timeline):
            return current
        if not (best.is_too_long and best.count.is_exact):  # such a prompt will be refused, and never sent
            self.cuts.remember(self.scope, timeline, best.cut)
        return replace(best, compacted_from=current.count.tokens)

    async def confirmed(self, prompt: Prompt) -> Prompt:
        """A prompt that seems too long, with its exact count if there is one. A refusal needs that."""
        if prompt.count.is_exact or prompt.request.history.media or self.count_exactly is None:
            return prompt
        exact = await self.count_exactly(prompt.request)
        return replace(prompt, count=Count(exact)) if exact else prompt

    # Planning

    async def _with_excerpts(self, timeline: Timeline, cut: Cut, budget: Budget) -> Cut:
        if not (0 < cut.made_at < len(timeline) and may_ask(timeline, cut)):
            return cut
        allowance = allowance_for(budget.trigger - budget.fixed)
        return await asyncio.to_thread(with_excerpts, timeline, cut, allowance)

    async def _smallest(self, request: Request, current: Prompt) -> Prompt:
        """Plan and count, and if it is still over, plan again with what the count has shown."""
        timeline, previous = request.timeline, current.cut
        best = await self._with_new_tool_levels(request, current) if current.is_over_budget else current
        assert current.budget
        is_under_trigger = current.budget.size_of(current.count) <= current.budget.trigger
        fits = best is current and (is_under_trigger or not current.is_over_budget)
        if fits and not current.may_lack_text:
            return current  # only shorter descriptions were wanted, and there are none
        notes, estimator = None, best.estimator
        if self.summarize and self.window and not fits and len(timeline.steps) >= summary.LEAST_STEPS:
            as_last_sent, estimator = self._with_tools(request, previous, estimator)
            notes = await self._summary(as_last_sent, current, estimator)
        shortened, estimator = self._with_tools(request, best.cut, estimator)
        was_refused, excess = self.cuts.was_refused(planning.unanswered_message(timeline)), 0
        for _ in range(_ROUNDS):
            room = planning.room_for_history(best, less=excess)
            cut = await asyncio.to_thread(
                plan, timeline, previous, room, notes, needed=self.needed, was_refused=was_refused
            )
            if (cut := replace(cut, tools=best.cut.tools)) == best.cut:
                break
            if fits and not cut.restores:
                return current
            new = await self._count(shortened, cut, estimator)
            is_usable = best is current or best.cut  # tool levels alone are no cut that can be found again
            is_smaller = new.request.history.weight < best.request.history.weight
            if is_usable and not (is_smaller or (best is current and cut.restores)):
                break
            best, estimator = new, new.estimator
            if not best.is_over_budget:
                break
            excess += best.excess + current.budget.window // 100
        return best

    async def _with_new_tool_levels(self, request: Request, current: Prompt) -> Prompt:
        window = least(self.window, self.input_limit) or 0
        fixed = self._estimator_for(request).fixed(request.history)
        levels = await asyncio.to_thread(
            planning.tool_levels, request, current.cut, self.policy, window, fixed
        )
        if levels == current.cut.tools:
            return current
        cut = replace(current.cut, tools=levels)
        shortened, estimator = self._with_tools(request, cut, current.estimator)
        return await self._count(shortened, cut, estimator)

    async def _summary(self, request: Request, current: Prompt, estimator: Estimator) -> str | None:
        assert self.summarize and self.window
        cap = summary.cap_for(planning.room_for_history(current).comfortable)
        question = summary.summary_request(request, current.cut, cap)
        count = estimator.estimate(question.history)
        if count.highest + cap > self.window and self.count_exactly and count.lowest < self.window:
            count = Count(await self.count_exactly(question) or count.highest)
        if (cap := min(cap, self.window - count.highest)) < summary.LEAST_TOKENS:
            return None  # the history that it would have to read does not fit the window
        return await self.summarize(Prompt(question.capped(cap), count, count.tokens, estimator))

    # Counting

    async def _count(self, uncut: Request, cut: Cut, estimator: Estimator) -> Prompt:
        """`uncut` has the cut's tool list already. The server is asked only if an estimate won't do."""
        timeline = uncut.timeline
        request = uncut.edited(cut.edits(timeline)) if cut else uncut
        history = request.history
        count = estimate = estimator.estimate(history)
        budget = self._budget(timeline, cut, estimator)
        if self._doubt_matters(count, budget):
            count = await self._count_what_is_new(request, estimator) or count
        if (
            self.count_exactly
            and self._doubt_matters(count, budget)
            and (exact := await self.count_exactly(request))
        ):
            if history.media:
                count = _with_media(exact, estimate, sum(map(history.media_weight, history.media)))
            else:
                count, estimator = Count(exact), estimator.after(history, exact, self.window)
                budget = self._budget(timeline, cut, estimator)
        return Prompt(request, count, estimate.tokens, estimator, budget, cut, uncut=timeline)

    async def _count_what_is_new(self, request: Request, estimator: Estimator) -> Count | None:
        """The last prompt's known size, and the server's count of what has been added to it.

        That takes a few milliseconds, where counting a long prompt takes a hundred. It is all but exact.
        """
        if not (
            self.count_exactly and estimator.anchor and (added := estimator.added_to_anchor(request.history))
        ):
            return None
        bare, with_new = await asyncio.gather(*(self.count_exactly(request.only_last(n)) for n in (0, added)))
        return Count(estimator.anchor.tokens + with_new - bare, in_doubt=1) if bare and with_new else None

    def _estimator_for(self, request: Request) -> Estimator:
        estimator = self.calibration.estimator(request.history, self.anchor)
        return estimator.assuming(self.media_cost) if self.media_cost else estimator

    def _with_tools(self, request: Request, cut: Cut, estimator: Estimator) -> tuple[Request, Estimator]:
        """The request with this cut's tool list, and an estimator for that list: the given one if it is."""
        request = with_levels(request, cut.tools.levels)
        is_for_them = estimator.line.tools == request.history.tools.digest
        return request, estimator if is_for_them else self._estimator_for(request)

    def _budget(self, timeline: Timeline, cut: Cut, estimator: Estimator) -> Budget:
        policy, fixed, raised = self.policy, estimator.fixed(timeline.history), self.raised_reserve
        # Descriptions are not shortened so that a large cap can have more than the usual reserve.
        cap = None if cut.tools.levels and (self.cap or 0) > policy.reserve else self.cap
        budgets = [Budget.of(policy, self.window, fixed, cap, raised)] if self.window else []
        if self.input_limit:
            budgets.append(Budget.for_input(policy, self.input_limit, self.window, fixed, raised))
        budget = min(budgets, key=lambda budget: budget.trigger).around(timeline.pinned_weight)
        budget = replace(budget, is_lendable=self.can_continue)
        return budget.followed_by(self.suffix, raised, has_needed_files=bool(self.needed))

    def _doubt_matters(self, count: Count, budget: Budget) -> bool:
        """Whether the estimate's error could change what is sent, or who may run beside it."""
        if any(map(count.may_be_either_side_of, (budget.trigger, budget.lent_limit, budget.window))):
            return True
        sets_a_cap = self.shares_cache or count.highest + (self.cap or 0) > budget.window
        return count.is_guess and count.tokens < budget.window and sets_a_cap


def _with_media(counted: int, estimate: Count, media: int) -> Count:
    """Some builds of llama-server count images and some only text. The estimate shows which this was."""
    lacks_media = abs(counted + media - estimate.tokens) < abs(counted - estimate.tokens)
    in_doubt = max(min(media, estimate.in_doubt), 1)
    return Count(counted + media * lacks_media, in_doubt, new_media=estimate.new_media)
