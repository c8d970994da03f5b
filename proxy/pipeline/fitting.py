"""Making a request fit its window: count it, and cut it if it is over budget.

The budget and the compactor decide; this module gets them the two things that only a server can give, an
exact count and a summary. `elbowroom explain` runs it with neither.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from proxy.budget.calibration import Anchor, Calibration, Count, Estimator
from proxy.budget.limits import least
from proxy.budget.reserve import Budget, Policy
from proxy.compactor import tools
from proxy.compactor.cut import Cut, ToolLevels
from proxy.compactor.excerpts import allowance_for, may_ask, with_excerpts
from proxy.compactor.memory import Cuts
from proxy.compactor.plan import Room, plan
from proxy.dialects.request import Request
from proxy.dialects.tools import sizes, with_levels
from proxy.errors import Failure, too_long
from proxy.history.thread import Thread
from proxy.history.view import TYPICAL_MEDIUM, Part, Role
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
    estimator: Estimator
    """What counted it, and so what is to learn from the upstream's count."""
    budget: Budget | None = None
    cut: Cut = field(default_factory=Cut)
    compacted_from: int | None = None
    """Its size before this request's cut, if the cut is new."""
    uncut: Thread | None = None
    """What the cut applies to, which is the client's history after any repairs."""

    @property
    def reply_room(self) -> int | None:
        """What the window leaves for the reply. Doubt about the count never takes the reserve."""
        if self.budget is None or self.budget.reply_window is None:
            return None
        window, count = self.budget.reply_window, self.count
        return max(
            window - count.highest,
            min(self.budget.reserve, window - count.high),
            min(self.budget.least_reserve, window - count.lowest),
        )

    @property
    def is_too_long(self) -> bool:
        """Even at the least that it may count."""
        return self.budget is not None and self.count.lowest >= self.budget.window


