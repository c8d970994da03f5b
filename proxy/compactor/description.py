"""What a cut does to each message: the one description that the status page, the log and `explain` share.

The description names roles and tools, and holds nothing that anyone said.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from proxy.compactor.cut import Cut, Fate, Reason
from proxy.history.timeline import Timeline
from proxy.history.view import CALLS, History, Role

_LONGEST_TOOL_NAME = 40
_TOOLS_NAMED = 4  # of one message
_SHOWN_AT_EACH_END = 2  # of a long run of messages that are gone
_LONGEST_RUN = 6


@dataclass(frozen=True, slots=True)
class Message:
    number: int
    """The message's place in the request's history array, counted from 1."""
    role: Role
    tools: tuple[str, ...]
    """The tools that the message calls, or whose results it holds. The names are the client's own text."""
    tokens: int
    """The estimated size of the message as the client sent it."""
    fate: Fate
    reason: Reason | None
    """Why the message stays. None if it is gone, or if it is one that no cut touches."""


@dataclass(frozen=True, slots=True)
class Run:
    """Messages in a row that are not listed one by one."""

    number: int
    """The number of the first message."""
    count: int
    tokens: int
    fate: Fate | None
    """The fate that the messages share, or None if their fates differ."""

    @classmethod
    def of(cls, rows: Sequence["Message | Run"]) -> "Run":
        fate = rows[0].fate if len({row.fate for row in rows}) == 1 else None
        count = sum(row.count if isinstance(row, Run) else 1 for row in rows)
        return cls(rows[0].number, count, sum(row.tokens for row in rows), fate)


@dataclass(frozen=True, slots=True)
class Totals:
    whole: int
    shortened: int
    gone: int

    @classmethod
    def of(cls, messages: Sequence[Message]) -> "Totals":
        counts = Counter(message.fate for message in messages)
        return cls(counts[Fate.WHOLE], counts[Fate.SHORTENED], counts[Fate.GONE])

    def __str__(self) -> str:
        count = self.whole + self.shortened + self.gone
        return f"of {count} messages, {self.whole} whole, {self.shortened} shortened, {self.gone} gone"


def describe(timeline: Timeline, cut: Cut) -> list[Message]:
    """Describe what this cut does to each message of the timeline's history."""
    history = timeline.history
    fates = dict(zip(timeline.indices, cut.fates(), strict=False))
    return [
        Message(index + 1, entry.role, tools, entry.weight, *fates.get(index, (Fate.WHOLE, None)))
        for index, (entry, tools) in enumerate(zip(history.entries, _tools(history), strict=True))
    ]


def folded(messages: Sequence[Message]) -> Iterator[Message | Run]:
    """Yield the messages, folding the middle of each long run of cut messages into one row."""
    for fate, grouped in groupby(messages, key=lambda message: message.fate):
        run, end = list(grouped), _SHOWN_AT_EACH_END
        if fate is Fate.GONE and len(run) > _LONGEST_RUN:
            yield from run[:end]
            yield Run.of(run[end:-end])
            yield from run[-end:]
        else:
            yield from run


def _tools(history: History) -> Iterator[tuple[str, ...]]:
    called: dict[str, str] = {}  # a result names only its call's id, and a later call may use the id again
    for index, entry in enumerate(history.entries):
        calls = [part for part in history.parts(index) if part.kind in CALLS] if entry.calls else []
        called |= {call.call_id: call.tool for call in calls}
        names = [call.tool for call in calls] + [called.get(call_id, "") for call_id in entry.results]
        yield tuple(dict.fromkeys(name[:_LONGEST_TOOL_NAME] for name in names if name))[:_TOOLS_NAMED]
