"""The decisions about a cut that need a counted prompt. Every function here is pure."""

from collections.abc import Sequence

from proxy.budget.reserve import Policy
from proxy.compactor import tools
from proxy.compactor.cut import Cut, ToolLevels
from proxy.compactor.needs import Room
from proxy.dialects.request import Request
from proxy.dialects.tools import sizes
from proxy.history.timeline import Timeline
from proxy.history.view import Part, Role
from proxy.pipeline.prompt import Prompt

_LEAST_SAVING = 0.1  # the share of a prompt that a cut must save, if the prompt fits without it


def tool_levels(request: Request, previous: Cut, policy: Policy, window: int, fixed: int) -> ToolLevels:
    """How far to shorten each tool. `fixed` is the fixed part in tokens, with the tools whole."""
    if fixed <= tools.CROWDING * window:
        return ToolLevels()
    space = window - policy.usual_reserve(window) - fixed
    return tools.choose(request.timeline, sizes(request), previous.tools, window, fixed, space)


def room_for_history(prompt: Prompt, less: int = 0) -> Room:
    """The room for the history, as weights, less `less` tokens.

    Tokens are converted at the rate that this prompt's count has shown.
    """
    budget, history = prompt.budget, prompt.request.history
    assert budget
    scale = (history.weight - history.fixed_weight) / max(prompt.count.high - budget.fixed, 1)
    limits = (budget.roomy, budget.limit, budget.lent_limit)
    comfortable, tight, lent = (int((most - budget.fixed - less) * scale) for most in limits)
    if not budget.suffix:
        return Room(comfortable, tight, lent)
    taken = int(max(budget.usual_limit - budget.limit, 0) * scale)
    return Room(comfortable, tight, lent, is_for_a_draft=True, taken_by_draft=taken)


def is_retry(prompt: Prompt, timeline: Timeline) -> bool:
    """Whether the prompt's cut was made for this very history."""
    return bool(prompt.cut) and prompt.cut.made_at == len(timeline)


def is_worth_a_prefill(smaller: Prompt, current: Prompt, timeline: Timeline) -> bool:
    """Whether a new cut is worth the loss of the server's cache.

    It is if the prompt needs it, if it brings text back, or if it saves enough.
    """
    budget = current.budget
    assert budget
    if smaller.cut.restores and not smaller.is_too_long:
        return True
    if is_retry(current, timeline) and not budget.suffix:
        fits = current.count.lowest < budget.window
    else:
        fits = current.count.high <= budget.window - max(budget.reserve, 1)
    return not fits or smaller.count.tokens <= (1 - _LEAST_SAVING) * current.count.tokens


def unanswered_message(timeline: Timeline) -> Sequence[Part]:
    """The parts of the user's last message, if the assistant has not answered it."""
    users = [
        at for at in range(timeline.last_reply_end, len(timeline)) if timeline.entries[at].role is Role.USER
    ]
    return timeline.history.parts(timeline.indices[users[-1]]) if users else ()
