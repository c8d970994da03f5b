"""The memory that gives each later request of a conversation the same cut.

A cut is filed twice: under the exact text that it was made for, and under what the assistant had said in that
text. Clients edit the other messages slightly, with a clock or a reminder, and the second key finds the cut
all the same.
"""

import pickle
from array import array
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from cachetools import LRUCache

from proxy.compactor.cut import Cut, Fate
from proxy.history.timeline import Timeline
from proxy.history.view import Entry, Part

_REMEMBERED_BYTES = 32 << 20
_BYTES_PER_KEY = 600
_KEYS_BY_TURNS = 32768
_UNPACKED_CUTS = 32
_PRIME = 2**31 - 1
_SLIGHT_EDIT = 32  # the weight by which an edited message may differ
_MOST_EDITED = 2  # messages that a cut shortens or drops, and that may differ from those it was made for


class _Remembered(NamedTuple):
    cut: Cut
    digests: Sequence[int]
    """The low bits of the digest of each entry that the cut covers."""
    weights: Sequence[int]
    roles: bytes
    system: tuple[int, ...]
    """The digests of the system prompt under which the cut was made."""


class Cuts:
    """The cuts that have been made, the least recently used of which are forgotten first."""

    def __init__(self) -> None:
        # Pickled, a cut takes a tenth of the memory, and its size is known. Only `remember` writes here.
        self._cuts: LRUCache[int, bytes] = LRUCache(
            _REMEMBERED_BYTES, lambda kept: len(kept) + _BYTES_PER_KEY
        )
        self._unpickle: Callable[[bytes], _Remembered] = lru_cache(_UNPACKED_CUTS)(pickle.loads)
        self._keys_by_turns: LRUCache[int, int] = LRUCache(_KEYS_BY_TURNS)
        self._refused: LRUCache[int, int] = LRUCache(1024)

    def remember(self, scope: Hashable, timeline: Timeline, cut: Cut) -> None:
        fingerprint, entries = timeline.history.fingerprint, timeline.entries[: cut.covers]
        digests = array("I", [entry.digest % _PRIME for entry in entries])
        weights = array("I", [entry.weight for entry in entries])
        kept = pickle.dumps(_Remembered(cut, digests, weights, _roles_of(entries), fingerprint.system))
        if cut and len(kept) < _REMEMBERED_BYTES // 2:
            own, turns = hash((scope, fingerprint.fixed)), fingerprint.turn_marks[-1]
            key = own ^ timeline.prefix_marks[cut.covers]
            self._cuts[key] = kept
            self._keys_by_turns[own ^ turns] = self._keys_by_turns[hash((scope,)) ^ turns] = key

    def recall(self, scope: Hashable, timeline: Timeline, *, fits_whole: bool) -> Cut:
        """Return the latest cut that applies to this history.

        A cut made under the same system prompt comes first, so that a side request which borrows the
        history doesn't move the conversation's own cut. A history that `fits_whole` gets only a cut that
        was made for its own text.
        """
        if not self._cuts:
            return Cut()
        own = hash((scope, timeline.history.fingerprint.fixed))
        keys = (own ^ mark for mark in reversed(timeline.prefix_marks))
        exact = next((self._unpickle(self._cuts[key]).cut for key in keys if key in self._cuts), Cut())
        if later := self._for_edited_history(own, timeline, exact.covers, fits_whole):
            return later
        if exact or fits_whole:
            return exact
        borrowed = self._for_edited_history(hash((scope,)), timeline, 0, fits_whole)
        if borrowed:
            self.remember(scope, timeline, borrowed)
        return borrowed

    def _for_edited_history(self, seed: int, timeline: Timeline, beyond: int, fits_whole: bool) -> Cut:
        """Return the latest cut that was made for nearly this history and covers over `beyond` entries."""
        for mark in reversed(timeline.history.fingerprint.turn_marks):
            if seed ^ mark not in self._keys_by_turns:
                continue
            if pickled := self._cuts.get(self._keys_by_turns[seed ^ mark]):
                kept = self._unpickle(pickled)
                if kept.cut.covers <= beyond:
                    break
                if _is_close_enough(kept, timeline, fits_whole):
                    return kept.cut if _summary_holds(kept, timeline) else replace(kept.cut, summary="")
        return Cut()

    def refuse(self, parts: Sequence[Part]) -> None:
        """Note a message that was too long, since some agents add the user's next words to it."""
        if parts:
            self._refused[_longest(parts)] = len(parts)

    def was_refused(self, parts: Sequence[Part]) -> bool:
        """Return whether this message is one that was refused, with more words after it."""
        return bool(parts) and self._refused.get(_longest(parts), len(parts)) < len(parts)


def _longest(parts: Sequence[Part]) -> int:
    return hash(max((part.text for part in parts), key=len).strip())


def _roles_of(entries: Sequence[Entry]) -> bytes:
    return bytes([entry.role.value for entry in entries])


def _summary_holds(kept: _Remembered, timeline: Timeline) -> bool:
    """Return whether the summary's writer saw only this history's words. It must not leak another user's."""
    summarised = zip(timeline.entries[: kept.cut.summary_end], kept.digests, strict=False)
    has_same_messages = all(entry.digest % _PRIME == digest for entry, digest in summarised)
    return has_same_messages and kept.system == timeline.history.fingerprint.system


def _is_close_enough(kept: _Remembered, timeline: Timeline, fits_whole: bool) -> bool:
    """Return whether this history is so like the one that the cut was made for that the cut still holds."""
    cut, entries = kept.cut, timeline.entries[: kept.cut.covers]
    has_other_tools = cut.tools.levels and cut.tools.tools_digest != timeline.history.tools.digest
    if has_other_tools or _roles_of(entries) != kept.roles:
        return False
    fates, hidden, quoted = cut.fates(), 0, {at for step in cut.steps for at in step.quoted}
    for at, entry in enumerate(entries):
        if entry.digest % _PRIME != kept.digests[at]:
            is_whole = at >= len(fates) or fates[at][0] is Fate.WHOLE
            is_slight = abs(entry.weight - kept.weights[at]) <= _SLIGHT_EDIT
            is_harmless = is_slight or (is_whole and not fits_whole)
            hidden += not is_whole
            if at >= timeline.last_reply_end or hidden > _MOST_EDITED or at in quoted or not is_harmless:
                return False
    return True
