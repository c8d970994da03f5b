"""The cuts that one conversation has been sent under, for the status page and the log.

A cut is noted when a prompt first has it, so it shows even if that request is never answered. It is in force
only once a turn has been answered under it.
"""

import asyncio
import logging
import pickle
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from secrets import token_hex
from typing import cast

from proxy.compactor.cut import Cut
from proxy.compactor.description import Message, Run, Totals, describe, folded
from proxy.compactor.fetches import repeats_hidden_call
from proxy.history.timeline import Timeline
from proxy.history.view import Role

log = logging.getLogger("elbowroom")

_CUTS_KEPT = 10
_FIRST_ROWS, _LAST_ROWS = 100, 300
_MOST_GROUPS = 24

Group = tuple[Role, tuple[str, ...] | None]
"""A role and its tools. None stands for all the tools that are too rare to list."""


@dataclass(frozen=True, slots=True)
class CutMap:
    """What a cut does to each message, for the status page. Its size is bounded, whatever the history's."""

    rows: tuple[Message | Run, ...]
    groups: dict[Group, Totals]

    @classmethod
    def of(cls, messages: Sequence[Message]) -> "CutMap":
        rows = list(folded(messages))
        if len(rows) > _FIRST_ROWS + _LAST_ROWS + 1:
            rows[_FIRST_ROWS:-_LAST_ROWS] = [Run.of(rows[_FIRST_ROWS:-_LAST_ROWS])]
        groups: defaultdict[Group, list[Message]] = defaultdict(list)
        for message in messages:
            groups[message.role, message.tools].append(message)
        with_tools = sorted((group for group in groups if group[1]), key=lambda group: -len(groups[group]))
        for role, tools in with_tools[_MOST_GROUPS:]:
            groups[role, None] += groups.pop((role, tools))
        return cls(tuple(rows), {group: Totals.of(members) for group, members in groups.items()})


@dataclass(slots=True)
class CutRecord:
    time: float
    turn: int
    """The first turn that was to be sent under the cut, counted from 1."""
    before: int | None
    """The prompt's size before the cut. None if the cut was made for another request with this history."""
    after: int
    totals: Totals
    shortened_tools: int
    has_summary: bool
    unfit: int
    made_at: int
    shape: int
    packed_map: bytes
    """The `CutMap`, pickled and compressed to a twentieth of its memory."""
    id: str = field(default_factory=lambda: token_hex(8))
    """A random name for the cut, so that a link to it shows no other cut after a restart."""
    first_used: int | None = None
    """The first turn that was answered under it."""

    @property
    def map(self) -> CutMap:
        return cast(CutMap, pickle.loads(zlib.decompress(self.packed_map)))


class CutHistory:
    def __init__(self, label: str) -> None:
        self.latest: deque[CutRecord] = deque(maxlen=_CUTS_KEPT)
        self.count = 0
        self.in_force: CutRecord | None = None
        self.read_again_in = 0
        """The last turn whose newest step had asked again for something that a cut hid."""
        self._last_answered = Cut()
        self._label = label
        self._has_warned = False

    async def note(self, timeline: Timeline, cut: Cut, turn: int, *, before: int | None, after: int) -> None:
        """Note the cut that the conversation's latest prompt has. `before` and `after` are its sizes."""
        if repeats_hidden_call(timeline, self._last_answered):
            self.read_again_in = turn
        if _unfit(cut) and not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s: the model keeps reading %d files that do not fit the window together; it has been "
                "told to take them one at a time, but this task needs a larger window",
                *(self._label, cut.unfit),
            )
        if not self._find(cut):
            # The thread is a worker's because a long history has thousands of calls to read. The shield is
            # for a client that leaves meanwhile: its retry finds the cut, but not the size before it.
            await asyncio.shield(self._add(timeline, cut, turn, before, after))

    def note_answer(self, cut: Cut, turn: int) -> None:
        self._last_answered, self.in_force = cut, self._find(cut) if cut else None
        if self.in_force and self.in_force.first_used is None:
            self.in_force.first_used = turn

    def _find(self, cut: Cut) -> CutRecord | None:
        shape = _shape(cut)
        return next((record for record in self.latest if record.shape == shape), None)

    async def _add(self, timeline: Timeline, cut: Cut, turn: int, before: int | None, after: int) -> None:
        totals, packed_map = await asyncio.to_thread(_described, timeline, cut)
        if self._find(cut):
            return  # a request that ran beside this one was quicker
        record = CutRecord(
            time=time.time(),
            turn=turn,
            before=before,
            after=after,
            totals=totals,
            shortened_tools=sum(map(bool, cut.tools.levels)),
            has_summary=bool(cut.summary),
            unfit=_unfit(cut),
            made_at=cut.made_at,
            shape=_shape(cut),
            packed_map=packed_map,
        )
        log.info("%s: %s", self._label, _in_words(record))
        if self.latest and (self.latest[-1].turn, self.latest[-1].made_at) == (turn, cut.made_at):
            # A replay had to cut deeper, and the model never saw the first cut.
            self.latest[-1] = replace(record, before=self.latest[-1].before)
        else:
            self.latest.append(record)
            self.count += 1


def _unfit(cut: Cut) -> int:
    """How many files to report as not fitting together. One repeated read is too little to report."""
    return cut.unfit if len(cut.fetches) > 1 else 0


def _shape(cut: Cut) -> int:
    """A digest that stays the same while a cut is in force, even as excerpts are added to it."""
    return hash(tuple((step.start, step.stop, step.weight) for step in cut.steps))


def _described(timeline: Timeline, cut: Cut) -> tuple[Totals, bytes]:
    messages = describe(timeline, cut)
    return Totals.of(messages), zlib.compress(pickle.dumps(CutMap.of(messages)))


def _in_words(record: CutRecord) -> str:
    if record.before is None:
        return f"an earlier cut leaves {record.after} tokens; {record.totals}"
    return f"cut from {record.before} to {record.after} tokens; {record.totals}"
