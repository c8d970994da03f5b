"""The conversations that one server has been working for, with no clock and no socket.

Requests in flight are too few to go by: an agent that is running a tool has none, and will be back.
"""

from collections import Counter, OrderedDict

_ACTIVE_SECONDS = 60
_REMEMBERED = 512


class Load:
    def __init__(self) -> None:
        self.running: Counter[int] = Counter()
        """Each conversation's requests, from their placement to their end."""
        self._recent: OrderedDict[int, tuple[float, bool]] = OrderedDict()
        """When each conversation was last here, and whether it is an agent's. The oldest is first."""

    def arrive(self, conversation: int, is_agent: bool, now: float) -> None:
        self.running[conversation] += 1
        self._note(conversation, is_agent, now)

    def leave(self, conversation: int, is_agent: bool, now: float) -> None:
        self.running[conversation] -= 1
        if not self.running[conversation]:
            del self.running[conversation]
        self._note(conversation, is_agent, now)

    def forget(self, conversation: int) -> None:
        """It has moved to another server."""
        self._recent.pop(conversation, None)

    def agents(self, now: float) -> int:
        return sum(self._active(now).values())

    def rank(self, for_agent: bool, now: float) -> tuple[int, int, int]:
        """The lowest takes a new conversation.

        An agent stays for hours, so its place is not decided by a one-off request, such as for a title.
        """
        active, running = self._active(now), self.running.total()
        idle_agents = sum(is_agent and one not in self.running for one, is_agent in active.items())
        return sum(active.values()) if for_agent else running + idle_agents, running, len(active)

    def _active(self, now: float) -> dict[int, bool]:
        return {
            conversation: is_agent
            for conversation, (seen, is_agent) in self._recent.items()
            if conversation in self.running or now - seen < _ACTIVE_SECONDS
        }

    def _note(self, conversation: int, is_agent: bool, now: float) -> None:
        self._recent[conversation] = now, is_agent
        self._recent.move_to_end(conversation)
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
