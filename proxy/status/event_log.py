"""One conversation's last day: what happened to it and when, and how its last turn ended.

Trouble has room of its own, so no number of cuts pushes it out. An event that repeats within a few minutes is
kept once, with a count. The words are ours, and quote no prompt.
"""

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from enum import StrEnum, auto
from time import time as now

DAY = 86400

_MOST_TROUBLE, _MOST_OTHERS = 300, 1500
_REPEATS_WITHIN = 300  # seconds


class Kind(StrEnum):
    FAILED = auto()
    UNMENDED = auto()
    HUNG_UP = auto()
    HELD = auto()
    QUEUED = auto()
    PAUSED = auto()
    RESUMED = auto()
    FALLBACK = auto()
    MOVED = auto()
    CUT = auto()
    READ_AGAIN = auto()
    UNFIT = auto()
    DROPPED = auto()
    CONTINUED = auto()
    MENDED = auto()
    LOOP = auto()
    WRITE_STOPPED = auto()
    # These are only ever the ending.
    ANSWERED = auto()
    CALLED = auto()
    # These belong to no conversation.
    OUTAGE = auto()
    REFUSED = auto()


@dataclass(slots=True)
class Event:
    kind: Kind
    text: str
    is_trouble: bool = False
    subject: str = ""
    """If it is set, events of one kind with this subject are repeats, even if their words differ."""
    seconds: float | None = None
    """The length of a wait, and of all its repeats."""
    turn: int | None = None
    time: float = field(default_factory=now)
    last_time: float = field(default_factory=now)
    count: int = 1


class Diary:
    def __init__(self) -> None:
        self.ending: Event | None = None
        self._ending_asked_at = -math.inf
        self.revision = 0
        """It grows with each change, so that the page knows when to ask again."""
        self._trouble: deque[Event] = deque()
        self._others: deque[Event] = deque()
        self._latest: dict[tuple[Kind, str], Event] = {}
        self._lost_until = 0.0

    @property
    def trouble(self) -> list[Event]:
        since = now() - DAY
        return [event for event in self._trouble if event.last_time >= since]

    @property
    def events(self) -> list[Event]:
        """In order of time."""
        since = now() - DAY
        others = (event for event in self._others if event.last_time >= since)
        return sorted([*self.trouble, *others], key=lambda event: event.time)

    @property
    def totals(self) -> Counter[Kind]:
        totals: Counter[Kind] = Counter()
        for event in self.events:
            totals[event.kind] += event.count
        return totals

    @property
    def is_complete(self) -> bool:
        """False if the day had more events than are kept."""
        return self._lost_until < now() - DAY

    def end_with(self, ending: Event, asked_at: float) -> None:
        """A request that ends after a later one has, as when its server is slow to close, is not the last."""
        if asked_at >= self._ending_asked_at:
            self.ending, self._ending_asked_at = ending, asked_at

    def add(self, event: Event) -> None:
        self.revision += 1
        since = event.time - _REPEATS_WITHIN
        self._latest = {key: each for key, each in self._latest.items() if each.last_time >= since}
        if earlier := self._latest.get(_key(event)):
            earlier.count, earlier.last_time, earlier.text = earlier.count + 1, event.time, event.text
            earlier.seconds = event.seconds and event.seconds + (earlier.seconds or 0)
            return
        kept, most = (self._trouble, _MOST_TROUBLE) if event.is_trouble else (self._others, _MOST_OTHERS)
        kept.append(event)
        self._latest[_key(event)] = event
        while len(kept) > most or kept[0].last_time < event.time - DAY:
            lost = kept.popleft()
            self._lost_until = max(self._lost_until, lost.last_time)
            if self._latest.get(_key(lost)) is lost:
                del self._latest[_key(lost)]


def _key(event: Event) -> tuple[Kind, str]:
    return event.kind, event.subject or event.text
