"""The memory that gives each later request of a conversation the same cut.

A cut is filed under the very text that it was made for, and also under that text's outline: what the
assistant said, and the roles of the rest. Clients retouch other messages, with a clock or a reminder, and
the outline finds the cut all the same.
"""

import pickle
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import cast

from cachetools import LRUCache

from proxy.compactor.cut import Cut, Fate
from proxy.history.thread import Thread
from proxy.history.view import Part, Role

_REMEMBERED_BYTES = 32 << 20
_BYTES_PER_KEY = 600
_OUTLINES = 32768
_PRIME = 2**31 - 1
_SLIGHT = 32  # weight
_RETOUCHED = 2  # messages that a cut shortens or drops, and that may differ from those it was made for


class Cuts:
    def __init__(self) -> None:
        # Pickled, a cut takes a tenth of the memory, and its size is known. Only `remember` writes here.
        self._cuts: LRUCache[int, bytes] = LRUCache(
            _REMEMBERED_BYTES, lambda kept: len(kept) + _BYTES_PER_KEY
        )
        self._outlines: LRUCache[int, int] = LRUCache(_OUTLINES)
        self._refused: LRUCache[int, int] = LRUCache(1024)

    def remember(self, scope: Hashable, thread: Thread, cut: Cut) -> None:
        own, outline = hash((scope, thread.fixed_digest)), _outlines(thread)[cut.covers]
        key, entries = own ^ thread.marks[cut.covers], thread.entries[: cut.covers]
        kept = pickle.dumps((cut, [entry.digest % _PRIME for entry in entries], [e.weight for e in entries]))
        if cut and len(kept) < _REMEMBERED_BYTES // 2:
            self._cuts[key] = kept
            self._outlines[own ^ outline] = self._outlines[hash((scope,)) ^ outline] = key

    def recall(self, scope: Hashable, thread: Thread, *, fits_whole: bool) -> Cut:
        """The latest cut that is true of this history.

        One made under the same system prompt comes first, so that a side request which borrows the history
        doesn't move the conversation's own cut. A history that fits whole is cut only if it was sent so.
        """
        if not self._cuts:
            return Cut()
        own, outlines = hash((scope, thread.fixed_digest)), _outlines(thread)
        for seed in [own] if fits_whole else [own, hash((scope,))]:
            for position in range(len(thread), 0, -1):
                if (key := own ^ thread.marks[position]) in self._cuts:
                    return cast(Cut, pickle.loads(self._cuts[key])[0])
                if (outline := seed ^ outlines[position]) in self._outlines and (
                    cut := self._retouched(thread, self._outlines[outline], fits_whole)
                ):
                    if seed != own:
                        self.remember(scope, thread, cut)
                    return cut
        return Cut()

    def _retouched(self, thread: Thread, key: int, fits_whole: bool) -> Cut | None:
        """The cut of a history with this outline, if the two differ too little to matter to it."""
        if key not in self._cuts:
            return None
        cut, digests, weights = pickle.loads(self._cuts[key])
        if cut.tools.levels and cut.tools.tools_digest != thread.history.tools.digest:
            return None
        fates, hidden = cut.fates(), 0
        for position, (entry, digest, weight) in enumerate(
            zip(thread.entries, digests, weights, strict=False)
        ):
            if entry.digest % _PRIME != digest:
                is_whole = position >= len(fates) or fates[position][0] is Fate.WHOLE
                is_slight = abs(entry.weight - weight) <= _SLIGHT
                hidden += not is_whole
                if (
                    position >= thread.settled
                    or hidden > _RETOUCHED
                    or not (is_slight or (is_whole and not fits_whole))
                ):
                    return None
        return cast(Cut, replace(cut, summary=""))  # its writer may have read another user's text

    def refuse(self, parts: Sequence[Part]) -> None:
        """Note a message that was too long, since some agents add the user's next words to it."""
        if parts:
            self._refused[_longest(parts)] = len(parts)

    def was_refused(self, parts: Sequence[Part]) -> bool:
        """Whether this message is one that was refused, with more words after it."""
        return bool(parts) and self._refused.get(_longest(parts), len(parts)) < len(parts)


def _longest(parts: Sequence[Part]) -> int:
    return hash(max((part.text for part in parts), key=len).strip())


def _outlines(thread: Thread) -> list[int]:
    mark, assistant = 0, Role.ASSISTANT
    return [mark] + [
        mark := hash((mark, entry.digest if entry.role is assistant else id(entry.role)))
        for entry in thread.entries
    ]
