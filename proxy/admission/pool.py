"""The queue for one server's slots and KV cache.

- A request starts when a slot is free. On a shared cache, its prompt must also fit beside the running
  requests.
- Before a shared cache fills, the youngest reply is paused. It keeps the place in line that it had on
  arrival.
- Replies that can't be paused run together only if they would fit at their longest.
- A request that fits goes ahead of one that doesn't.
- A request whose prompt is cached goes first, if the cache is shared or the server loses displaced prompts.
  On any other server, that would only make the others wait longer.
- The first in line is passed at most MOST_PASSES times, and not at all after it has waited PATIENCE seconds.
- Where only a slot is lacking and the order can't matter, the first in line is sent ahead to wait at the
  server. It stays in this queue until a slot is free.
"""

from collections import OrderedDict
from collections.abc import Collection
from dataclasses import replace

from proxy.admission.cache_kind import DEFAULT_SLOTS, CacheEvidence, CacheKind
from proxy.admission.claim import Claim
from proxy.admission.recency import Recency

MOST_PASSES = 12
PATIENCE = 60
LAG = 96
"""How many tokens the server may write beyond what we have read of a reply, before a hang-up stops it."""
LEAST_RUN = 128
"""How many tokens each reply must have room for when another starts, so that no pause follows at once."""
ONE_BATCH = 2048
"""How many tokens of a prompt llama-server reads at a time, by default."""
_TRAVEL_SECONDS = 1  # a request that started less long ago may not have reached the server yet


class QueueFull(Exception):
    pass


