"""From weight to tokens, learned from what the upstream reports.

    tokens = overhead + rate * weight

Each conversation fits a line of its own, and its last reported size anchors its next estimate, which leaves
only the new text in doubt. A new conversation starts from a line that all with the same tools share. The
shared line learns only from ordinary text, so no client's images, files or unusual text can inflate
another's count.
"""

from dataclasses import dataclass, replace

from cachetools import LRUCache

from proxy.budget.media import LARGE_IMAGE, MediaCosts
from proxy.history.fingerprint import Fingerprint
from proxy.history.view import Entry, History, Kind, Role

_RATES = (0.25, 4.0)  # the least and the most tokens for one unit of weight
_RATE_SPREAD = 0.25  # how far tokenizers are from the built-in estimate
_MOST_SHARED_RATE = 1.4
_MOST_SHARED_OVERHEAD = 2048  # beside what a template adds to the tools
_MEMORY = 0.9  # what is left of the earlier reports after each new one
_FRAME_ERROR = 16  # tokens by which any estimate may be off
_WORDS_AFTER_RESULT = frozenset({Kind.RESULT, Kind.TEXT})
_TEMPLATE = 200  # tokens that a template may add


@dataclass(frozen=True, slots=True)
class Count:
    """A prompt's size in tokens, and how sure that size is."""

    tokens: int
    in_doubt: int = 0
    """How many of the tokens are only estimated."""
    unsure: int = 0
    """How many estimated tokens the server may not count, such as reasoning that its template drops."""
    new_media: int = 0
    """How many images and files have a cost that is not known yet."""

    @property
    def high(self) -> int:
        """The size to hold against the trigger."""
        return self.tokens + self._error(0.12)

    @property
    def highest(self) -> int:
        """The size to claim in a shared cache, where too little would abort other requests."""
        return self.tokens + self._error(0.5) + self.new_media * LARGE_IMAGE

    @property
    def lowest(self) -> int:
        return self.tokens - self._error(0.4) - int(0.6 * self.unsure)

    @property
    def is_exact(self) -> bool:
        return not self.in_doubt

    @property
    def is_guess(self) -> bool:
        """Whether most of the count is only estimated."""
        return self.in_doubt > max(self.tokens // 2, 4 * _TEMPLATE)

    def may_be_either_side_of(self, limit: int) -> bool:
        """Return whether the true size could be on either side of a limit, even for Chinese or for dashes."""
        return self.tokens - self._error(0.67) <= limit < self.tokens + self._error(2)

    def _error(self, share: float) -> int:
        return int(self.in_doubt * share) + _FRAME_ERROR if self.in_doubt else 0


@dataclass(frozen=True, slots=True)
class Line:
    """A least-squares line through the reports, which starts from no overhead and a rate of one."""

    tools: int
    """The digest of the tool list that it holds for."""
    overhead: float = 0.0
    rate: float = 1.0
    sums: tuple[float, ...] = (0.0,) * 5
    """Weighted sums of 1, x, xx, y and xy, where x is a prompt's weight and y its reported tokens."""

    def through(self, history: History, tokens: int, window: int | None) -> "Line":
        """Return the line fitted to one more report."""
        weight, spread = history.weight, _TEMPLATE + history.tools.weight / 2
        trust = (0.02 * weight + _FRAME_ERROR) ** -2
        terms = (1, weight, weight * weight, tokens, weight * tokens)
        sums = [_MEMORY * old + trust * term for old, term in zip(self.sums, terms, strict=True)]
        n, x, xx, y, xy = sums
        n, xx, xy = n + spread**-2, xx + _RATE_SPREAD**-2, xy + _RATE_SPREAD**-2
        overhead = min(max((y * xx - x * xy) / (n * xx - x * x), 0), (window or tokens) / 2)
        rate = min(max((xy - overhead * x) / xx, _RATES[0]), _RATES[1])
        return Line(self.tools, overhead, rate, tuple(sums))


@dataclass(frozen=True, slots=True)
class Anchor:
    """A prompt whose size is known, and all that its conversation's counts have shown."""

    tokens: int
    weight: int
    fingerprint: Fingerprint
    line: Line
    media: MediaCosts

    def unseen_in(self, history: History) -> list[Entry]:
        """Return the entries of this history that the anchor's prompt did not have."""
        known = {self.fingerprint.tools, *self.fingerprint.system, *self.fingerprint.messages}
        return [entry for entry in history.everything if entry.digest not in known]


@dataclass(frozen=True, slots=True)
class Estimator:
    """Estimates the prompts of one conversation. Each history must first be weighed with `media`."""

    line: Line
    anchor: Anchor | None
    media: MediaCosts

    def estimate(self, history: History) -> Count:
        line, anchor, new_media = self.line, self.anchor, len(self.media.unknown_in(history))
        if anchor:
            new = anchor.unseen_in(history)
            added = sum(entry.weight for entry in new)
            distance = added + abs(anchor.weight + added - history.weight)  # all that has come or gone
            if distance < history.weight:
                tokens = max(round(anchor.tokens + line.rate * (history.weight - anchor.weight)), 1)
                unsure = sum(entry.unsure for entry in new)
                return Count(tokens, round(distance * max(line.rate, 1)), unsure, new_media)
        tokens = round(line.overhead + line.rate * history.weight)
        unsure = round(history.unsure_weight * min(line.rate, 1))
        return Count(tokens, max(tokens, history.weight) + _TEMPLATE, unsure, new_media)

    def added_to_anchor(self, history: History) -> int:
        """Return how many entries this history adds to the anchor's prompt, or 0 if it changes more.

        Many templates drop earlier thinking once the user speaks again, so that counts as a change.
        """
        if self.anchor is None:
            return 0
        known, now = self.anchor.fingerprint, history.fingerprint
        if known.fixed != now.fixed or known.messages_shared_with(now) < len(known.messages):
            return 0
        new = history.entries[history.start + len(known.messages) :]
        if not (new and new[0].role is Role.ASSISTANT) or any(entry.media for entry in new):
            return 0
        if history.unsure_weight and any(
            entry.role is Role.USER or entry.kinds >= _WORDS_AFTER_RESULT for entry in new
        ):
            return 0
        return len(new)

    def fixed(self, history: History) -> int:
        """Return the tokens of the system prompt and the tools."""
        return round(self.line.overhead + self.line.rate * history.fixed_weight)

    def after(self, history: History, tokens: int, window: int | None) -> "Estimator":
        """Learn from the upstream's count of this prompt. New media, if any, are blamed for the error."""
        line, media, weight = self.line, self.media, history.weight
        if new := media.unknown_in(history):
            media = media.after(history, (tokens - self.estimate(history).tokens) / line.rate)
            weight += sum(media.of(digest) - history.media_weight(digest) for digest in new)
        else:
            line = line.through(history, tokens, window)
        return Estimator(line, Anchor(tokens, weight, history.fingerprint, line, media), media)

    def assuming(self, media_cost: int) -> "Estimator":
        """Return this estimator with another weight for media that have not been counted."""
        return replace(self, media=replace(self.media, assumed=media_cost))


class Calibration:
    """The lines that conversations start from, one for each tool list."""

    def __init__(self) -> None:
        self._lines: LRUCache[int, Line] = LRUCache(64)

    def estimator(self, history: History, anchor: Anchor | None = None) -> Estimator:
        is_own = anchor and anchor.line.tools == history.tools.digest
        line = anchor.line if anchor and is_own else self._line(history)
        return Estimator(line, anchor, anchor.media if anchor else MediaCosts())

    def learn(self, history: History, tokens: int, window: int | None) -> None:
        most_overhead = _MOST_SHARED_OVERHEAD + history.tools.weight
        if history.media or tokens > most_overhead + _MOST_SHARED_RATE * history.weight:
            return
        line = self._line(history).through(history, tokens, window)
        if line.rate <= _MOST_SHARED_RATE and line.overhead <= most_overhead:
            self._lines[line.tools] = line

    def _line(self, history: History) -> Line:
        return self._lines.get(history.tools.digest) or Line(history.tools.digest)


def is_far_below(reported: int, history: History, estimate: Count) -> bool:
    """Return whether a report is too small for this prompt, as from a server that truncates in silence."""
    return 2 * reported < estimate.tokens and reported < 0.4 * (estimate.tokens - history.unsure_weight)
