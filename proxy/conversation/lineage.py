"""Telling from a request's content whether it belongs to a conversation, since clients send no id.

A history is known by what the assistant said in it, which the fingerprint's turn marks identify.
"""

from enum import Enum, auto
from itertools import takewhile

from proxy.history.fingerprint import Fingerprint
from proxy.history.timeline import Timeline
from proxy.history.view import Role

_EXAMPLE_TURNS = 8  # a first request may hold so many that all its client's conversations share
_BRANCHES_LEFT = 8
_OPENING_MESSAGES, _OPENING_ENDS, _OPENING_WORDS = 4, 1000, 64


def opening_words(timeline: Timeline) -> frozenset[int]:
    """A sample of the words at either end of the first messages. Similar texts share most of the sample."""
    first = zip(timeline.indices, timeline.entries[:_OPENING_MESSAGES], strict=False)
    texts = [
        timeline.history.text(index) for index, _ in takewhile(lambda at: at[1].role is Role.USER, first)
    ]
    words = " ".join(f"{text[:_OPENING_ENDS]} {text[-_OPENING_ENDS:]}" for text in texts).split()
    return frozenset(sorted(map(hash, set(words)))[:_OPENING_WORDS])


def likeness(words: frozenset[int], others: frozenset[int]) -> float:
    """The share of their words that two openings have in common."""
    return len(words & others) / max(len(words | others), 1)


class Relation(Enum):
    """How a request is related to a conversation with the same opening. The closest relation is first."""

    RETRY = auto()
    """The request repeats the last one, which got no whole reply."""
    NEXT_TURN = auto()
    SAME = auto()
    """The request belongs in another way: it is some turns on, asks for a reply again, or rewinds."""
    BRANCH = auto()
    """The request has gone its own way after a common past, so its prompt is partly in the cache."""
    TWIN = auto()
    """The request is of another conversation that began in the same way."""
    UNRELATED = auto()


class Lineage:
    """Where one conversation's history stands, and the branches that it left by rewinding.

    A rewind and a second agent that forks the history look alike until a branch that was left goes on. Then
    the conversation stays with the branch that has had more requests.
    """

    def __init__(self, first: Fingerprint) -> None:
        self.latest = first
        self.has_continued = False
        self.awaits_retry = False
        self._opening = min(first.turns, _EXAMPLE_TURNS)
        self._requests = 1
        """How many requests the latest branch has had."""
        self._left: dict[tuple[int, int], int] = {}
        """How many requests each abandoned branch had, by its number of turns and its last mark."""

    def relation_of(self, request: Fingerprint, *, is_busy: bool) -> tuple[Relation, int]:
        """How the request is related to this history, and how many turns the two share.

        `is_busy` says whether the conversation has a request under way.
        """
        latest, shared = self.latest, self.latest.turns_shared_with(request)
        if request.system != latest.system and request.has_tools != latest.has_tools:
            return Relation.UNRELATED, 0  # a request on the side, such as for a title or a summary
        if left := self._branch_of(request, shared):
            is_ours = self._left[left] >= self._requests
            return Relation.SAME if is_ours else Relation.BRANCH, left[0]
        if shared < latest.turns:
            if shared <= self._opening:
                return Relation.TWIN, shared
            return Relation.BRANCH if is_busy else Relation.SAME, shared
        if request.turns > shared:
            return Relation.NEXT_TURN if request.turns == shared + 1 else Relation.SAME, shared
        return self._relation_of_repeat(request, is_busy), shared

    def leads_to(self, request: Fingerprint) -> bool:
        """A quick look at whether the request stands where the last one did, or one turn on."""
        marks = self.latest.turn_marks
        return marks[-1] in request.turn_marks[-2:] and len(request.turn_marks) - len(marks) in (0, 1)

    def follow(self, request: Fingerprint) -> None:
        """Move on to a request that belongs to this conversation."""
        latest, shared = self.latest, self.latest.turns_shared_with(request)
        left = self._branch_of(request, shared)
        if left or shared < latest.turns:
            requests = self._left.pop(left) if left else 0
            self._left[latest.turns, latest.turn_marks[-1]] = self._requests
            self._left = dict(list(self._left.items())[-_BRANCHES_LEFT:])
            self._requests = requests
        self._requests += 1
        self.has_continued |= request.turn_marks[-1] != latest.turn_marks[-1]
        self.latest = request

    def _relation_of_repeat(self, request: Fingerprint, is_busy: bool) -> Relation:
        if self.awaits_retry and not is_busy:
            return Relation.RETRY
        if self.has_continued:
            return Relation.SAME
        has_new_tools = request.tools != self.latest.tools and request.system == self.latest.system
        is_twin = is_busy or (request.turns <= self._opening and not has_new_tools)
        return Relation.TWIN if is_twin else Relation.SAME

    def _branch_of(self, request: Fingerprint, shared: int) -> tuple[int, int] | None:
        """The abandoned branch that the request goes on from, or None if it goes on from the latest."""
        least = shared + (shared == self.latest.turns)
        held = (left for left in self._left if least <= left[0] <= request.turns)
        return max((left for left in held if request.turn_marks[left[0]] == left[1]), default=None)
