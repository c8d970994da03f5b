"""Making a request fit its window: count it, and cut it if it is over budget.

The budget and the compactor decide; this module gets them the two things that only a server can give, an
exact count and a summary. `elbowroom explain` runs it with neither.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from proxy.budget.calibration import Anchor, Calibration, Count
from proxy.budget.reserve import Budget, Policy
from proxy.compactor.cut import Cut
from proxy.compactor.excerpts import allowance_for, may_ask, with_excerpts
from proxy.compactor.memory import Cuts
from proxy.compactor.plan import Room, plan
from proxy.dialects.request import Request
from proxy.errors import too_long
from proxy.history.thread import Thread
from proxy.history.view import Part, Role
from proxy.pipeline import summary

_ROUNDS = 3  # of planning and counting
_LEAST_SAVING = 0.1


@dataclass(frozen=True, slots=True)
class Prompt:
    """A request as it is to be sent, but for its cap."""

    request: Request
    count: Count
    estimate: int
    """Its size as estimated, before any exact count."""
    budget: Budget | None = None
    cut: Cut = field(default_factory=Cut)
    compacted_from: int | None = None
    """Its size before this request's cut, if the cut is new."""

    @property
    def reply_room(self) -> int | None:
        """What the window leaves for the reply. Doubt about the count never takes the reserve."""
        if self.budget is None:
            return None
        window, count = self.budget.window, self.count
        return max(
            window - count.highest,
            min(self.budget.reserve, window - count.high),
            min(self.budget.least_reserve, window - count.lowest),
        )


@dataclass
class Fitter:
    policy: Policy
    calibration: Calibration
    cuts: Cuts
    scope: Hashable
    """Cuts are shared within one scope: one model on one server."""
    window: int | None
    cap: int | None
    raised_reserve: int = 0
    anchor: Anchor | None = None
    is_contended: bool = False
    """Others will rely on this count, to share a cache."""
    count_exactly: Callable[[Request], Awaitable[int | None]] | None = None
    ask: Callable[[Prompt], Awaitable[str | None]] | None = None

    async def fit(self, request: Request) -> Prompt:
        prompt = await self.recall(request)
        return await self.compact(request, prompt) if is_over(prompt) else prompt

    async def recall(self, request: Request) -> Prompt:
        """The request under its remembered cut, counted, with its budget."""
        thread = request.thread
        whole = self.calibration.estimate(request.history, self.anchor)
        if self.window is None or request.is_hosted:
            return Prompt(request, whole, whole.tokens)
        budget = self._budget(thread)
        cut = self.cuts.recall(self.scope, thread, fits_whole=whole.high <= budget.trigger)
        if may_ask(thread, cut) and len(thread) > cut.made_at:
            allowance = allowance_for(budget.trigger - budget.fixed)
            if (asked := await asyncio.to_thread(with_excerpts, thread, cut, allowance)) is not cut:
                self.cuts.remember(self.scope, thread, cut := asked)
        if cut or self._doubt_matters(whole, budget):
            return await self._measure(request, cut)
        return Prompt(request, whole, whole.tokens, budget)

    async def compact(self, request: Request, current: Prompt) -> Prompt:
        """The prompt under a new cut. Raises a Failure if nothing can make it fit."""
        thread, budget = request.thread, current.budget
        assert budget
        is_retry = bool(current.cut) and current.cut.made_at == len(thread)
        if is_retry and current.count.high <= budget.limit:
            return current  # this cut gave up reserve on purpose
        best = await self._smallest(request, current)
        if best.count.lowest >= budget.window:
            self.cuts.refuse(_last_words(thread))
            raise too_long(budget.window, best.count.tokens)
        reserve = max(budget.reserve, 1)
        will_do = (
            current.count.lowest < budget.window
            if is_retry
            else current.count.high <= budget.window - reserve
        )
        if best is current or (will_do and best.count.tokens > (1 - _LEAST_SAVING) * current.count.tokens):
            return current  # not worth a prefill
        self.cuts.remember(self.scope, thread, best.cut)
        return replace(best, compacted_from=current.count.tokens)

    async def _smallest(self, request: Request, current: Prompt) -> Prompt:
        """Plan and count, and plan again at the rate that the count has shown if it is still over."""
        thread, best = request.thread, current
        notes = await self._summary(request, current.cut, self._room(current))
        moved_on = self.cuts.was_refused(_last_words(thread))
        for _ in range(_ROUNDS):
            cut = await asyncio.to_thread(
                plan, thread, current.cut, self._room(best), notes, moved_on=moved_on
            )
            if cut == best.cut:
                break
            smaller = await self._measure(request, cut)
            if smaller.request.history.weight >= best.request.history.weight:
                break
            best = smaller
            if not is_over(best):
                break
        return best

    def _budget(self, thread: Thread) -> Budget:
        assert self.window is not None
        fixed = self.calibration.fixed(thread.history)
        budget = Budget.of(self.policy, self.window, fixed, self.cap, self.raised_reserve)
        return budget.around(thread.pinned_weight)

    async def _measure(self, original: Request, cut: Cut) -> Prompt:
        thread = original.thread
        request = original.edited(cut.edits(thread)) if cut else original
        history = request.history
        count = estimate = self.calibration.estimate(history, self.anchor)
        budget = self._budget(thread)
        if (
            self.count_exactly
            and self._doubt_matters(count, budget)
            and (exact := await self.count_exactly(request))
        ):
            media = sum(entry.media for entry in history.entries)
            count = Count(exact + media, media)
            if not media:
                self.anchor = self.calibration.learn(history, exact, self.window)
                budget = self._budget(thread)
        return Prompt(request, count, estimate.tokens, budget, cut)

    def _doubt_matters(self, count: Count, budget: Budget) -> bool:
        if count.may_be_either_side_of(budget.trigger) or count.may_be_either_side_of(budget.window):
            return True
        sets_a_cap = self.is_contended or count.highest + (self.cap or 0) > budget.window
        return count.is_guess and count.tokens < budget.window and sets_a_cap

    def _room(self, prompt: Prompt) -> Room:
        """The budget in weight, at the rate that this very prompt has shown."""
        budget, history = prompt.budget, prompt.request.history
        assert budget is not None
        scale = (history.weight - history.fixed_weight) / max(prompt.count.high - budget.fixed, 1)
        return Room(int((budget.trigger - budget.fixed) * scale), int((budget.limit - budget.fixed) * scale))

    async def _summary(self, request: Request, previous: Cut, room: Room) -> str | None:
        if self.ask is None or self.window is None or len(request.thread.steps) < 3:
            return None
        cap = min(max(int(room.comfortable * summary.SHARE), summary.LEAST_TOKENS), summary.MOST_TOKENS)
        question = summary.summary_request(request, previous, cap)
        count = self.calibration.estimate(question.history, self.anchor)
        if count.highest + cap > self.window and self.count_exactly and count.lowest < self.window:
            count = Count(await self.count_exactly(question) or count.highest)
        if (cap := min(cap, self.window - count.highest)) < summary.LEAST_TOKENS:
            return None  # the server has never seen this history whole
        return await self.ask(Prompt(question.capped(cap), count, count.tokens))


def _last_words(thread: Thread) -> Sequence[Part]:
    """The parts of the user's last message, if the assistant has not answered it."""
    users = [at for at in range(thread.settled, len(thread)) if thread.entries[at].role is Role.USER]
    return thread.history.parts(thread.indices[users[-1]]) if users else ()


def is_over(prompt: Prompt) -> bool:
    return prompt.budget is not None and prompt.count.high > prompt.budget.trigger
