"""Whose prompt a server probably has in its cache, and which agent is about to come back for it.

A prompt is displaced when another request takes its slot or its room. Most servers save such a prompt to RAM
and restore it later. This module also keeps the one record of whether this server loses them instead.
"""

from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass

from proxy.admission.claim import NO_CONVERSATION, Claim
from proxy.lru import LRU

LONGEST_HOLD = 0.5  # seconds for which room is kept for a conversation's next turn
RETURNS_TO_TRUST = 8  # after a loss, so many displaced prompts must come back whole
_JITTER = 0.1
_CONVERSATIONS = 512


@dataclass(slots=True)
class _Habit:
    """How one conversation has been coming and going."""

    left: float | None = None
    """When its last turn ended, or None if the next turn has arrived."""
    pause: float | None = None
    """The seconds between its last two turns."""
    prompt: int = 0
    """The smallest size that its last prompt may have had."""
    was_displaced: bool = False
    """Whether other prompts had taken its place when its latest turn started."""


class Recency:
    def __init__(self) -> None:
        self.has_lost_a_prompt = False
        self._returns_owed = 0
        """How many more displaced prompts must come back whole before the server is trusted again."""
        self._is_tested = False
        """A test or a returning prompt has shown whether the server restores prompts."""
        self._habits: LRU[int, _Habit] = LRU(_CONVERSATIONS)
        self._cached: OrderedDict[int, Claim] = OrderedDict()
        """The last prompt of each conversation that is idle and not displaced, the oldest first."""
        self._in_idle_slots: dict[int, Claim] = {}
        """The prompts of the requests that have ended since the last start, which clears the idle slots."""
        self._awaits_new_agents = True
        """An agent is expected straight back from its first turn, unless the last one kept us waiting."""

    # Whether the server loses prompts

    @property
    def loses_prompts(self) -> bool:
        return self._returns_owed > 0

    @property
    def restores_prompts(self) -> bool:
        """Whether the server has shown that displaced prompts come back."""
        return self._is_tested and not self.loses_prompts

    def answered(self, conversation: int, was_read_again: bool) -> None:
        self.has_lost_a_prompt |= was_read_again
        if (habit := self._habits.get(conversation)) and habit.was_displaced:
            self.note_return(is_restored=not was_read_again)

    def note_return(self, *, is_restored: bool) -> None:
        """A prompt that was displaced has been sent again."""
        self._is_tested = True
        self._returns_owed = max(self._returns_owed - 1, 0) if is_restored else RETURNS_TO_TRUST

    def forget_losses(self) -> None:
        self.has_lost_a_prompt, self._returns_owed, self._is_tested = False, 0, False

    def take_chance_to_test(self, claim: Claim) -> bool:
        """True once, when an agent displaces one with another system prompt. A test then costs neither."""
        others = [each for each in self._in_idle_slots.values() if each.conversation != claim.conversation]
        is_chance = claim.has_tools and any(each.opening not in (None, claim.opening) for each in others)
        if self._is_tested or not is_chance:
            return False
        self._is_tested = True
        return True

    # Whose prompt is where

    def is_cached(self, claim: Claim) -> bool:
        return claim.conversation in self._cached

    def growth(self, claim: Claim) -> int | None:
        """The most tokens that the prompt adds to its conversation's last, or None for a first turn."""
        habit = self._habits.get(claim.conversation)
        return claim.prompt - habit.prompt if habit else None

    def idle_slots_before(self, claim: Claim) -> list[Claim]:
        """The prompts that others have in idle slots, if this claim's own has to come back from RAM."""
        has_run = claim.conversation in self._habits or claim.resumes_from is not None
        is_in_ram = has_run and claim.conversation not in self._in_idle_slots
        return list(self._in_idle_slots.values()) if is_in_ram else []

    def arrived(self, claim: Claim, now: float) -> None:
        if (habit := self._habits.get(claim.conversation)) and habit.left is not None:
            habit.pause, habit.left = now - habit.left, None
            self._awaits_new_agents = habit.pause < LONGEST_HOLD

    def started(self, claim: Claim, running: Collection[Claim], slots: int, capacity: int | None) -> None:
        """Follow the server, which makes room for a request by dropping the prompts that are idle longest."""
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
            return  # a paused reply goes to the server's RAM, and its agent is not between two turns
        conversation = claim.conversation
        self._in_idle_slots[conversation] = Claim(
            conversation, claim.prompt + claim.written, room=0, opening=claim.opening
        )
        if conversation == NO_CONVERSATION:
            return
        self._cached[conversation] = Claim(conversation, claim.prompt, room=0)
        if claim.has_tools and self._awaits_new_agents and conversation not in self._habits:
            self._habits[conversation], self._awaits_new_agents = _Habit(pause=0), False
        habit = self._habits.get_or_add(conversation, _Habit)
        habit.left, habit.prompt = now, claim.least_prompt

    def expected(self, now: float) -> dict[Claim, float]:
        """The cached prompts of agents that came straight back last time, and until when each is awaited."""
        expected = {}
        for conversation, claim in self._cached.items():
            habit = self._habits.get(conversation)
            if habit and habit.left is not None and habit.pause is not None and habit.pause < LONGEST_HOLD:
                expected[claim] = habit.left + min(2 * habit.pause + _JITTER, LONGEST_HOLD)
        return {claim: until for claim, until in expected.items() if now < until}
