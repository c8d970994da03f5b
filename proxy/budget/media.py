"""What the images and files of one conversation cost.

A request does not show the cost: an image is 85 tokens to one model and 4,000 to another, and a PDF can be
30,000. A new one is taken to be cheap, and the upstream's next count shows what it cost.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from statistics import median_low

from proxy.history.view import UNCOUNTED_MEDIUM, History

LARGE_IMAGE = 1600  # tokens, as Anthropic counts one at full size
_REMEMBERED = 256


@dataclass(frozen=True, slots=True)
class MediaCosts:
    known: Mapping[int, int] = field(default_factory=dict)
    """The weights that counts have shown, by the digest of the image or file."""
    assumed: int = UNCOUNTED_MEDIUM
    """The weight of any other. It stays in an image's range, so a costly file forces no cut for an image."""

    def of(self, digest: int) -> int:
        return self.known.get(digest, self.assumed)

    def unknown_in(self, history: History) -> list[int]:
        return [digest for digest in history.media if digest not in self.known]

    def after(self, history: History, surplus: float) -> "MediaCosts":
        """Share among the history's new media the weight by which its estimate fell short."""
        if not (new := self.unknown_in(history)):
            return self
        each = max(round(history.media_weight(new[0]) + surplus / len(new)), 1)
        known = {**self.known, **dict.fromkeys(new, each)}
        known = dict(islice(known.items(), max(len(known) - max(_REMEMBERED, len(new)), 0), None))
        return MediaCosts(known, min(max(median_low(known.values()), UNCOUNTED_MEDIUM), LARGE_IMAGE))
