"""What is kept of a conversation's last answered prompt, to compare the next one with."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from proxy.history.view import History

_MOST_DIGESTS = 2048  # 16 KiB


@dataclass(frozen=True, slots=True)
class Digests:
    """A history as digests. A position counts the messages after the system prompt."""

    tools: int
    system: int
    early: int
    """One digest for all the messages before `first`."""
    first: int
    latest: Sequence[int]

    @classmethod
    def of(cls, history: History) -> "Digests":
        digests = digests_of(history)
        first = max(len(digests) - _MOST_DIGESTS, 0)
        system = hash(tuple(entry.digest for entry in history.fixed[1:]))
        early, latest = hash(tuple(digests[:first])), array("q", digests[first:])
        return cls(history.tools.digest, system, early, first, latest)

    def __len__(self) -> int:
        return self.first + len(self.latest)

    def shares(self, digests: Sequence[int]) -> int | None:
        """How many messages these have in common with its start. None if they part among the early ones."""
        if hash(tuple(digests[: self.first])) != self.early:
            return None
        pairs = zip(self.latest, digests[self.first :], strict=False)
        differences = (at for at, (old, new) in enumerate(pairs, self.first) if old != new)
        return next(differences, min(len(self), len(digests)))


@dataclass(frozen=True, slots=True)
class Shaping:
    """What Elbowroom did to a request."""

    cut_at: int = 0
    """The length of the history for which its cut was made, or 0."""
    cut: int = 0
    """A digest of what the cut leaves out."""
    tool_levels: tuple[int, ...] = ()
    is_repaired: bool = False


@dataclass(frozen=True, slots=True)
class Moment:
    """Where a prompt was read, and what had happened there by then. Only the counts' differences matter."""

    place: str = ""
    restarts: int = 0
    sleeps: int = 0
    switches: int = 0
    """From one conversation's request to another's."""


@dataclass(frozen=True, slots=True)
class Trace:
    client: Digests
    sent: Digests
    shaping: Shaping
    options: int
    """A digest of the request's other fields that a chat template may read."""
    moment: Moment
    tokens: int
    """As the server counted them."""


def digests_of(history: History) -> list[int]:
    return [entry.digest for entry in history.entries[history.start :]]
