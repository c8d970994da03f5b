"""The bookkeeping of one server's KV cache, with no clock and no socket.

Claims start strictly in the order of their arrival, so a large one never starves. They are tracked on a
split cache too, where none waits, because it may yet turn out to be shared.
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

CacheKind = Literal["auto", "shared", "split"]

DEFAULT_SLOTS = 4  # what llama-server has without -np, and then its cache is shared
_ACTIVE_SECONDS = 60


class QueueFull(Exception):
    pass


@dataclass(eq=False, slots=True)
class Claim:
    conversation: int
    tokens: int
    wake: Callable[[], object]
    """Called once a claim that had to wait is running, or is turned away."""


class Pool:
    def __init__(self, kind: CacheKind, max_queue: int) -> None:
        self.kind = kind
        self.capacity: int | None = None
        self.slots: int | None = None
        self.running: set[Claim] = set()
        self.waiting: OrderedDict[Claim, None] = OrderedDict()
        self.claimed = 0
        self.closed = False
        self._max_queue = max_queue
        self._shares_cache: bool | None = None
        self._was_exhausted = False
        self._has_overlapped = False
        self._last_active: OrderedDict[int, float] = OrderedDict()

    @property
    def is_shared(self) -> bool:
        if self.kind == "auto":
            assumed = self.slots == DEFAULT_SLOTS if self._shares_cache is None else self._shares_cache
            return assumed or self._was_exhausted
        return self.kind == "shared"

    @property
    def has_run_alone(self) -> bool:
        """Whether the claim that is running has had the cache to itself since it started."""
        return self.slots == 1 or not self._has_overlapped

    def resize(self, capacity: int | None, slots: int | None, shares_cache: bool | None = None) -> None:
        """`shares_cache` is None for a server that doesn't tell."""
        if (capacity, slots, shares_cache) != (self.capacity, self.slots, self._shares_cache):
            self.capacity, self.slots, self._shares_cache = capacity, slots, shares_cache
            self._was_exhausted = False
            self._advance()

    def exhausted(self) -> None:
        """The server ran out of cache, which only a shared one does."""
        self._was_exhausted = True

    def share(self, conversation: int, now: float) -> int | None:
        """The tokens that are this conversation's fair share, or None if it may have them all."""
        if not self.is_shared or self.capacity is None or self.slots == 1:
            return None
        recent = {other for other, seen in self._last_active.items() if now - seen < _ACTIVE_SECONDS}
        others = max(len(recent - {conversation}), len(self.running) + len(self.waiting))
        return self.capacity // min(others + 1, self.slots or DEFAULT_SLOTS) if others else None

    def arrive(self, claim: Claim, now: float) -> None:
        """Start the claim, or queue it."""
        if not self.waiting and self._fits(claim):
            self._start(claim)
        elif len(self.waiting) >= self._max_queue:
            raise QueueFull
        else:
            self.waiting[claim] = None
        self._touch(claim, now)

    def leave(self, claim: Claim, now: float) -> None:
        """End the claim, running or waiting. Ending it again does nothing."""
        if claim in self.running:
            self.running.remove(claim)
            self.claimed -= claim.tokens
            self._touch(claim, now)
        self.waiting.pop(claim, None)
        self._advance()

    def close(self) -> None:
        """Turn away all that wait."""
        self.closed = True
        while self.waiting:
            self.waiting.popitem(last=False)[0].wake()

    def _touch(self, claim: Claim, now: float) -> None:
        """More conversations than slots get no smaller a share, so only the latest need be remembered."""
        self._last_active[claim.conversation] = now
        self._last_active.move_to_end(claim.conversation)
        if len(self._last_active) > (self.slots or DEFAULT_SLOTS):
            self._last_active.popitem(last=False)

    def _fits(self, claim: Claim) -> bool:
        if not self.is_shared or self.capacity is None or not self.running:
            return True
        return self.claimed + claim.tokens <= self.capacity

    def _start(self, claim: Claim) -> None:
        self._has_overlapped = bool(self.running)
        self.running.add(claim)
        self.claimed += claim.tokens

    def _advance(self) -> None:
        while self.waiting and self._fits(next(iter(self.waiting))):
            claim, _ = self.waiting.popitem(last=False)
            self._start(claim)
            claim.wake()
