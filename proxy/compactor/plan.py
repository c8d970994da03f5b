"""Choosing a cut.

A compaction costs the prefill of whatever follows the first changed token, and buys the room until the next
one. So a cut keeps few whole steps, and adds one short page to a note that is otherwise cached.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from proxy.compactor.clip import clips_to_save
from proxy.compactor.cut import Cut
from proxy.compactor.instructions import Instructions
from proxy.compactor.note import Page, Writer, note_of
from proxy.history.thread import Thread

_WORDS = 0.4  # the share of a history's space that the user's words may take
_DOUBTFUL = 0.05  # and those that may be output, at each cut
# Shares of the space that those leave.
_RECENT_STEPS = 0.1  # kept whole, beside the newest
_PAGE = 0.08  # the record that one cut adds
_FIRST_PAGE = 0.22  # the record of a note that is written afresh
_RECORDS = 0.47  # all of a note's records

_HORIZON = 10  # a record is mined from this many times the space, within bounds that keep it quick
_STEPS_PER_SPACE = 20
_FULL = 0.94  # aim this near a limit, as weights are not quite tokens


@dataclass(frozen=True, slots=True)
class Room:
    """The weight that may follow the fixed part."""

    comfortable: int
    """Within the trigger."""
    tight: int
    """With all but the least reserve given up."""


def plan(thread: Thread, previous: Cut, room: Room, summary: str | None = None) -> Cut:
    """The next cut of this history. It exceeds the room only if what must be kept does."""
    if not len(thread):
        return previous
    return _Planner(thread, previous, room, summary).cut()


def summary_allowance(room: Room) -> int:
    return int(room.comfortable * _PAGE)


def _thrift(thread: Thread, space: int) -> float:
    """Where few steps fill the space, records and recent steps get less, so that cuts stay turns apart."""
    bounds = [*thread.steps[-_STEPS_PER_SPACE:], len(thread)]
    typical = median(
        sum(entry.weight for entry in thread.entries[start:end]) for start, end in pairwise(bounds)
    )
    return min(max(space / (_STEPS_PER_SPACE * typical), 0.5), 1)


class _Planner:
    def __init__(self, thread: Thread, previous: Cut, room: Room, summary: str | None) -> None:
        history = thread.history
        frame = thread.pinned_weight + history.weigh(note_of(()))
        self.thread, self.previous, self.summary = thread, previous, summary
        self.space, self.tight = max(room.comfortable - frame, 0), room.tight - frame
        self.writer = Writer(thread, horizon=_HORIZON * min(max(self.space, 2000), 20000))
        self.instructions = Instructions(thread)
        self.newest = thread.steps[-1]
        latest = thread.latest_words_weight
        self.most_words = latest + int(_WORDS * max(self.space - latest, 0))
        self.most_doubtful = int(_DOUBTFUL * self.space)
        said = self.instructions.quote(range(self.newest), self.most_words, self.most_doubtful)
        self.words = self._weigh(said)
        free = max(self.space - self.words, 0)
        self.free = free * _thrift(thread, free)

    def cut(self) -> Cut:
        usual = self._usual()
        if self._weight(usual) <= _FULL * self.space:
            return usual
        # The newest step is large. Seeing it whole matters more than the record, but not more than what the
        # user has said. That gives way only to what can't be shortened.
        spare = max(int(_FULL * self.space) - self._kept(self.newest), 0)
        lean = self._lean(max(spare, self.words), self.most_words)
        if self._weight(lean) <= self.tight:
            return lean
        clipped, fits = self._clipped(usual, int(_FULL * max(self.space, self.tight // 2)))
        return clipped if fits else self._clipped(self._lean(spare, spare), int(_FULL * self.tight))[0]

    def _lean(self, most: int, words: int) -> Cut:
        return replace(self._fresh(self.newest, most, min(words, self.most_words)), is_lean=True)

    def _usual(self) -> Cut:
        start = self._start_of_recent_steps()
        continued = self._continued(start)
        return self._fresh(start, self.space, self.most_words) if continued is None else continued

    def _continued(self, start: int) -> Cut | None:
        """The previous cut with one more page, if its note may still grow."""
        pages, span = self.previous.pages, range(self.previous.start, start)
        if not pages or self.previous.is_lean:
            return None
        said = self.instructions.quote(span, self.space, self.most_doubtful)
        words = self._weigh(said) + sum(page.words_weight for page in pages)
        record = self._share(_PAGE) + self._summary_weight
        records = record + sum(page.weight - page.words_weight for page in pages)
        if records > self._share(_RECORDS) or words > self.most_words:
            return None
        if span:
            pages += (self.writer.page(span, pages, said, record, self.summary),)
        return self._made(start, pages)

    def _fresh(self, start: int, most: int, words: int) -> Cut:
        """A cut whose note is written anew from the whole history, within `most` weight."""
        span = range(start)
        said = self.instructions.quote(span, words, self.most_doubtful)
        record = min(self._share(_FIRST_PAGE) + self._summary_weight, most - self._weigh(said))
        summary = self.summary if self._summary_weight <= record else None
        return self._made(start, (self.writer.page(span, (), said, record, summary),) if start else ())

    def _clipped(self, cut: Cut, limit: int) -> tuple[Cut, bool]:
        excess = self._weight(cut) - limit
        clips, saved = clips_to_save(self.thread, cut.start, excess)
        covers = max([cut.covers, *(position + 1 for position in clips)])
        return replace(cut, clips=clips, covers=covers), saved >= excess

    def _made(self, start: int, pages: tuple[Page, ...]) -> Cut:
        cut = Cut(start, pages, covers=max(start, self.previous.covers), made_at=len(self.thread))
        if self.summary:  # its writer saw more than the steps that go
            return replace(cut, covers=max(cut.covers, self.newest), witness=self.thread.head_digest)
        return replace(cut, witness=self.previous.witness)

    def _start_of_recent_steps(self) -> int:
        allowance, start = self._share(_RECENT_STEPS), self.newest
        for earlier in reversed(self.thread.steps[:-1]):
            allowance -= sum(entry.weight for entry in self.thread.entries[earlier:start])
            if allowance < 0 or earlier < self.previous.start:
                break
            start = earlier
        return start

    @property
    def _summary_weight(self) -> int:
        return self.thread.history.weigh(self.summary or "")

    def _share(self, share: float) -> int:
        return int(share * self.free)

    def _weigh(self, lines: list[str]) -> int:
        return self.thread.history.weigh("\n".join(lines))

    def _kept(self, start: int) -> int:
        return sum(entry.weight for entry in self.thread.entries[start:])

    def _weight(self, cut: Cut) -> int:
        return sum(page.weight for page in cut.pages) + self._kept(cut.start)
