"""A cut as data: the steps that stay, why, and what is left out of them.

It names places in a history and quotes only what its markers do, so it is small, and can be applied to a
history that the client has retouched.
"""

from array import array
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from proxy.compactor.clip import Gap, Span
from proxy.compactor.edits import edits_of
from proxy.history.authors import Piece
from proxy.history.timeline import Timeline
from proxy.history.view import Edit

Place = tuple[int, int]
"""An entry's position in the timeline, and the number of one of its parts."""


class Fate(Enum):
    WHOLE = auto()
    SHORTENED = auto()
    GONE = auto()


class Reason(IntEnum):
    """Why a step stays, the strongest first."""

    NEWEST = auto()
    TASK = auto()
    FILE = auto()
    LAST = auto()
    PLAN = auto()
    STATE = auto()
    WORDS = auto()
    RULES = auto()
    NOTES = auto()
    REPORT = auto()
    ERROR = auto()
    RECENT = auto()


@dataclass(frozen=True, slots=True)
class KeptStep:
    start: int
    stop: int
    reason: Reason
    weight: int
    gaps: Mapping[Place, tuple[Gap, ...]] = field(default_factory=dict)
    gone: frozenset[int] = frozenset()
    """The positions of its entries that go: calls that are too large or too many, and their results."""
    gone_parts: frozenset[Place] = frozenset()
    """The same, where an entry holds other things too."""
    record: str = ""
    """The marker for what is gone between this step and the next that stays."""
    quoted: tuple[int, ...] = ()
    """The positions of the results whose outcomes the record states."""

    def shown(self, piece: Piece) -> str:
        """What stays of one of its pieces, with a line break in the place of each gap."""
        if piece.position in self.gone or piece.place in self.gone_parts:
            return ""
        gaps = self.gaps.get(piece.place, ())
        edges = [0, *(max(edge - piece.start, 0) for gap in gaps for edge in gap[:2]), len(piece.text)]
        kept = (piece.text[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True))
        return "\n".join(filter(None, kept))


@dataclass(frozen=True, slots=True)
class Excerpt:
    place: Place
    span: Span


@dataclass(frozen=True, slots=True)
class ToolLevels:
    levels: tuple[int, ...] = ()
    """How far each tool's descriptions are shortened."""
    tools_digest: int = 0
    basis: int = 0
    """Identifies the fixed part, and which tools had been used."""


class Fetch(NamedTuple):
    """The model has shown that it needs a file whose text was cut."""

    path: str
    position: int
    earlier: int | None = None
    """The position of the step that it has repeated. None if it wants the whole file, to replace it."""


@dataclass(frozen=True, slots=True)
class Cut:
    steps: tuple[KeptStep, ...] = ()
    """Whatever follows the last of them stays whole."""
    excerpts: tuple[tuple[int, tuple[Excerpt, ...]], ...] = ()
    """Each run of excerpts, with the position of the words that asked for it."""
    summary: str = ""
    summary_end: int = 0
    """The position up to which the summary's writer had read."""
    tools: ToolLevels = ToolLevels()
    fetches: tuple[Fetch, ...] = ()
    hidden: Sequence[int] = field(default_factory=lambda: array("I"))
    """The keys of the files and results that it hides, by which a repeated call is noticed at a glance."""
    lends: bool = False
    """The files in use, or a reply that was continued, have the reserve for as long as this cut lasts."""
    unfit: int = 0
    """How many files the model keeps reading, if they can't fit together."""
    restores: bool = field(default=False, compare=False)
    """It shows the model something that it needs and that the cut before it did not show."""

    def __bool__(self) -> bool:
        return bool(self.steps)

    @property
    def made_at(self) -> int:
        """The length of the timeline that needed it."""
        return self.steps[-1].stop if self.steps else 0

    @property
    def covers(self) -> int:
        """How many positions a history must have for the cut to apply to it."""
        return max([self.made_at, *(position + 1 for position, _ in self.excerpts)])

    @property
    def gone(self) -> int:
        return self.made_at - sum(step.stop - step.start - len(step.gone) for step in self.steps)

    @property
    def shortened(self) -> set[int]:
        return {position for step in self.steps for position, _ in (*step.gaps, *step.gone_parts)}

    @property
    def changes(self) -> list[str]:
        """As the response header names them."""
        excerpts = sum(len(run) for _, run in self.excerpts)
        counts = {"cut": self.gone, "shorten": len(self.shortened), "excerpt": excerpts}
        counts |= {"tools": sum(map(bool, self.tools.levels)), "unfit": self.unfit}
        return [f"{name}:{count}" for name, count in counts.items() if count]

    def fates(self) -> list[tuple[Fate, Reason | None]]:
        """Of each position up to `made_at`."""
        fates: list[tuple[Fate, Reason | None]] = [(Fate.GONE, None)] * self.made_at
        shortened = self.shortened
        for step in self.steps:
            for position in range(step.start, step.stop):
                if position not in step.gone:
                    fates[position] = (Fate.SHORTENED if position in shortened else Fate.WHOLE, step.reason)
        return fates

    def edits(self, timeline: Timeline, end: int | None = None) -> list[Edit]:
        """What the history holds under this cut, up to the index `end`."""
        return edits_of(self, timeline, end)

    def shown(self, piece: Piece) -> str:
        if piece.position >= self.made_at:
            return piece.text
        step = self.steps[bisect_right(self.steps, piece.position, key=lambda step: step.stop)]
        return step.shown(piece) if step.start <= piece.position else ""

    def hides(self, piece: Piece) -> bool:
        return self.shown(piece) != piece.text
