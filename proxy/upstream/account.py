"""What an upstream's errors have taught about one credential and its feature headers.

Providers give each key its own limits, and a header can switch a parameter or a larger window on. So nothing
here applies to a request with another key or other such headers.
"""

import re
from dataclasses import dataclass, field

from proxy.budget.limits import NO_LIMITS, Limits
from proxy.param_filter import LearnedRules
from proxy.repairs import LearnedRepairs
from proxy.upstream.link import Headers

_LIFETIME_SECONDS = 3600  # upstreams gain features, and keys move to other tiers
_ACCOUNT_HEADER = re.compile(
    rb"(?!.*idempotency).*(?:auth|key|token|secret|beta|feature).*"
    rb"|(?:anthropic|api)-version|openai-(?:organization|project)"
)


def account_id(headers: Headers, query: str = "") -> int:
    """Equal for requests that an upstream has no reason to treat differently. It does not reveal the key."""
    return hash((query, *sorted(header for header in headers if _ACCOUNT_HEADER.fullmatch(header[0]))))


class LearnedLimits:
    """Limits that hold for an hour after the latest was learned, unless a reply contradicts them."""

    def __init__(self) -> None:
        self._limits = NO_LIMITS
        self._expires = 0.0

    def current(self, now: float) -> Limits:
        return self._limits if now < self._expires else NO_LIMITS

    def learn(self, limits: Limits, now: float) -> None:
        if limits is not NO_LIMITS:
            self._limits, self._expires = self.current(now) & limits, now + _LIFETIME_SECONDS

    def answered(self, prompt_tokens: int) -> None:
        self._limits = self._limits.without_those_below(prompt_tokens)


@dataclass
class Account:
    limits: LearnedLimits = field(default_factory=LearnedLimits)
    rules: LearnedRules = field(default_factory=LearnedRules)
    repairs: LearnedRepairs = field(default_factory=LearnedRepairs)
    exceeds_listed_window: bool = False
    """It has had a reply to a prompt that is larger than the window in the model list."""
    probed: float | None = None
    """When the upstream was last asked about the model. One key may be shown what another is not."""