class Pool:
    def __init__(self, kind: CacheKind, max_queue: int) -> None:
        self.cache = CacheEvidence(kind)
        self.capacity: int | None = None
        self.can_continue: bool | None = None
        """Whether the server can go on from the middle of a reply. None until it has been asked."""
        self.running: set[Claim] = set()
        self.waiting: OrderedDict[Claim, None] = OrderedDict()
        self.abandoned: dict[Claim, float] = {}
        """Claims whose request may still be running on the server, and when we hung up on each."""
        self.closed = False
        self._max_queue = max_queue
        self._has_overlapped = False
        self._process: int | None = None
        self._recency = Recency()

    @property
    def slots(self) -> int | None:
        return self.cache.slots

    @property
    def free_slots(self) -> int:
        return (self.slots or 0) - _slots_of(*self.running, *self.abandoned)

    @property
    def is_shared(self) -> bool:
        return self.cache.is_likely_shared

    @property
    def is_limited(self) -> bool:
        """Whether a claim may ever have to wait."""
        return bool(self.slots or (self.is_shared and self.capacity))

    @property
    def claimed(self) -> int:
        return sum(claim.tokens_after(0) for claim in self.running)

    @property
    def first(self) -> Claim | None:
        return next(iter(self.waiting), None)

    @property
    def has_run_alone(self) -> bool:
        """Whether the claim that is running has had the cache to itself since it started."""
        return self.slots == 1 or not self._has_overlapped

    def has_room_for(self, claim: Claim) -> bool:
        """Whether the claim would start at once, and make nobody wait."""
        return not self.waiting and self._fits(claim, [])

    # What the server shows

    def resize(self, capacity: int | None, slots: int | None, shares_cache: bool | None = None) -> None:
        """Take in the size of the cache. `shares_cache` is None for a server that doesn't tell."""
        if (capacity, slots, shares_cache) != (self.capacity, self.slots, self.cache.stated):
            self.capacity, self.cache = capacity, CacheEvidence(self.cache.configured, slots, shares_cache)
            self.forget_server()

    def note_process(self, mark: int | None) -> None:
        """Notice a restart. `mark` differs each time that the server is started."""
        if None not in (mark, self._process) and mark != self._process:
            self.forget_server()
        self._process = mark or self._process

    def forget_server(self) -> None:
        """Drop what the server has shown, since it may have been restarted with other flags."""
        self.cache = CacheEvidence(self.cache.configured, self.slots, self.cache.stated)
        self.can_continue = None
        self._recency.forget_losses()
        self.abandoned.clear()
        self._nudge()

    def exhausted(self) -> None:
        """The server has aborted requests because they filled its cache together."""
        self.cache.was_exhausted = True

    def answered(self, conversation: int, was_read_again: bool) -> None:
        """A reply has shown whether the server still had the conversation's last prompt."""
        self._recency.answered(conversation, was_read_again)

    def tested_restoring(self, *, restores_prompts: bool) -> None:
        self._recency.note_return(is_restored=restores_prompts)

    def counted(self, claim: Claim, tokens: int, now: float) -> None:
        """Take in a prompt's exact size. A reply that has no cap gets the room that this frees."""
        if claim.tokens >= (self.capacity or 0):
            claim.room += max(claim.prompt - tokens, 0)
        claim.prompt = claim.least_prompt = tokens
        self.advance(now)

    def wrote(self, claim: Claim, tokens: int) -> None:
        """Take in how long a reply has grown. This may set `must_pause` on any running claim."""
        claim.written = tokens
        if self.waiting:
            self._send_first_ahead()
        if len(self.running) < 2 or not self.capacity:
            return
        if self.cache.known is None:
            writing = sum(each.least_prompt + each.written for each in self.running if each.written)
            self.cache.has_held_more = writing > self.capacity + LAG
        going_on = [each for each in self.running if not each.must_pause]
        if len(going_on) < 2 or not self._must_share(going_on):
            return
        if _tokens_after(going_on, LAG + LEAST_RUN) > self.capacity:
            self._recount()
        if _tokens_after(going_on, LAG) > self.capacity:
            # A reply that has not begun would not stop, and one that is nearly over need not.
            pausable = [
                each for each in going_on if self._can_pause(each) and 0 < each.written < each.room - LAG
            ]
            if youngest := max(pausable, key=lambda each: each.arrived, default=None):
                youngest.must_pause = True

    def observe(self, busy_slots: int | None, asked_at: float, now: float) -> None:
        """Release the abandoned claims that have stopped. `busy_slots` is None if the server doesn't say."""
        for claim, since in list(self.abandoned.items()):
            settled = max(since, asked_at - _TRAVEL_SECONDS)
            there = [each for each in self.running if each.written or each.started <= settled]
            is_gone = (
                now - since >= _usual_time_to_stop(claim)
                if busy_slots is None
                else busy_slots <= _slots_of(*there)
            )
            if is_gone and since <= asked_at:
                del self.abandoned[claim]
        self.advance(now)

    # A claim's life in the pool

    def arrive(self, claim: Claim, now: float) -> None:
        """Start the claim, or queue it."""
        claim.arrived = now if claim.resumes_from is None else claim.resumes_from
        self._recency.arrived(claim, now)
        if not (self.is_limited and (self.running or self.waiting or self.abandoned)):
            return self._start(claim, now)
        self.waiting[claim] = None
        if claim.resumes_from is not None:
            in_order = sorted(self.waiting, key=lambda each: (not each.is_sent_ahead, each.arrived))
            self.waiting = OrderedDict.fromkeys(in_order)
        self.advance(now)
        if claim in self.waiting and len(self.waiting) > self._max_queue and claim.resumes_from is None:
            del self.waiting[claim]
            raise QueueFull
        return self._nudge()

    def leave(self, claim: Claim, now: float) -> None:
        """End a claim, whether it is running or waiting. Ending it again does nothing."""
        if claim in self.running:
            self.running.remove(claim)
            if self.is_limited:
                self._recency.ended(claim, now)
        self.waiting.pop(claim, None)
        self.advance(now)
        self._nudge()

    def abandon(self, claim: Claim, now: float) -> None:
        """Keep the room of a request that we hung up on, until the server notices. Call it before `leave`."""
        if claim in self.running and self.cache.may_be_shared:
            room = min(claim.room, claim.most_written + LAG) if claim.is_streamed else claim.room
            self.abandoned[replace(claim, room=room, is_watched=False, can_pause=False)] = now

    def advance(self, now: float) -> None:
        """Start every waiting claim that can start."""
        if self.abandoned:
            self.abandoned = {
                claim: since
                for claim, since in self.abandoned.items()
                if now - since < _longest_time_to_stop(claim)
            }
        before = self.first
        while (first := self.first) and (claim := self._next(first, now)):
            first.passed += claim is not first
            del self.waiting[claim]
            self._start(claim, now)
            claim.wake()
        if self.first is not before:
            self._nudge()
        self._send_first_ahead()
        if self.waiting and self.is_shared and _slots_of(*self.running) < (self.slots or 0):
            self._recount()

    def kept_until(self, now: float) -> float | None:
        """When the room that is kept for an agent's next turn is given up. `advance` is due then."""
        return min(self._recency.expected(now).values(), default=None) if self._favours_cached else None

    def close(self) -> None:
        """Turn away every waiting request, except for paused replies."""
        self.closed = True
        for claim in [claim for claim in self.waiting if claim.resumes_from is None]:
            del self.waiting[claim]
            claim.wake()
        self._nudge()

    @property
    def _favours_cached(self) -> bool:
        return self.is_shared or self._recency.loses_prompts

    def _next(self, first: Claim, now: float) -> Claim | None:
        """The waiting claim that is to start now, if any. `first` is the first in line."""
        if first.is_sent_ahead or first.passed >= MOST_PASSES or now - first.arrived >= PATIENCE:
            return first if self._fits(first, []) else None
        if not self._favours_cached:
            return next((claim for claim in self.waiting if self._fits(claim, [])), None)
        is_cached, expected = self._recency.is_cached, list(self._recency.expected(now))
        for claim in sorted(self.waiting, key=lambda claim: not is_cached(claim)):
            if self._fits(claim, [] if is_cached(claim) else expected):
                return claim
        return None

    def _send_first_ahead(self) -> None:
        """Let the server parse the next request while it is still writing a reply."""
        first, recency = self.first, self._recency
        if first is None or first.send_ahead is None or first.is_sent_ahead or first.choices > 1:
            return
        if self.cache.may_be_shared or not recency.restores_prompts:
            return
        if (growth := recency.growth(first)) is None or growth > ONE_BATCH:
            return  # the server would read all that is new even if the client had left
        # It must not overtake a running request that the server may still be parsing.
        if all(each.written for each in self.running):
            first.is_sent_ahead = True
            first.send_ahead()

    def _fits(self, claim: Claim, expected: list[Claim]) -> bool:
        """Whether the claim can start now without displacing the prompts of the `expected` agents."""
        working = [claim, *self.running, *self.abandoned]
        if len(everyone := [*working, *expected]) == 1:
            return True
        if self.slots and _slots_of(*everyone) > self.slots:
            return False
        if not (self.capacity and self._must_share(working)):
            return True
        unpausable = sum(each.tokens for each in working if not self._can_pause(each))
        return max(unpausable, _tokens_after(everyone, LAG + LEAST_RUN)) <= self.capacity

    def _can_pause(self, claim: Claim) -> bool:
        return claim.can_pause and bool(self.can_continue)

    def _must_share(self, claims: Collection[Claim]) -> bool:
        """Whether these must fit one window together. In doubt, only pausable replies risk an abort."""
        return self.is_shared or (self.cache.may_be_shared and not all(map(self._can_pause, claims)))

    def _start(self, claim: Claim, now: float) -> None:
        claim.started, self._has_overlapped = now, bool(self.running)
        self.running.add(claim)
        if self.is_shared:
            claim.saves_idle_slots = self._endangers_idle_slots(claim)
        elif self.slots == 1 and claim.arrived < now and not claim.is_sent_ahead:
            claim.tests_restoring = self._recency.take_chance_to_test(claim)
        self._recency.started(
            claim, self.running, self.slots or DEFAULT_SLOTS, self.capacity if self.is_shared else None
        )

    def _endangers_idle_slots(self, claim: Claim) -> bool:
        """Whether restoring this claim's prompt before the idle slots are saved would lose a prompt."""
        if not (idle := self._recency.idle_slots_before(claim)):
            return False
        is_crowded = _tokens_after(idle, 0) + self.claimed > (self.capacity or 0)
        would_overwrite = claim.opening is not None and any(each.opening == claim.opening for each in idle)
        is_foreseen = bool(self.cache.known) and (is_crowded or would_overwrite)
        return is_foreseen or self._recency.has_lost_a_prompt

    def _recount(self) -> None:
        """Have the prompts counted exactly. An estimate is claimed with a wide margin, which wastes room."""
        for claim in (*self.running, *self.waiting):
            claim.recount()

    def _nudge(self) -> None:
        if first := self.first:
            first.nudge()


def _tokens_after(claims: Collection[Claim], more: int) -> int:
    return sum(claim.tokens_after(more) for claim in claims)


def _slots_of(*claims: Claim) -> int:
    return sum(claim.choices for claim in claims)


def _usual_time_to_stop(abandoned: Claim) -> float:
    """Seconds from a hang-up. Before a reply begins, llama-server looks for its client once a second."""
    return 0.1 if abandoned.written else 1.1


def _longest_time_to_stop(abandoned: Claim) -> float:
    """The seconds after which a slot that is still busy is taken to be working for another client."""
    return 10 if abandoned.written else PATIENCE
