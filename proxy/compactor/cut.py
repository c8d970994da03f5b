"""A cut, and the memory that gives each later request of a conversation the same one.

A cut is filed under the mark of the very text that it stands for. So it survives whatever a client does to
the rest of the history, and is never applied to a history that doesn't hold that text.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from cachetools import LRUCache

from proxy.compactor.clip import shortened
from proxy.compactor.note import Page, note_of
from proxy.history.thread import Thread
from proxy.history.view import Change, Edit, NewMessage

_REMEMBERED_CHARACTERS = 8 << 20
_CUT_OVERHEAD = 1024


@dataclass(frozen=True, slots=True)
class Cut:
    start: int = 0
    """The first position that stays."""
    pages: tuple[Page, ...] = ()
    clips: Mapping[int, int] = field(default_factory=dict)
    """The characters to which the bulk at each position is shortened."""
    covers: int = 0
    """How many positions a history must share with this one for the cut to be true of it."""
    made_at: int = 0
    """The length of the thread that needed it."""
    is_lean: bool = False
    """Its note was squeezed by a large step, and is to be written afresh."""
    witness: int | None = None
    """The head of the prompt that a model saw, if a model wrote any of the note."""

    def __bool__(self) -> bool:
        return bool(self.start or self.clips)

    @property
    def note(self) -> str:
        return note_of(self.pages) if self.start else ""

    def edits(self, thread: Thread, end: int | None = None) -> list[Edit]:
        """What the history holds under this cut, up to the index `end`."""
        history, opening = thread.history, thread.opening
        edits: list[Edit] = list(range(opening.stop))
        if self.start and opening:
            # As a part of the user's message, the note adds no role for a template to object to.
            task = thread.opening_words[-1]
            edits[task] = Change(task, suffix=self.note)
        elif self.start:
            edits.append(NewMessage(self.note))
        first = thread.indices[self.start] if self.start else opening.stop
        for index in thread.attachments:
            if index < first:
                edits += (index + 1, index)  # the nod goes first, to keep the roles in turn
        clips = {thread.indices[position]: characters for position, characters in self.clips.items()}
        for index in range(first, len(history.entries) if end is None else end):
            edits.append(shortened(history, index, clips[index]) if index in clips else index)
        return edits


class Cuts:
    def __init__(self) -> None:
        self._cuts: LRUCache[int, Cut] = LRUCache(_REMEMBERED_CHARACTERS, getsizeof=_size)

    def remember(self, scope: Hashable, thread: Thread, cut: Cut) -> None:
        if cut and _size(cut) < _REMEMBERED_CHARACTERS:
            for seed in _seeds(scope, thread):
                self._cuts[seed ^ thread.marks[cut.covers]] = cut

    def recall(self, scope: Hashable, thread: Thread, *, fits_whole: bool) -> Cut:
        """The latest cut that is true of this history.

        One made under the same system prompt and task comes first, so that a side request which borrows the
        history doesn't move the conversation's own cut. A history that fits whole is cut only if it has been
        sent that way before.
        """
        own, any_head = _seeds(scope, thread)
        if fits_whole:
            cut = self._latest(own, thread)
            return cut if len(thread) >= cut.made_at else Cut()
        if cut := self._latest(own, thread):
            return cut
        cut = self._latest(any_head, thread)
        self.remember(scope, thread, cut)
        return cut

    def _latest(self, seed: int, thread: Thread) -> Cut:
        for position in range(len(thread) if self._cuts else 0, 0, -1):
            key = seed ^ thread.marks[position]
            if key in self._cuts:
                cut = self._cuts[key]
                if thread.can_start_at(cut.start) and cut.witness in (None, thread.head_digest):
                    return cut
        return Cut()


def _seeds(scope: Hashable, thread: Thread) -> tuple[int, int]:
    return hash((scope, thread.head_digest)), hash((scope,))


def _size(cut: Cut) -> int:
    return _CUT_OVERHEAD + sum(len(page.text) for page in cut.pages)
