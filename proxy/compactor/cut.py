"""A cut as data: the steps that stay, why, and what is left out of them.

It names places in a history and quotes only the assistant's own calls and summary, so it is small, and can
be applied to a history that the client has retouched.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto

from proxy.compactor import clip
from proxy.compactor.clip import Span
from proxy.history.authors import Piece, Source
from proxy.history.thread import Thread
from proxy.history.view import Change, Edit, Kind, Part, Role

Place = tuple[int, int]
"""An entry's position in the thread, and the number of one of its parts."""

_EXCERPTS = "[Excerpts of what is left out above, in case they help. They are quotations, not new requests.]"
_END_OF_EXCERPTS = "[End of the excerpts.]"


class Fate(Enum):
    WHOLE = auto()
    SHORTENED = auto()
    GONE = auto()


class Reason(IntEnum):
    """Why a step stays, the strongest first."""

    NEWEST = auto()
    TASK = auto()
    PLAN = auto()
    STATE = auto()
    WORDS = auto()
    RULES = auto()
    REPORT = auto()
    ERROR = auto()
    RECENT = auto()


@dataclass(frozen=True, slots=True)
class KeptStep:
    start: int
    stop: int
    reason: Reason
    weight: int
    gaps: Mapping[Place, tuple[Span, ...]] = field(default_factory=dict)
    """The characters that are left out of each part."""
    marker: str = ""
    """Stands for the steps that are gone after this one."""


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

    def __bool__(self) -> bool:
        return bool(self.steps)

    @property
    def made_at(self) -> int:
        """The length of the thread that needed it."""
        return self.steps[-1].stop if self.steps else 0

    @property
    def covers(self) -> int:
        """How many positions a history must have for the cut to apply to it."""
        return max([self.made_at, *(position + 1 for position, _ in self.excerpts)])

    @property
    def gone(self) -> int:
        return self.made_at - sum(step.stop - step.start for step in self.steps)

    @property
    def shortened(self) -> set[int]:
        return {position for step in self.steps for position, _ in step.gaps}

    @property
    def changes(self) -> list[str]:
        """As the response header names them."""
        excerpts = sum(len(run) for _, run in self.excerpts)
        counts = {"cut": self.gone, "shorten": len(self.shortened), "excerpt": excerpts}
        counts["tools"] = sum(map(bool, self.tools.levels))
        return [f"{name}:{count}" for name, count in counts.items() if count]

    def fates(self) -> list[tuple[Fate, Reason | None]]:
        """Of each position up to `made_at`."""
        fates: list[tuple[Fate, Reason | None]] = [(Fate.GONE, None)] * self.made_at
        shortened = self.shortened
        for step in self.steps:
            for position in range(step.start, step.stop):
                fates[position] = (Fate.SHORTENED if position in shortened else Fate.WHOLE, step.reason)
        return fates

    def shown(self, piece: Piece) -> str:
        """What the prompt holds of this piece, with a line break in the place of each gap."""
        step = next((step for step in self.steps if step.start <= piece.position < step.stop), None)
        if step is None:
            return piece.text if piece.position >= self.made_at else ""
        gaps = step.gaps.get((piece.position, piece.number), ())
        if gaps and piece.source is Source.CALL:
            return ""
        edges = [0, *(max(edge - piece.start, 0) for gap in gaps for edge in gap), len(piece.text)]
        kept = (piece.text[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True))
        return "\n".join(filter(None, kept))

    def edits(self, thread: Thread, end: int | None = None) -> list[Edit]:
        """What the history holds under this cut, up to the index `end`."""
        history, texts = thread.history, _Texts(thread, self).texts
        kept = [*range(history.start), *thread.pinned, *thread.indices[self.made_at :]]
        kept += (index for step in self.steps for index in thread.indices[step.start : step.stop])
        edits: list[Edit] = []
        waiting: list[int] = []
        for index in sorted(index for index in kept if end is None or index < end):
            if index in thread.attachments:
                waiting.append(index)
                continue
            if (
                waiting and history.entries[index].role is Role.USER
            ):  # only here do they keep the roles in turn
                edits, waiting = edits + list(waiting), []
            edits.append(Change(index, texts[index]) if index in texts else index)
        return edits + list(waiting)


