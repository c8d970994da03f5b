"""The queue for one server's slots and KV cache.

- A claim starts when a slot is free and, on a shared cache, when the cache cannot fill up before it ends.
- One that fits goes ahead of one that doesn't.
- One whose prompt is cached goes first, where the cache is shared or the server has lately lost a prompt that
  was displaced. Elsewhere that would only make the others wait longer.
- The first in line is passed at most MOST_PASSES times, and not at all after it has waited PATIENCE seconds.
"""

from collections import OrderedDict
from typing import Literal

from proxy.admission.claim import Claim
from proxy.admission.forecast import Forecast, Progress
from proxy.admission.recency import Recency

CacheKind = Literal["auto", "shared", "split"]

DEFAULT_SLOTS = 4  # what llama-server has without -np, and then its cache is shared
MOST_PASSES = 12
PATIENCE = 60


class QueueFull(Exception):
    pass


class Pool:
    def __init__(self, kind: CacheKind, max_queue: int) -> None:
        self.kind = kind
        self.capacity: int | None = None
        self.slots: int | None = None
        self.running: set[Claim] = set()
        self.waiting: OrderedDict[Claim, None] = OrderedDict()
        self.closed = False
        self._max_queue = max_queue
        self._shares_cache: bool | None = None
        self._was_exhausted = False
        self._has_lost_a_prompt = False
        self._has_overlapped = False
        self._recency = Recency()
        self._abandoned: dict[Claim, float] = {}
        """Claims whose request may still be running on the server, and when they are forgotten at last."""

    @property
    def is_shared(self) -> bool:
        if self.kind == "auto":
            assumed = self.slots == DEFAULT_SLOTS if self._shares_cache is None else self._shares_cache
            return assumed or self._was_exhausted
        return self.kind == "shared"

    @property
    def is_limited(self) -> bool:
        """Whether a claim may ever have to wait."""
        return bool(self.slots or self._shared_capacity)

    @property
    def claimed(self) -> int:
        return sum(claim.tokens for claim in self.running)

    @property
    def first(self) -> Claim | None:
        return next(iter(self.waiting), None)

    @property
    def has_run_alone(self) -> bool:
        """Whether the claim that is running has had the cache to itself since it started."""
        return self.slots == 1 or not self._has_overlapped

    @property
    def needs_progress(self) -> bool:
        """Whether more might start if the server's progress were known."""
        return bool(self._abandoned) or (self.is_shared and 0 < _slots_of(*self.running) < (self.slots or 0))

    def resize(self, capacity: int | None, slots: int | None, shares_cache: bool | None = None) -> None:
        """`shares_cache` is None for a server that doesn't tell."""
        if (capacity, slots, shares_cache) != (self.capacity, self.slots, self._shares_cache):
            self.capacity, self.slots, self._shares_cache = capacity, slots, shares_cache
            self._was_exhausted = self._has_lost_a_prompt = False
            self._nudge()

    def exhausted(self) -> None:
        """The server ran out of cache, which only a shared one does."""
        self._was_exhausted = True

    def answered(self, conversation: int, was_read_again: bool) -> None:
        """A reply has shown whether the server still had the conversation's last prompt."""
        self._has_lost_a_prompt |= was_read_again
        self._recency.answered(conversation, was_read_again)

    def arrive(self, claim: Claim, now: float) -> None:
        """Start the claim, or queue it."""
        claim.arrived = now
        self._recency.arrived(claim, now)
        if not (self.is_limited and (self.running or self.waiting or self._abandoned)):
            return self._start(claim)
        self.waiting[claim] = None
        self.advance(now)
        if claim in self.waiting and len(self.waiting) > self._max_queue:
            del self.waiting[claim]
            raise QueueFull
        return self._nudge()

    def leave(self, claim: Claim, now: float) -> None:
        """End the claim, running or waiting. Ending it again does nothing."""
        if claim in self.running:
            self.running.remove(claim)
            if self.is_limited:
                self._recency.ended(claim, now)
        self.waiting.pop(claim, None)
        self.advance(now)
        self._nudge()

    def abandon(self, claim: Claim, now: float) -> None:
        """We have hung up on a request, and the server may not have noticed. Call it before `leave`."""
        if claim in self.running and self.is_shared:
            self._abandoned[claim] = now + PATIENCE

    def outgrew(self, claim: Claim, now: float) -> None:
        """A trial has reached its cap. It waits for all its room, ahead of those that came after it."""
        self.running.remove(claim)
        claim.may_try, claim.trial_cap = False, None
        if not self.closed:
            self.waiting = OrderedDict.fromkeys(sorted([claim, *self.waiting], key=lambda one: one.arrived))
        self.advance(now)
        self._nudge()

    def observe(self, progress: Progress | None, now: float) -> None:
        """Advance with what the server has said just now, which is None if it doesn't say."""
        if progress is None or progress.busy_slots <= _slots_of(*self.running):
            self._abandoned.clear()
        elif progress.busy_slots > _slots_of(*self.running, *self._abandoned):
            progress = None  # someone else is using the cache, and nothing says how much of it
        self.advance(now, progress)

    def advance(self, now: float, progress: Progress | None = None) -> None:
        """Start all that can start."""
        if self._abandoned:
            self._abandoned = {claim: until for claim, until in self._abandoned.items() if now < until}
        before = self.first
        while (first := self.first) and (claim := self._next(first, now, progress)):
            first.passed += claim is not first
            del self.waiting[claim]
            self._start(claim)
            claim.wake()
        if self.first is not before:
            self._nudge()

    def held_until(self, now: float) -> float | None:
        """When room that is kept for a conversation's next turn is given up, and `advance` is due."""
        return min(self._recency.expected(now).values(), default=None) if self._favours_cached else None

    def close(self) -> None:
        """Turn away all that wait."""
        self.closed = True
        while self.waiting:
            self.waiting.popitem(last=False)[0].wake()

    @property
    def _shared_capacity(self) -> int | None:
        return self.capacity if self.is_shared else None

    @property
    def _favours_cached(self) -> bool:
        return self.is_shared or self._recency.loses_prompts

    def _next(self, first: Claim, now: float, progress: Progress | None) -> Claim | None:
        if first.passed >= MOST_PASSES or now - first.arrived >= PATIENCE:
            return first if self._place(first, [], progress) else None
        if not self._favours_cached:
            return next((claim for claim in self.waiting if self._place(claim, [], progress)), None)
        is_cached, expected = self._recency.is_cached, list(self._recency.expected(now))
        for claim in sorted(self.waiting, key=lambda claim: not is_cached(claim)):
            if self._place(claim, [] if is_cached(claim) else expected, progress):
                return claim
        return None

    def _place(self, claim: Claim, expected: list[Claim], progress: Progress | None) -> bool:
        """Whether it can start now and leave the expected prompts cached. Gives a trial its cap."""
        writing = [*self.running, *self._abandoned]
        others, capacity = [*writing, *expected], self._shared_capacity
        if others and self.slots and _slots_of(claim, *others) > self.slots:
            return False
        if not others or capacity is None or sum(each.tokens for each in (claim, *others)) <= capacity:
            return True
        if writing and progress is None:
            return False
        forecast = Forecast(capacity, others, progress.longest_reply if progress else 0)
        if forecast.fits(claim, claim.room):
            return True
        claim.trial_cap = forecast.trial_cap(claim) if claim.may_try and self.running else None
        return claim.trial_cap is not None

    def _start(self, claim: Claim) -> None:
        self._has_overlapped = bool(self.running)
        # Only after a loss: -np 4 looks like a shared cache, and there the extra request would take a slot.
        is_worth_it = self.is_shared and self._has_lost_a_prompt
        claim.saves_idle_slots = is_worth_it and self._recency.is_behind_idle_slots(claim)
        self.running.add(claim)
        self._recency.started(claim, self.running, self.slots or DEFAULT_SLOTS, self._shared_capacity)

    def _nudge(self) -> None:
        if first := self.first:
            first.nudge()


def _slots_of(*claims: Claim) -> int:
    return sum(claim.choices for claim in claims)