@dataclass
class Fitter:
    policy: Policy
    calibration: Calibration
    cuts: Cuts
    scope: Hashable
    """Cuts are shared within one scope: one model under the same limits."""
    window: int | None
    cap: int | None
    raised_reserve: int = 0
    anchor: Anchor | None = None
    is_contended: bool = False
    """Others will rely on this count, to share a cache."""
    count_exactly: Callable[[Request], Awaitable[int | None]] | None = None
    ask: Callable[[Prompt], Awaitable[str | None]] | None = None
    input_limit: int | None = None
    media_cost: int | None = TYPICAL_MEDIUM
    """The weight of an image or a file that has not been counted, or None to go by the conversation's."""
    _estimator: Estimator = field(init=False)

    async def fit(self, request: Request) -> Prompt:
        """All the steps, for when no upstream has the last word. Raises a Failure if nothing makes it fit."""
        prompt = await self.recall(request)
        prompt = await self.compact(request, prompt) if is_over(prompt) else prompt
        if prompt.budget and prompt.is_too_long:
            self.cuts.refuse(last_words(request.thread))
            raise self.refusal(prompt, prompt.budget.window)
        return prompt

    async def recall(self, request: Request) -> Prompt:
        """The request under its remembered cut, counted, with its budget."""
        self._estimator = self._estimator_for(request)
        request = request.weighing_media(self._estimator.media.of)
        thread, whole = request.thread, self._estimator.estimate(request.history)
        if not (self.window or self.input_limit) or request.is_hosted:
            return Prompt(request, whole, whole.tokens, self._estimator)
        budget = self._budget(thread, Cut())
        cut = self.cuts.recall(self.scope, thread, fits_whole=whole.high <= budget.trigger)
        if 0 < cut.made_at < len(thread) and may_ask(thread, cut):
            budget = self._budget(self._with_tools(request, cut).thread, cut)
            allowance = allowance_for(budget.trigger - budget.fixed)
            if (asked := await asyncio.to_thread(with_excerpts, thread, cut, allowance)) is not cut:
                self.cuts.remember(self.scope, thread, cut := asked)
        if cut or self._doubt_matters(whole, budget):
            return await self._measure(request, cut)
        return Prompt(request, whole, whole.tokens, self._estimator, budget)

    async def compact(self, request: Request, current: Prompt) -> Prompt:
        """The prompt under a new cut, or the smallest that there can be if none makes it fit."""
        request = request.weighing_media(self._estimator.media.of)
        thread, budget = request.thread, current.budget
        assert budget
        is_retry = bool(current.cut) and current.cut.made_at == len(thread)
        if is_retry and current.count.high <= budget.limit:
            return current  # this cut gave up reserve on purpose
        best = await self._smallest(request, current)
        reserve = max(budget.reserve, 1)
        will_do = (
            current.count.lowest < budget.window
            if is_retry
            else current.count.high <= budget.window - reserve
        )
        if best is current or (will_do and best.count.tokens > (1 - _LEAST_SAVING) * current.count.tokens):
            return current  # not worth a prefill
        if not (best.is_too_long and best.count.is_exact):  # it will not be sent
            self.cuts.remember(self.scope, thread, best.cut)
        return replace(best, compacted_from=current.count.tokens)

    async def _smallest(self, request: Request, current: Prompt) -> Prompt:
        """Plan and count, and if it is still over, plan again with what the count has shown."""
        thread, best = request.thread, current
        previous = current.cut
        if (levels := await asyncio.to_thread(self._tool_levels, request, previous)) != previous.tools:
            best = await self._measure(request, replace(previous, tools=levels))
        elif current.budget and current.count.high <= current.budget.trigger:
            return current  # only shorter descriptions were wanted, and there are none
        notes = await self._summary(request, previous, self._room(current))
        moved_on = self.cuts.was_refused(last_words(thread))
        excess = 0
        for _ in range(_ROUNDS):
            room = self._room(best, less=excess)
            cut = await asyncio.to_thread(plan, thread, previous, room, notes, moved_on=moved_on)
            if (cut := replace(cut, tools=levels)) == best.cut:
                break
            smaller = await self._measure(request, cut)
            is_usable = best is current or best.cut  # tool levels alone are no cut that can be found again
            if is_usable and smaller.request.history.weight >= best.request.history.weight:
                break
            best = smaller
            if not best.budget or not is_over(best):
                break
            excess += max(best.count.high - best.budget.limit, 0)
        return best

    def _tool_levels(self, request: Request, previous: Cut) -> ToolLevels:
        fixed = self._estimator_for(request).fixed(request.history)
        window = least(self.window, self.input_limit) or 0
        space = window - self.policy.usual_reserve(window) - fixed
        if fixed <= tools.CROWDING * window:
            return ToolLevels()
        return tools.choose(request.thread, sizes(request), previous.tools, window, fixed, space)

    def _estimator_for(self, request: Request) -> Estimator:
        estimator = self.calibration.estimator(request.history, self.anchor)
        return estimator.assuming(self.media_cost) if self.media_cost else estimator

    def _with_tools(self, request: Request, cut: Cut) -> Request:
        """The request with this cut's tool list, which from here on is the one that is counted."""
        request = with_levels(request, cut.tools.levels)
        if self._estimator.line.tools != request.history.tools.digest:
            self._estimator = self._estimator_for(request)
        return request

    def _budget(self, thread: Thread, cut: Cut) -> Budget:
        policy, fixed, raised = self.policy, self._estimator.fixed(thread.history), self.raised_reserve
        # Descriptions are not shortened so that a large cap can have more than the usual reserve.
        cap = None if cut.tools.levels and (self.cap or 0) > policy.reserve else self.cap
        budgets = [Budget.of(policy, self.window, fixed, cap, raised)] if self.window else []
        if self.input_limit:
            budgets.append(Budget.for_input(policy, self.input_limit, self.window, fixed, raised))
        return min(budgets, key=lambda budget: budget.trigger).around(thread.pinned_weight)

    async def _measure(self, original: Request, cut: Cut) -> Prompt:
        original = self._with_tools(original, cut)
        thread = original.thread
        request = original.edited(cut.edits(thread)) if cut else original
        history = request.history
        count = estimate = self._estimator.estimate(history)
        budget = self._budget(thread, cut)
        if (
            self.count_exactly
            and self._doubt_matters(count, budget)
            and (exact := await self.count_exactly(request))
        ):
            if history.media:
                count = _with_media(exact, estimate, sum(map(history.weigh_medium, history.media)))
            else:
                count, self._estimator = Count(exact), self._estimator.after(history, exact, self.window)
                budget = self._budget(thread, cut)
        return Prompt(request, count, estimate.tokens, self._estimator, budget, cut, uncut=thread)

    async def confirmed(self, prompt: Prompt) -> Prompt:
        """A prompt that seems too long, with its exact count if there is one. A refusal needs that."""
        if prompt.count.is_exact or prompt.request.history.media or self.count_exactly is None:
            return prompt
        exact = await self.count_exactly(prompt.request)
        return replace(prompt, count=Count(exact)) if exact else prompt

    def refusal(self, prompt: Prompt, limit: int) -> Failure:
        """Says what is at fault, where that is the fixed part and no shorter message would help."""
        budget, history, advice = prompt.budget, prompt.request.history, ""
        if budget and budget.is_crowded:
            of_tools = budget.fixed * history.tools.weight // history.fixed_weight
            advice = (
                f"The system prompt takes about {budget.fixed - of_tools} of them, and the "
                f"{len(sizes(prompt.request))} tools {of_tools} with their descriptions shortened. Use fewer "
                f"tools, or a window of {budget.window_that_would_do(self.policy)}."
                if history.has_tools
                else f"The system prompt needs a window of {budget.window_that_would_do(self.policy)}."
            )
        return too_long(limit, prompt.count.tokens, advice)

    def _doubt_matters(self, count: Count, budget: Budget) -> bool:
        if count.may_be_either_side_of(budget.trigger) or count.may_be_either_side_of(budget.window):
            return True
        sets_a_cap = self.is_contended or count.highest + (self.cap or 0) > budget.window
        return count.is_guess and count.tokens < budget.window and sets_a_cap

    def _room(self, prompt: Prompt, less: int = 0) -> Room:
        """The budget in weight, at the rate that this very prompt has shown."""
        budget, history = prompt.budget, prompt.request.history
        assert budget is not None
        scale = (history.weight - history.fixed_weight) / max(prompt.count.high - budget.fixed, 1)
        return Room(*(int((most - budget.fixed - less) * scale) for most in (budget.trigger, budget.limit)))

    async def _summary(self, request: Request, previous: Cut, room: Room) -> str | None:
        if self.ask is None or self.window is None or len(request.thread.steps) < 3:
            return None
        cap = min(max(int(room.comfortable * summary.SHARE), summary.LEAST_TOKENS), summary.MOST_TOKENS)
        question = summary.summary_request(self._with_tools(request, previous), previous, cap)
        count = self._estimator.estimate(question.history)
        if count.highest + cap > self.window and self.count_exactly and count.lowest < self.window:
            count = Count(await self.count_exactly(question) or count.highest)
        if (cap := min(cap, self.window - count.highest)) < summary.LEAST_TOKENS:
            return None  # the server has never seen this history whole
        return await self.ask(Prompt(question.capped(cap), count, count.tokens, self._estimator))


def _with_media(counted: int, estimate: Count, media: int) -> Count:
    """Some builds of llama-server count images and some only text. The estimate shows which this was."""
    lacks_media = abs(counted + media - estimate.tokens) < abs(counted - estimate.tokens)
    in_doubt = max(min(media, estimate.in_doubt), 1)
    return Count(counted + media * lacks_media, in_doubt, new_media=estimate.new_media)


def last_words(thread: Thread) -> Sequence[Part]:
    """The parts of the user's last message, if the assistant has not answered it."""
    users = [at for at in range(thread.settled, len(thread)) if thread.entries[at].role is Role.USER]
    return thread.history.parts(thread.indices[users[-1]]) if users else ()


def is_over(prompt: Prompt) -> bool:
    """Whether it needs a cut. A large fixed part shrinks the reserve, but descriptions give way first."""
    if (budget := prompt.budget) is None:
        return False
    has_long_tools = not prompt.cut and prompt.request.history.tools.weight > budget.window // 4
    return prompt.count.high > (min(budget.trigger, budget.usual_limit) if has_long_tools else budget.trigger)
