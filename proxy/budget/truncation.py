"""Noticing a server that drops a part of the prompt and answers as if it had not, as Ollama does.

The sign of such a server is a count that stops growing while the prompt grows. Other servers give low counts
for harmless reasons, and none of these is taken for a window:

- A template drops old reasoning. The count falls once, and then grows with the prompt again.
- The count leaves out what was cached. It is then about the size of what was added.
- The count is a placeholder, which is smaller than any window.
"""

from dataclasses import dataclass, replace

from proxy.history.view import History

_LEAST_WINDOW = 1500  # the smallest in use is 2,048, and a server that drops whole messages stays below that
_LEAST_STEP = 64  # less growth than this can be lost in the estimate's error
_LEAST_SHORTFALL = 256  # weight that must have gone uncounted
_NEAR_THE_PEAK = 0.5  # a truncated prompt still counts at least this share of the peak


@dataclass(frozen=True, slots=True)
class Plateau:
    """The counts of one conversation, beside the weights of its prompts."""

    peak: int = 0
    """The highest count since the counts last grew with their prompts."""
    peak_weight: int = 0
    """The weight of the last prompt whose count grew with it."""
    count: int = 0
    weight: int = 0
    """The weight of the latest prompt, which the server counted as `count`."""
    unsure: int = 0
    """The weight that is left out of `weight`, since the server may not count it."""
    stalls: int = 0
    """How many counts since the peak did not grow with their prompt."""
    is_short: bool = False
    """Whether the latest count failed to grow with its prompt, and so is not that prompt's size."""
    window: int | None = None
    """The size at which the counts have stopped, once that is sure."""

    def after(self, count: int, history: History) -> "Plateau":
        """Return the state after the server has reported this count for this history."""
        unsure = history.unsure_weight
        weight = history.weight - unsure
        # Counts stop up to a message short of the real window, so a somewhat larger one only moves it.
        window = max(self.window, count) if self.window and _NEAR_THE_PEAK * count <= self.window else None
        added, since_peak = weight - self.weight, weight - self.peak_weight
        was_cut = added < 0 or history.weight < self.weight + self.unsure
        if was_cut or count - self.peak > since_peak / 20:
            return Plateau(count, weight, count, weight, unsure, window=window)
        if added < _LEAST_STEP:
            return replace(self, is_short=self.is_short or (added > 0 and count <= self.count))
        peak = max(self.peak, count)
        is_short = count - self.count < added / 2
        is_uncached_part = count != self.count and abs(count - added) < added / 5
        is_stall = is_short and count >= _NEAR_THE_PEAK * peak and not is_uncached_part
        stalls = self.stalls + is_stall
        is_sure = stalls >= 2 or count == self.count
        shortfall = since_peak - unsure
        if is_stall and is_sure and peak >= _LEAST_WINDOW and shortfall >= max(_LEAST_SHORTFALL, peak / 10):
            window = min(window or peak, peak)
        return Plateau(peak, self.peak_weight, count, weight, unsure, stalls, is_stall, window)
