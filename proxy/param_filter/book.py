"""The rules that one upstream has taught us for one model.

A rule expires, because upstreams gain features, and using it doesn't renew it. The book is bounded: when it
is full the oldest rule goes, at the price of one more replay if it is needed again.
"""

import time
from collections.abc import Callable

from proxy.param_filter.rules import Rule

LIFETIME_SECONDS = 3600.0
MAX_RULES = 64


class LearnedRules:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._expiry: dict[Rule, float] = {}  # oldest first

    def active(self) -> tuple[Rule, ...]:
        """The rules in force, in the order they were learned."""
        self._expire()
        return tuple(self._expiry)

    def learn(self, rule: Rule) -> bool:
        """Remember a rule whose replay succeeded. Returns whether it is new."""
        self._expire()
        if rule in self._expiry:
            return False
        for known in [known for known in self._expiry if _undoes(rule, known)]:
            del self._expiry[known]
        if len(self._expiry) >= MAX_RULES:
            del self._expiry[next(iter(self._expiry))]
        self._expiry[rule] = self._clock() + LIFETIME_SECONDS
        return True

    def _expire(self) -> None:
        while self._expiry:
            oldest, expiry = next(iter(self._expiry.items()))
            if expiry > self._clock():
                return
            del self._expiry[oldest]


def _undoes(rule: Rule, other: Rule) -> bool:
    return rule.rename_to == other.path[-1] and other.rename_to == rule.path[-1]
