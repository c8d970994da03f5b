"""A request that has been counted and given its budget, and what follows from those numbers."""

from dataclasses import dataclass, field

from proxy.budget.calibration import Count, Estimator
from proxy.budget.reserve import Budget, Policy
from proxy.compactor.cut import Cut
from proxy.dialects.request import Request
from proxy.dialects.tools import tools_of
from proxy.errors import Failure, too_long
from proxy.history.timeline import Timeline


@dataclass(frozen=True, slots=True)
class Prompt:
    """A request as it will be sent, except that its cap is not set yet."""

    request: Request
    count: Count
    estimate: int
    """The prompt's estimated size, before any exact count."""
    estimator: Estimator
    """The estimator that sized the prompt. It later learns from the upstream's count."""
    budget: Budget | None = None
    cut: Cut = field(default_factory=Cut)
    compacted_from: int | None = None
    """The prompt's size before the cut, if this request made the cut."""
    uncut: Timeline | None = None
    """The history that the cut applies to, which is the client's after any repairs."""
    may_lack_text: bool = False
    """The model has asked for something that the cut hides, so a new cut may have to bring it back."""

    @property
    def reply_room(self) -> int | None:
        """The tokens that the window leaves for the reply.

        Doubt about the prompt's size reduces this room, but not below the reserve.
        """
        if self.budget is None or self.budget.reply_window is None:
            return None
        window, count = self.budget.reply_window, self.count
        room = max(
            window - count.highest,
            min(self.budget.reserve, window - count.high),
            min(self.budget.least_reserve, window - count.lowest),
        )
        return room - self.budget.suffix

    @property
    def is_too_long(self) -> bool:
        """Whether the prompt fills the window even at the smallest size that it may have."""
        return self.budget is not None and self.count.lowest >= self.budget.window

    @property
    def needs_cut(self) -> bool:
        return self.is_over_budget or self.may_lack_text

    @property
    def excess(self) -> int:
        """How many tokens the prompt has beyond what its cut allows, which is a part of the reserve."""
        assert self.budget
        return max(self.count.high - (self.budget.lent_limit if self.cut.lends else self.budget.limit), 0)

    @property
    def is_over_budget(self) -> bool:
        """Whether the prompt is above the size that triggers a cut.

        A large fixed part raises the trigger by shrinking the reserve. Long tool descriptions are shortened
        before that is allowed.
        """
        if (budget := self.budget) is None:
            return False
        if self.cut.lends:
            return self.excess > 0
        has_long_tools = not self.cut and self.request.history.tools.weight > budget.window // 4
        most = min(budget.trigger, budget.usual_limit) if has_long_tools else budget.trigger
        return budget.size_of(self.count) > most

    def refusal(self, policy: Policy, limit: int) -> Failure:
        """The error for a prompt that can't fit. It names the fixed part if no shorter message would help."""
        budget, history, advice = self.budget, self.request.history, ""
        if budget and budget.is_crowded:
            of_tools = budget.fixed * history.tools.weight // history.fixed_weight
            advice = (
                f"The system prompt takes about {budget.fixed - of_tools} of them, and the "
                f"{len(tools_of(self.request))} tools {of_tools} with their descriptions shortened. Use "
                f"fewer tools, or a window of {budget.window_that_would_do(policy)}."
                if history.has_tools
                else f"The system prompt needs a window of {budget.window_that_would_do(policy)}."
            )
        return too_long(limit, self.count.tokens, advice)
