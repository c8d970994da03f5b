"""What happened to one conversation in the last day, and how its last request ended.

Trouble is kept apart from other events, so that no number of cuts pushes it out. An event that repeats within
a few minutes is kept once, with a count. No event quotes a prompt.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from time import time as now

from proxy.status.schema import EventKind

DAY = 86400

_TROUBLE_KEPT, _OTHER_EVENTS_KEPT = 300, 1500
_REPEAT_SECONDS = 300


@dataclass(slots=True)
class Event:
    kind: EventKind
    text: str
    is_trouble: bool = False
    subject: str = ""
    """What the event is about. Two events of one kind and subject are repeats, even if their texts differ."""
    seconds: float | None = None
    """The length of a wait, added up over its repeats."""
    turn: int | None = None
    time: float = field(default_factory=now)
    last_time: float = field(default_factory=now)
    count: int = 1

    @property
    def repeat_key(self) -> tuple[EventKind, str]:
        return self.kind, self.subject or self.text


class EventLog:
    def __init__(self) -> None:
        self.ending: Event | None = None
        self.revision = 0
        """How many events have been added, repeats included."""
        self._ending_arrived = -math.inf
        self._trouble: deque[Event] = deque()
        self._others: deque[Event] = deque()
        self._repeatable: dict[tuple[EventKind, str], Event] = {}
        """The events that are recent enough for a repeat to be merged into them."""
        self._dropped_until = 0.0

    @property
    def trouble(self) -> list[Event]:
        return _of_last_day(self._trouble)

    @property
    def events(self) -> list[Event]:
        """All events of the last day, the earliest first."""
        return sorted([*self.trouble, *_of_last_day(self._others)], key=lambda event: event.time)

    @property
    def is_complete(self) -> bool:
        """False if the day had more events than are kept."""
        return self._dropped_until < now() - DAY

    def set_ending(self, ending: Event, arrived: float) -> None:
        """Keep the ending of the request that arrived last, even if an earlier request ends after it."""
        if arrived >= self._ending_arrived:
            self.ending, self._ending_arrived = ending, arrived

    def add(self, event: Event) -> None:
        self.revision += 1
        since = event.time - _REPEAT_SECONDS
        self._repeatable = {key: each for key, each in self._repeatable.items() if each.last_time >= since}
        if earlier := self._repeatable.get(event.repeat_key):
            earlier.count += 1
            earlier.last_time, earlier.text = event.time, event.text
            earlier.seconds = event.seconds and event.seconds + (earlier.seconds or 0)
            return
        kept, most = (
            (self._trouble, _TROUBLE_KEPT) if event.is_trouble else (self._others, _OTHER_EVENTS_KEPT)
        )
        kept.append(event)
        self._repeatable[event.repeat_key] = event
        while len(kept) > most or kept[0].last_time < event.time - DAY:
            dropped = kept.popleft()
            self._dropped_until = max(self._dropped_until, dropped.last_time)
            if self._repeatable.get(dropped.repeat_key) is dropped:
                del self._repeatable[dropped.repeat_key]


def _of_last_day(events: deque[Event]) -> list[Event]:
    since = now() - DAY
    return [event for event in events if event.last_time >= since]
