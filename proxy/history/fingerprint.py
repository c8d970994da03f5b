"""A history reduced to hashes, so that a later request can be compared with it and no text has to be kept.

Recognising a conversation, finding its cut, estimating its next prompt and explaining a cache miss all use
this one fingerprint.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress, count
from operator import ne, xor


@dataclass(frozen=True, slots=True)
class Fingerprint:
    tools: int
    """The digest of the tool list."""
    has_tools: bool
    system: tuple[int, ...]
    """The digest of each part of the system prompt."""
    messages: Sequence[int]
    """The digest of each entry after the system prompt."""
    turn_marks: Sequence[int]
    """`turn_marks[n]` identifies what the assistant said in its first n turns.

    Clients edit the other messages: they move reminders, prune old results and put the date in the system
    prompt. The assistant's turns stay as they were, so these marks recognise a history through such edits.
    """

    @property
    def fixed(self) -> int:
        """One digest for the system prompt and the tools."""
        return hash((self.tools, self.system))

    @property
    def turns(self) -> int:
        """How many turns the assistant has had."""
        return len(self.turn_marks) - 1

    def messages_shared_with(self, other: "Fingerprint") -> int:
        """How many messages the two histories have in common at their start."""
        differences = compress(count(), map(ne, self.messages, other.messages))
        return next(differences, min(len(self.messages), len(other.messages)))

    def turns_shared_with(self, other: "Fingerprint") -> int:
        """How many of the assistant's turns the two histories have in common at their start."""
        turns = range(1, min(self.turns, other.turns) + 1)
        return bisect_left(turns, True, key=lambda turn: self.turn_marks[turn] != other.turn_marks[turn])


def prefix_marks(digests: Iterable[int]) -> Sequence[int]:
    """Hash each prefix of the digests. Item n of the result identifies the first n digests, in order."""
    return array("q", accumulate(map(hash, enumerate(digests)), xor, initial=0))
