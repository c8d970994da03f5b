"""The conversations that one server has been working for, with no clock and no socket.

Requests in flight are too few to go by: an agent that is running a tool has none, and will be back.
"""

from collections import Counter, OrderedDict
from dataclasses import dataclass

_ACTIVE_SECONDS = 60
_REMEMBERED = 512
_LEAST_ABSENCE = 0.5  # seconds


@dataclass(slots=True)
class _Visitor:
    seen: float
    is_agent: bool = False
    pause: float = 0
    """The longest of its recent pauses between two requests."""


class Load:
    def __init__(self) -> None:
        self.running: Counter[int] = Counter()
        """Each conversation's requests, from their placement to their end."""
        self._recent: OrderedDict[int, _Visitor] = OrderedDict()
        """The one that was last here longest ago is first."""

    def arrive(self, conversation: int, is_agent: bool, now: float) -> None:
        if (visitor := self._recent.get(conversation)) and conversation not in self.running:
            visitor.pause = max(min(now - visitor.seen, _ACTIVE_SECONDS), 0.8 * visitor.pause)
        self.running[conversation] += 1
        self.note(conversation, is_agent, now)

    def leave(self, conversation: int, is_agent: bool, now: float) -> None:
        self.running[conversation] -= 1
        if not self.running[conversation]:
            del self.running[conversation]
        self.note(conversation, is_agent, now)

    def note(self, conversation: int, is_agent: bool, now: float) -> None:
        """The conversation is here, or on its way."""
        visitor = self._recent.setdefault(conversation, _Visitor(now))
        visitor.seen, visitor.is_agent = now, is_agent
        self._recent.move_to_end(conversation)
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)

    def forget(self, conversation: int) -> None:
        """It has moved to another server."""
        self._recent.pop(conversation, None)

    def agents(self, now: float) -> int:
        return sum(self._active(now).values())

    def at_work(self, now: float) -> int:
        """The conversations that are here, and the agents that have been away for under twice their pause."""
        return sum(
            conversation in self.running or (one.is_agent and now - one.seen < 2 * one.pause + _LEAST_ABSENCE)
            for conversation, one in self._recent.items()
        )

    def rank(self, for_agent: bool, now: float) -> tuple[int, int, int]:
        """The lowest takes a new conversation.

        An agent stays for hours, so its place is not decided by a one-off request, such as for a title.
        """
        active, running = self._active(now), self.running.total()
        idle_agents = sum(is_agent and one not in self.running for one, is_agent in active.items())
        return sum(active.values()) if for_agent else running + idle_agents, running, len(active)

    def _active(self, now: float) -> dict[int, bool]:
        return {
            conversation: one.is_agent
            for conversation, one in self._recent.items()
            if conversation in self.running or now - one.seen < _ACTIVE_SECONDS
        }
