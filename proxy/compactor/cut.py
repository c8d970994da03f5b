"""A cut as data: the steps that stay, why, and what is left out of them.

A cut names places in a history, and holds no text but its markers. It is therefore small, and it still
applies after the client has slightly edited the history.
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
    """What a cut does to one entry."""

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
    """A step that stays, whole or in part. It holds the positions from `start` up to `stop`."""

    start: int
    stop: int
    reason: Reason
    weight: int
    gaps: Mapping[Place, tuple[Gap, ...]] = field(default_factory=dict)
    gone: frozenset[int] = frozenset()
    """The positions of the entries that go, which are calls and their results."""
    gone_parts: frozenset[Place] = frozenset()
    """The calls and results that go from an entry that stays."""
    record: str = ""
    """The marker for what is gone between this step and the next that stays."""
    quoted: tuple[int, ...] = ()
    """The positions of the results whose outcomes the record states."""

    def shown(self, piece: Piece) -> str:
        """Return what stays of one of the step's pieces, with a line break in the place of each gap."""
        if piece.position in self.gone or piece.place in self.gone_parts:
            return ""
        gaps = self.gaps.get(piece.place, ())
        edges = [0, *(max(edge - piece.start, 0) for gap in gaps for edge in gap[:2]), len(piece.text)]
        kept = (piece.text[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True))
        return "\n".join(filter(None, kept))


@dataclass(frozen=True, slots=True)
class Excerpt:
    """A passage of cut text that is quoted before the user's question."""

    place: Place
    span: Span


@dataclass(frozen=True, slots=True)
class ToolLevels:
    levels: tuple[int, ...] = ()
    """How far each tool's descriptions are shortened."""
    tools_digest: int = 0
    basis: int = 0
    """A hash of the fixed part and of which tools had been used. The levels hold while it is the same."""


class Fetch(NamedTuple):
    """A step by which the model has shown that it needs a file whose text was cut."""

    path: str
    position: int
    earlier: int | None = None
    """The position of the read that the model has repeated, or None if it is about to replace the file."""


@dataclass(frozen=True, slots=True)
class Cut:
    steps: tuple[KeptStep, ...] = ()
    """The steps that stay. Whatever follows the last of them stays whole."""
    excerpts: tuple[tuple[int, tuple[Excerpt, ...]], ...] = ()
    """Each run of excerpts, with the position of the words that asked for it."""
    summary: str = ""
    summary_end: int = 0
    """The position up to which the summary covers the history."""
    tools: ToolLevels = ToolLevels()
    fetches: tuple[Fetch, ...] = ()
    hidden: Sequence[int] = field(default_factory=lambda: array("I"))
    """A hash for each read or call whose result is hidden, so that a repeat is noticed without planning."""
    lends: bool = False
    """Whether the prompt may use the reserve while this cut lasts, for the files in use."""
    unfit: int = 0
    """How many files the model keeps reading, if they can't fit together."""
    restores: bool = field(default=False, compare=False)
    """Whether the cut shows the model something that it needs and that the previous cut hid."""

    def __bool__(self) -> bool:
        return bool(self.steps)

    @property
    def made_at(self) -> int:
        """The length of the timeline for which the cut was made."""
        return self.steps[-1].stop if self.steps else 0

    @property
    def covers(self) -> int:
        """How many positions a history must have for the cut to apply to it."""
        return max([self.made_at, *(position + 1 for position, _ in self.excerpts)])

    @property
    def gone(self) -> int:
        """How many entries are left out."""
        return self.made_at - sum(step.stop - step.start - len(step.gone) for step in self.steps)

    @property
    def shortened(self) -> set[int]:
        """The positions of the entries that stay only in part."""
        return {position for step in self.steps for position, _ in (*step.gaps, *step.gone_parts)}

    @property
    def changes(self) -> list[str]:
        """The cut's changes, as the response header names them."""
        excerpts = sum(len(run) for _, run in self.excerpts)
        counts = {"cut": self.gone, "shorten": len(self.shortened), "excerpt": excerpts}
        counts |= {"tools": sum(map(bool, self.tools.levels)), "unfit": self.unfit}
        return [f"{name}:{count}" for name, count in counts.items() if count]

    def fates(self) -> list[tuple[Fate, Reason | None]]:
        """Return the fate of each position up to `made_at`, with the reason if the entry stays."""
        fates: list[tuple[Fate, Reason | None]] = [(Fate.GONE, None)] * self.made_at
        shortened = self.shortened
        for step in self.steps:
            for position in range(step.start, step.stop):
                if position not in step.gone:
                    fates[position] = (Fate.SHORTENED if position in shortened else Fate.WHOLE, step.reason)
        return fates

    def edits(self, timeline: Timeline, end: int | None = None) -> list[Edit]:
        """Return the edits that apply this cut to the history, up to the index `end`."""
        return edits_of(self, timeline, end)

    def shown(self, piece: Piece) -> str:
        """Return what the model sees of a piece under this cut."""
        if piece.position >= self.made_at:
            return piece.text
        step = self.steps[bisect_right(self.steps, piece.position, key=lambda step: step.stop)]
        return step.shown(piece) if step.start <= piece.position else ""

    def hides(self, piece: Piece) -> bool:
        return self.shown(piece) != piece.text
