"""Warnings for settings that can't apply on a given window. Each says which value is used instead.

The log, `doctor`, `explain` and `run` all print these. There is no warning for a default that is lowered.
"""

from proxy.budget.reserve import Budget, Policy
from proxy.settings.schema import RouteSettings


def overruled(route: RouteSettings, window: int, fixed: int = 0) -> dict[str, str]:
    """Give the warnings by setting. `fixed` is the size of the agent's system prompt and tools, if known."""
    reserve, threshold = route.completion_reserve_tokens, route.compaction_threshold
    policy = Policy(reserve, threshold)
    budget = Budget.of(policy, window, fixed, None)
    instead = {}
    if budget.reserve < reserve and "completion_reserve_tokens" in route.model_fields_set:
        bound = (
            f"a quarter of the window of {window:,}"
            if budget.reserve == policy.usual_reserve(window)
            else "half of what the system prompt and tools leave"
        )
        instead["completion_reserve_tokens"] = f"{reserve:,}, but the reserve is {budget.reserve:,}, {bound}"
    if budget.around(0).trigger != budget.trigger:
        instead["compaction_threshold"] = f"{threshold:g}, but that leaves no room to work in, so 1 is used"
    if route.context_window and window < route.context_window:
        instead["context_window"] = f"{route.context_window:,}, but the model takes only {window:,}"
    if route.max_output_tokens and route.max_output_tokens >= window:
        instead["max_output_tokens"] = (
            f"{route.max_output_tokens:,}, but a reply gets only what its prompt leaves of {window:,}"
        )
    return {name: f"{name} is {text}" for name, text in instead.items()}
