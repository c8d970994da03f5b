"""From weight to tokens, learned from what the upstream reports.

    tokens = overhead + rate * weight

Overhead and rate are fitted for each tool list apart, so that one agent's doesn't skew another's count. A
conversation's last reported size anchors its next estimate, which leaves only the new text in doubt.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from proxy.history.view import History

_RATES = (0.25, 4.0)
_RATE_SPREAD = 0.25  # how far tokenizers are from the built-in estimate
_MEMORY = 0.9  # what is left of the earlier reports after each new one
_FRAME_ERROR = 16
_TEMPLATE = 200  # tokens that a template may add


@dataclass(frozen=True, slots=True)
class Count:
    tokens: int
    in_doubt: int = 0
    """How many of them are estimated, and not known."""

    @property
    def high(self) -> int:
        """The size to hold against the trigger."""
        return self.tokens + self._error(0.12)

    @property
    def highest(self) -> int:
        """The size to lower a cap by, where caution costs little."""
        return self.tokens + self._error(0.5)

    @property
    def lowest(self) -> int:
        return self.tokens - self._error(0.4)

    @property
    def is_guess(self) -> bool:
        return self.in_doubt > max(self.tokens // 2, 4 * _TEMPLATE)

    def may_be_either_side_of(self, limit: int) -> bool:
        """Even if the text is as unlike the usual as Chinese, or a row of dashes."""
        return self.tokens - self._error(0.67) <= limit < self.tokens + self._error(2)

    def _error(self, share: float) -> int:
        return int(self.in_doubt * share) + _FRAME_ERROR if self.in_doubt else 0


@dataclass(frozen=True, slots=True)
class Anchor:
    """A prompt whose size is known."""

    tokens: int
    weight: int
    digests: Sequence[int]

    @classmethod
    def of(cls, history: History, tokens: int) -> "Anchor":
        return cls(tokens, history.weight, array("q", [entry.digest for entry in history.everything]))

    def distance(self, history: History) -> int:
        """The weight of all that has come or gone since."""
        known = set(self.digests)
        added = sum([entry.weight for entry in history.everything if entry.digest not in known])
        return added + abs(self.weight + added - history.weight)


class _Line:
    """A least-squares line through the reports, which starts from no overhead and a rate of one."""

    def __init__(self, tools_weight: int) -> None:
        self.overhead, self.rate = 0.0, 1.0
        self._overhead_spread = _TEMPLATE + tools_weight / 2
        self._sums = [0.0] * 5

    def add(self, weight: int, tokens: int, most_overhead: float) -> None:
        trust = (0.02 * weight + _FRAME_ERROR) ** -2
        terms = (1, weight, weight * weight, tokens, weight * tokens)
        self._sums = [_MEMORY * old + trust * term for old, term in zip(self._sums, terms, strict=True)]
        n, x, xx, y, xy = self._sums
        n, xx, xy = n + self._overhead_spread**-2, xx + _RATE_SPREAD**-2, xy + _RATE_SPREAD**-2
        self.overhead = min(max((y * xx - x * xy) / (n * xx - x * x), 0), most_overhead)
        self.rate = min(max((xy - self.overhead * x) / xx, _RATES[0]), _RATES[1])


class Calibration:
    def __init__(self) -> None:
        self._lines: LRUCache[int, _Line] = LRUCache(64)

    def estimate(self, history: History, anchor: Anchor | None) -> Count:
        line = self._line(history)
        if anchor and (distance := anchor.distance(history)) < history.weight:
            tokens = anchor.tokens + line.rate * (history.weight - anchor.weight)
            return Count(max(round(tokens), 1), round(distance * max(line.rate, 1)))
        tokens = round(line.overhead + line.rate * history.weight)
        return Count(tokens, max(tokens, history.weight) + _TEMPLATE)

    def fixed(self, history: History) -> int:
        """The tokens of the system prompt and the tools."""
        line = self._line(history)
        return round(line.overhead + line.rate * history.fixed_weight)

    def learn(self, history: History, tokens: int, window: int | None) -> Anchor:
        self._line(history).add(history.weight, tokens, (window or tokens) / 2)
        return Anchor.of(history, tokens)

    def _line(self, history: History) -> _Line:
        tools = history.tools
        if tools.digest not in self._lines:
            self._lines[tools.digest] = _Line(tools.weight)
        return self._lines[tools.digest]


def is_far_below(reported: int, history: History, estimate: Count) -> bool:
    """Whether a report is too small for this prompt, as from a server that truncates in silence."""
    if 2 * reported >= estimate.tokens:
        return False
    unsure = sum(entry.unsure for entry in history.everything)
    return reported < 0.4 * (estimate.tokens - unsure)