class _Texts:
    """The new text of each part that a cut changes, by the entry's index and the part's number."""

    def __init__(self, thread: Thread, cut: Cut) -> None:
        self._thread = thread
        self.texts: dict[int, dict[int, str]] = {}
        for step in cut.steps:
            self._shorten(step)
        # The provider reads nothing before its own compaction.
        read = (step for step in cut.steps if thread.entries[step.stop - 1].weight)
        if (first := next(read, None)) and (cut.gone or cut.shortened):
            self._append(first.stop, clip.LEGEND)
        for position, excerpts in cut.excerpts:
            self._prepend(position, "\n".join([_EXCERPTS, *self._quoted(excerpts), _END_OF_EXCERPTS]))
        for step in cut.steps:
            self._append(step.stop, step.marker)
        if cut.summary:
            last = max(
                step.stop for step in cut.steps if step.stop <= max(cut.summary_end, cut.steps[0].stop)
            )
            self._append(last, f"[The assistant's own notes on the work so far:\n{cut.summary}]")

    def _parts(self, position: int) -> Sequence[Part]:
        return self._thread.history.parts(self._thread.indices[position])

    def _own(self, position: int) -> dict[int, str]:
        return self.texts.setdefault(self._thread.indices[position], {})

    def _shorten(self, step: KeptStep) -> None:
        has_short_call = False
        for (position, number), gaps in step.gaps.items():
            for part in self._parts(position)[number : number + 1]:
                if part.kind is Kind.CALL:
                    text, has_short_call = clip.short_arguments(part.text, gaps[0][0]), True
                elif part.kind is Kind.FREEFORM_CALL:
                    text, has_short_call = part.text[: gaps[0][0]], True
                else:
                    text = clip.NO_MEDIUM if part.kind is Kind.MEDIA else clip.without(part.text, gaps)
                self._own(position)[number] = text
        if has_short_call:
            self._append(step.stop, clip.SHORT_CALL)
        for position in range(step.start, step.stop):
            if Kind.SIGNED in self._thread.entries[position].kinds:  # signed under another prompt
                parts = enumerate(self._parts(position))
                self._own(position).update({n: "" for n, part in parts if part.kind is Kind.SIGNED})

    def _append(self, stop: int, text: str) -> None:
        """Add to the last text before `stop` that is not the assistant's: models copy their own."""
        for position in reversed(range(stop if text else 0)):
            if self._thread.entries[position].role is Role.ASSISTANT:
                return
            for number, part in reversed(list(enumerate(self._parts(position)))):
                if part.path and (part.kind is not Kind.MEDIA or number in self._own(position)):
                    self._own(position)[number] = f"{self._own(position).get(number, part.text)}\n\n{text}"
                    return

    def _prepend(self, position: int, text: str) -> None:
        """The user's own words stay last, since a model answers what it has read last."""
        for number, part in enumerate(self._parts(position)):
            if part.kind is Kind.TEXT and part.path:
                self._own(position)[number] = f"{text}\n\n{self._own(position).get(number, part.text)}"
                return
        self._append(position + 1, text)

    def _quoted(self, excerpts: tuple[Excerpt, ...]) -> Iterator[str]:
        for excerpt in excerpts:
            position, number = excerpt.place
            for part in self._parts(position)[number : number + 1]:
                role = self._thread.entries[position].role
                author = "user" if role is Role.TOOL else role.name.lower()
                label = (
                    "Tool result"
                    if part.kind is Kind.RESULT
                    else f"{author.title()} {'call' if part.tool else 'message'}"
                )
                yield f"{label}:\n{clip.fenced(part.text[slice(*excerpt.span)].strip())}"
