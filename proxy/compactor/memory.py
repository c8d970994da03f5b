"""The memory that gives each later request of a conversation the same cut.

A cut is filed under the very text that it was made for, and also under that text's outline: what the
assistant said, and the roles of the rest. Clients edit the other messages slightly, with a clock or a
reminder, and the outline finds the cut all the same.
"""

import pickle
from array import array
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import cast

from cachetools import LRUCache

from proxy.compactor.cut import Cut, Fate
from proxy.history.timeline import Timeline
from proxy.history.view import Entry, Part, Role

_REMEMBERED_BYTES = 32 << 20
_BYTES_PER_KEY = 600
_OUTLINES = 32768
_PRIME = 2**31 - 1
_SLIGHT_EDIT = 32  # weight
_MOST_EDITED = 2  # messages that a cut shortens or drops, and that may differ from those it was made for


class Cuts:
    def __init__(self) -> None:
        # Pickled, a cut takes a tenth of the memory, and its size is known. Only `remember` writes here.
        self._cuts: LRUCache[int, bytes] = LRUCache(
            _REMEMBERED_BYTES, lambda kept: len(kept) + _BYTES_PER_KEY
        )
        self._outlines: LRUCache[int, int] = LRUCache(_OUTLINES)
        self._refused: LRUCache[int, int] = LRUCache(1024)

    def remember(self, scope: Hashable, timeline: Timeline, cut: Cut) -> None:
        own, entries = hash((scope, timeline.fixed_digest)), timeline.entries[: cut.covers]
        key, outline = own ^ timeline.prefix_digests[cut.covers], _outlines(entries, 0)[-1]
        sizes = array("I", [number for entry in entries for number in (entry.digest % _PRIME, entry.weight)])
        kept = pickle.dumps((cut, outline, sizes))
        if cut and len(kept) < _REMEMBERED_BYTES // 2:
            self._cuts[key] = kept
            self._outlines[own ^ outline] = self._outlines[hash((scope,)) ^ outline] = key

    def recall(self, scope: Hashable, timeline: Timeline, *, fits_whole: bool) -> Cut:
        """The latest cut that applies to this history.

        One made under the same system prompt comes first, so that a side request which borrows the history
        doesn't move the conversation's own cut. A history that fits whole is cut only if it was sent so.
        """
        if not self._cuts:
            return Cut()
        own = hash((scope, timeline.fixed_digest))
        key = next(
            (own ^ mark for mark in reversed(timeline.prefix_digests) if own ^ mark in self._cuts), None
        )
        exact, outline, _ = (Cut(), 0, None) if key is None else pickle.loads(self._cuts[key])
        later = _outlines(timeline.entries[exact.covers :], outline)[:0:-1]
        for seed in [own] if exact or fits_whole else [own, hash((scope,))]:
            keys = (self._outlines[seed ^ mark] for mark in later if seed ^ mark in self._outlines)
            if cut := next(
                filter(None, (self._if_close_enough(timeline, key, fits_whole) for key in keys)), None
            ):
                if seed != own:
                    self.remember(scope, timeline, cut)
                return cut
        return cast(Cut, exact)

    def _if_close_enough(self, timeline: Timeline, key: int, fits_whole: bool) -> Cut | None:
        """The cut of a history with this outline, if the two differ too little to matter to it."""
        if key not in self._cuts:
            return None
        cut, _, sizes = pickle.loads(self._cuts[key])
        if cut.tools.levels and cut.tools.tools_digest != timeline.history.tools.digest:
            return None
        fates, hidden, quoted = cut.fates(), 0, {at for step in cut.steps for at in step.quoted}
        for at, entry in enumerate(timeline.entries[: cut.covers]):
            if entry.digest % _PRIME != sizes[2 * at]:
                is_whole = at >= len(fates) or fates[at][0] is Fate.WHOLE
                is_harmless = abs(entry.weight - sizes[2 * at + 1]) <= _SLIGHT_EDIT or (
                    is_whole and not fits_whole
                )
                hidden += not is_whole
                if at >= timeline.last_reply_end or hidden > _MOST_EDITED or at in quoted or not is_harmless:
                    return None
        return cast(Cut, replace(cut, summary=""))  # the summary may be of another user's messages

    def refuse(self, parts: Sequence[Part]) -> None:
        """Note a message that was too long, since some agents add the user's next words to it."""
        if parts:
            self._refused[_longest(parts)] = len(parts)

    def was_refused(self, parts: Sequence[Part]) -> bool:
        """Whether this message is one that was refused, with more words after it."""
        return bool(parts) and self._refused.get(_longest(parts), len(parts)) < len(parts)


def _longest(parts: Sequence[Part]) -> int:
    return hash(max((part.text for part in parts), key=len).strip())


def _outlines(entries: list[Entry], mark: int) -> list[int]:
    """The outline before and after each of these entries, given the one before the first."""
    said = (entry.digest if entry.role is Role.ASSISTANT else entry.role for entry in entries)
    return list(accumulate(said, lambda before, one: hash((before, one)), initial=mark))
