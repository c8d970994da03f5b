"""How busy one server is, measured by the conversations that it has been working for.

Requests in flight don't show that, since an agent that is running a tool has none and will be back.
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
    """The longest of the conversation's recent pauses between two requests, in seconds."""


class Load:
    def __init__(self) -> None:
        self.running: Counter[int] = Counter()
        """How many requests each conversation has here, from their placement to their end."""
        self._recent: OrderedDict[int, _Visitor] = OrderedDict()
        """The conversations that have been here, with the most recent last."""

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
        """Note that the conversation is here, or on its way."""
        visitor = self._recent.setdefault(conversation, _Visitor(now))
        visitor.seen, visitor.is_agent = now, is_agent
        self._recent.move_to_end(conversation)
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)

    def forget(self, conversation: int) -> None:
        """Forget a conversation that has moved to another server."""
        self._recent.pop(conversation, None)

    def agents(self, now: float) -> int:
        """Count the agents that have been here in the last minute."""
        return sum(self._active(now).values())

    def at_work(self, now: float) -> int:
        """Count the running conversations, and the agents that left less than twice their pause ago.

        An agent that is running a tool has to count. Otherwise others move to its server, and each such move
        has a prompt read again.
        """
        return sum(
            conversation in self.running or (one.is_agent and now - one.seen < 2 * one.pause + _LEAST_ABSENCE)
            for conversation, one in self._recent.items()
        )

    def rank(self, for_agent: bool, now: float) -> tuple[int, int, int]:
        """Return a key by which servers are sorted. The one with the lowest takes a new conversation.

        An agent stays for hours, so its place is not decided by a one-off request, such as for a title.
        """
        active, running = self._active(now), self.running.total()
        idle_agents = sum(is_agent and one not in self.running for one, is_agent in active.items())
        rivals = sum(active.values()) if for_agent else running + idle_agents
        return rivals, running, len(active)

    def _active(self, now: float) -> dict[int, bool]:
        """The conversations of the last minute, each with whether it is an agent."""
        return {
            conversation: one.is_agent
            for conversation, one in self._recent.items()
            if conversation in self.running or now - one.seen < _ACTIVE_SECONDS
        }
