"""The repairs that one account's requests have needed, so that later ones are sent once.

A repair expires, because a model may be replaced under its name. If it is still needed, it is found again at
the price of one replay, and gives the same prompt as before.
"""

from proxy.dialects.request import Request
from proxy.dialects.rewrites.checksum import FirstLine, first_line_of
from proxy.lru import LRU
from proxy.repairs.flaw import Repair
from proxy.repairs.table import CHECKSUM

_LIFETIME_SECONDS = 3600
_CONVERSATIONS = 512
_MOST_REPAIRS = 256  # for the account, and for each conversation


class LearnedRepairs:
    def __init__(self) -> None:
        self._shared: dict[Repair, float] = {}
        self._own: LRU[int, dict[Repair, float]] = LRU(_CONVERSATIONS)
        self._first_lines: LRU[tuple[int, int], tuple[FirstLine, frozenset[int]]] = LRU(_CONVERSATIONS)

    def active(self, now: float, conversation: int | None = None) -> frozenset[Repair]:
        own = self._own.get(conversation, {}) if conversation is not None else {}
        return frozenset(
            repair for book in (self._shared, own) for repair, expiry in book.items() if now < expiry
        )

    def learn(self, repair: Repair, now: float, conversation: int | None = None) -> None:
        """With a conversation, it holds for that one alone."""
        book = self._shared if conversation is None else self._own.get_or_add(conversation, dict)
        book.pop(repair, None)
        book[repair] = now + _LIFETIME_SECONDS
        if len(book) > _MOST_REPAIRS:
            del book[next(iter(book))]

    def watch_for_checksums(self, request: Request, now: float, conversation: int) -> None:
        """A value that changes once may matter, like a commit. One that changes twice running does not."""
        if (line := first_line_of(request)) is None:
            return
        before, had_changed = self._first_lines.get((conversation, line.frame), (line, frozenset[int]()))
        pairs = enumerate(zip(before.values, line.values, strict=False))
        changed = frozenset(number for number, (old, new) in pairs if old != new)
        self._first_lines[conversation, line.frame] = line, changed
        for number in changed & had_changed:
            self.learn(Repair(CHECKSUM, (line.frame, number)), now, conversation)
