"""Counting a prompt and working out its budget. The server is asked only if an estimate won't do."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from proxy.budget.calibration import Anchor, Calibration, Count, Estimator
from proxy.budget.reserve import Budget, Policy
from proxy.compactor.cut import Cut
from proxy.dialects.request import Request
from proxy.dialects.tools import with_levels
from proxy.history.timeline import Timeline
from proxy.pipeline.prompt import Prompt


@dataclass(frozen=True)
class Meter:
    """Measures the prompts of one attempt. It keeps no state: what a count teaches is in the `Prompt`."""

    policy: Policy
    calibration: Calibration
    window: int | None
    cap: int | None
    count_exactly: Callable[[Request], Awaitable[int | None]] | None = None
    input_limit: int | None = None
    anchor: Anchor | None = None
    media_cost: int | None = None
    """The weight of an image or a file that has not been counted, or None to go by the conversation's."""
    shares_cache: bool = False
    """Other requests are admitted by this one's count, so the count must not be a mere guess."""
    can_continue: bool = False
    """A reply that meets the window can be continued, so the reserve may be lent to the files in use."""
    raised_reserve: int = 0
    suffix: int = 0
    """The tokens of a carried draft or a note. A cut leaves room for them, and `raised_reserve` beyond."""
    needed: frozenset[str] = frozenset()
    """The paths of files that the model must see whole, if they can fit."""

    def estimator_for(self, request: Request) -> Estimator:
        estimator = self.calibration.estimator(request.history, self.anchor)
        return estimator.assuming(self.media_cost) if self.media_cost else estimator

    def with_tools(self, request: Request, cut: Cut, estimator: Estimator) -> tuple[Request, Estimator]:
        """The request with the tool list that this cut leaves, and an estimator that holds for that list."""
        request = with_levels(request, cut.tools.levels)
        holds_for_list = estimator.line.tools == request.history.tools.digest
        return request, estimator if holds_for_list else self.estimator_for(request)

    def budget(self, timeline: Timeline, cut: Cut, estimator: Estimator) -> Budget:
        policy, fixed, raised = self.policy, estimator.fixed(timeline.history), self.raised_reserve
        # Descriptions are not shortened so that a large cap can have more than the usual reserve.
        cap = None if cut.tools.levels and (self.cap or 0) > policy.reserve else self.cap
        budgets = [Budget.of(policy, self.window, fixed, cap, raised)] if self.window else []
        if self.input_limit:
            budgets.append(Budget.for_input(policy, self.input_limit, self.window, fixed, raised))
        budget = min(budgets, key=lambda budget: budget.trigger).around(timeline.pinned_weight)
        budget = replace(budget, is_lendable=self.can_continue)
        return budget.followed_by(self.suffix, raised, has_needed_files=bool(self.needed))

    def doubt_matters(self, count: Count, budget: Budget) -> bool:
        """Whether the estimate's error could change what is sent, or who may run beside it."""
        if any(map(count.may_be_either_side_of, (budget.trigger, budget.lent_limit, budget.window))):
            return True
        sets_a_cap = self.shares_cache or count.highest + (self.cap or 0) > budget.window
        return count.is_guess and count.tokens < budget.window and sets_a_cap

    async def measure(self, uncut: Request, cut: Cut, estimator: Estimator) -> Prompt:
        """Apply the cut and count the result. `uncut` must have the cut's tool list already."""
        timeline = uncut.timeline
        request = uncut.edited(cut.edits(timeline)) if cut else uncut
        history = request.history
        count = estimate = estimator.estimate(history)
        budget = self.budget(timeline, cut, estimator)
        if self.doubt_matters(count, budget):
            count = await self._count_what_is_new(request, estimator) or count
        exact = await self.exact_count(request) if self.doubt_matters(count, budget) else None
        if exact and history.media:
            count = _with_media(exact, estimate, sum(map(history.media_weight, history.media)))
        elif exact:
            count, estimator = Count(exact), estimator.after(history, exact, self.window)
            budget = self.budget(timeline, cut, estimator)
        return Prompt(request, count, estimate.tokens, estimator, budget, cut, uncut=timeline)

    async def exact_count(self, request: Request) -> int | None:
        return await self.count_exactly(request) if self.count_exactly else None

    async def _count_what_is_new(self, request: Request, estimator: Estimator) -> Count | None:
        """Add the server's count of the new messages to the last prompt's known size.

        That takes a few milliseconds, where counting a long prompt takes a hundred. It is all but exact.
        """
        added = estimator.added_to_anchor(request.history)
        if not (added and estimator.anchor):
            return None
        bare, with_new = await asyncio.gather(*(self.exact_count(request.only_last(n)) for n in (0, added)))
        return Count(estimator.anchor.tokens + with_new - bare, in_doubt=1) if bare and with_new else None


def _with_media(counted: int, estimate: Count, media: int) -> Count:
    """Correct a count for images. Some builds leave them out, and the estimate shows if this one did."""
    lacks_media = abs(counted + media - estimate.tokens) < abs(counted - estimate.tokens)
    in_doubt = max(min(media, estimate.in_doubt), 1)
    return Count(counted + media * lacks_media, in_doubt, new_media=estimate.new_media)
