"""Whose prompt a server is likely to have in its cache, and who is about to come back for it.

Some servers save a prompt that loses its slot, and restore it later. Their replies show that.
"""

from collections import OrderedDict, deque
from collections.abc import Collection
from dataclasses import dataclass

from proxy.admission.claim import NO_CONVERSATION, Claim
from proxy.lru import LRU

LONGEST_HOLD = 0.5  # seconds for which room is kept for a conversation's next turn
_JITTER = 0.1
_CONVERSATIONS = 512
RETURNS_WEIGHED = 8


@dataclass(slots=True)
class _Habit:
    left: float | None = None
    """When its last turn ended, if the next has not come."""
    pause: float | None = None
    """Between its last two turns."""
    was_displaced: bool = False
    """Whether other prompts had taken its place when its latest turn started."""


class Recency:
    def __init__(self) -> None:
        self._cached: OrderedDict[int, Claim] = OrderedDict()
        """The last claim of each conversation that is not running, the oldest first."""
        self._habits: LRU[int, _Habit] = LRU(_CONVERSATIONS)
        self._losses: deque[bool] = deque(maxlen=RETURNS_WEIGHED)
        """For each of the latest prompts to be displaced, whether it had to be read again."""
        self._in_idle_slots: dict[int, Claim] = {}
        """The prompts of those that have ended since the last start, which clears the idle slots."""
        self._awaits_new_agents = True
        """An agent is expected straight back from its first turn, unless the last one kept us waiting."""

    @property
    def loses_prompts(self) -> bool:
        """It is assumed until a displaced prompt has come back, since each loss costs a prefill."""
        return any(self._losses) or not self._losses

    def would_show_losses(self, claim: Claim) -> bool:
        """Until a displaced prompt has come back, a new agent's first turn is the way to find out."""
        return not self._losses and claim.conversation not in self._habits

    def answered(self, conversation: int, was_read_again: bool) -> None:
        if (habit := self._habits.get(conversation)) and habit.was_displaced:
            self._losses.append(was_read_again)

    def is_cached(self, claim: Claim) -> bool:
        return claim.conversation in self._cached

    def idle_slots_before(self, claim: Claim) -> list[Claim]:
        """The prompts that others have in idle slots, if this claim's last prompt is in the server's RAM."""
        has_run = claim.conversation in self._habits or claim.resumes_from is not None
        is_in_ram = has_run and claim.conversation not in self._in_idle_slots
        return list(self._in_idle_slots.values()) if is_in_ram else []

    def arrived(self, claim: Claim, now: float) -> None:
        if (habit := self._habits.get(claim.conversation)) and habit.left is not None:
            habit.pause, habit.left = now - habit.left, None
            self._awaits_new_agents = habit.pause < LONGEST_HOLD

    def started(self, claim: Claim, running: Collection[Claim], slots: int, capacity: int | None) -> None:
        """The server makes room by dropping the prompts that have been idle longest."""
        self._in_idle_slots.clear()
        was_cached = self._cached.pop(claim.conversation, None)
        if habit := self._habits.get(claim.conversation):
            habit.was_displaced = not was_cached
        while self._cached:
            held = [*running, *self._cached.values()]
            if len(held) <= slots and (capacity is None or sum(each.prompt for each in held) <= capacity):
                break
            self._cached.popitem(last=False)

    def ended(self, claim: Claim, now: float) -> None:
        if claim.must_pause:
            return  # it goes to the server's RAM, and its agent is not between two turns
        self._in_idle_slots[claim.conversation] = Claim(
            claim.conversation, claim.prompt + claim.written, room=0, opening=claim.opening
        )
        if claim.conversation != NO_CONVERSATION:
            self._cached[claim.conversation] = Claim(claim.conversation, claim.prompt, room=0)
            if claim.has_tools and self._awaits_new_agents and claim.conversation not in self._habits:
                self._habits[claim.conversation], self._awaits_new_agents = _Habit(pause=0), False
            self._habits.get_or_add(claim.conversation, _Habit).left = now

    def expected(self, now: float) -> dict[Claim, float]:
        """The cached prompts of agents that came straight back last time, and until when each is awaited."""
        expected = {}
        for conversation, claim in self._cached.items():
            habit = self._habits.get(conversation)
            if habit and habit.left is not None and habit.pause is not None and habit.pause < LONGEST_HOLD:
                expected[claim] = habit.left + min(2 * habit.pause + _JITTER, LONGEST_HOLD)
        return {claim: until for claim, until in expected.items() if now < until}
