"""What the model got in a recorded turn: its prompt, the fate of each message and file, and what had changed.

Nothing is simulated. The prompt is the body that was forwarded, and the fates are those that were recorded.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile, zip_longest
from operator import eq
from pathlib import Path

from proxy.budget.counting import estimate
from proxy.compactor.clip import one_line
from proxy.compactor.cut import Cut, Fate, Reason
from proxy.compactor.description import Message, describe
from proxy.compactor.files import Files
from proxy.compactor.steps import read_steps
from proxy.dialects import DIALECTS
from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, text_at
from proxy.dialects.reader import Reader
from proxy.dialects.request import Request
from proxy.history.timeline import Timeline
from proxy.history.view import CALLS, History, Kind, Part
from proxy.recording.entry import Entry, RecordedAttempt
from proxy.recording.reading import entries

_BEFORE_CHANGE, _LINE_SHOWN = 40, 160  # characters
_PLACEHOLDERS = {Kind.MEDIA: "(an attachment)", Kind.SEALED: "(a sealed block)"}


@dataclass(frozen=True)
class Difference:
    """The first line that the client has changed in what it had sent the turn before."""

    where: str
    before: str
    after: str


@dataclass(frozen=True)
class RecordedTurn:
    entry: Entry
    earlier: Entry | None = None
    """The last entry of the turn before, if the recording still has it."""
    attempt_number: int | None = None
    """The attempt to describe, counted from 1. None means the last."""

    @classmethod
    def find(cls, path: Path, turn: int) -> list["RecordedTurn"]:
        """Read each request that was made for this turn."""
        earlier = list(entries(path, turn - 1))
        return [cls(entry, earlier[-1] if earlier else None) for entry in entries(path, turn)]

    @cached_property
    def attempt(self) -> RecordedAttempt | None:
        """The chosen attempt, or None if the request was never forwarded."""
        attempts = self.entry.attempts
        return attempts[(self.attempt_number or 0) - 1] if attempts else None

    @cached_property
    def request(self) -> Request:
        return _as_request(self.entry, self.entry.request)

    @cached_property
    def sent(self) -> Request | None:
        return _as_request(self.entry, self.attempt.body) if self.attempt else None

    @cached_property
    def messages(self) -> list[Message]:
        """The client's messages, each with its fate."""
        messages = describe(self.request.timeline, Cut())
        for run in self.attempt.cut.runs if self.attempt else ():
            fate, reason = Fate[run.fate.upper()], Reason.__members__.get((run.reason or "").upper())
            for index in range(run.first - 1, run.last):
                messages[index] = replace(messages[index], fate=fate, reason=reason)
        return messages

    @cached_property
    def files(self) -> dict[str, Fate]:
        """What became of the latest text of each file that the history shows."""
        if self.sent is None:
            return {}
        history, indices, fates = self.sent.history, self.request.timeline.indices, {}
        shown = "\0".join(part.text for at in range(len(history.entries)) for part in history.parts(at))
        for path in self._files.views:
            # A message that was shortened may have lost only another call's result.
            pieces = [
                (self.messages[indices[piece.position]].fate, piece) for piece in self._files.pieces(path)
            ]
            own = {
                Fate.WHOLE if fate is Fate.SHORTENED and piece.text in shown else fate
                for fate, piece in pieces
            }
            if own:
                fates[path] = own.pop() if len(own) == 1 else Fate.SHORTENED
        return fates

    @cached_property
    def paths(self) -> dict[int, list[str]]:
        """The files whose text each message holds, by its number."""
        found: defaultdict[int, list[str]] = defaultdict(list)
        for path, views in self._files.views.items():
            for position in {piece.position for view in views for piece in view.pieces}:
                found[self.request.timeline.indices[position] + 1].append(path)
        return dict(found)

    @cached_property
    def difference(self) -> Difference | None:
        if self.earlier is None:
            return None
        before, now = _as_request(self.earlier, self.earlier.request), self.request
        pairs = [
            ("the system prompt", system_of(before), system_of(now)),
            ("the tools", tools_of(before), tools_of(now)),
        ]
        for index, (old, new) in enumerate(zip(before.history.entries, now.history.entries, strict=False)):
            if old.digest != new.digest:
                pairs.append(
                    (f"message {index + 1}", text_of(before.history, index), text_of(now.history, index))
                )
                break
        return next((_first_changed_line(where, old, new) for where, old, new in pairs if old != new), None)

    @cached_property
    def _files(self) -> Files:
        return Files(read_steps(self.request.timeline))


def prompt_of(request: Request) -> Iterator[tuple[str, str]]:
    """Yield the role and text of each message, after any system prompt that the API keeps apart."""
    if system := system_of(request):
        yield "system", system
    for index, entry in enumerate(request.history.entries):
        yield entry.role.name.lower(), text_of(request.history, index)


def system_of(request: Request) -> str:
    system = request.body.get(request.dialect.system_field or "")
    return system if isinstance(system, str) else "\n".join(text_at(each, "text") for each in objects(system))


def tools_of(request: Request) -> str:
    tools = request.body.get("tools") or request.body.get("functions")
    return json.dumps(tools, indent=2, ensure_ascii=False) if tools else ""


def text_of(history: History, index: int) -> str:
    return "\n".join(map(_text_of_part, history.parts(index)))


def beginning_of(history: History, index: int, characters: int, prefix: str = "") -> str:
    """Give the start of a message's text on one line."""
    return one_line(prefix + text_of(history, index)[:400], characters)


def _text_of_part(part: Part) -> str:
    return f"{part.tool} {part.text}" if part.kind in CALLS else _PLACEHOLDERS.get(part.kind, part.text)


def _as_request(entry: Entry, body: Json) -> Request:
    reader = Reader({dialect.name: dialect for dialect in DIALECTS}[entry.api], estimate)
    return Request(reader, body, Timeline(reader.history(body)))


def _first_changed_line(where: str, old: str, new: str) -> Difference:
    pairs = zip_longest(old.split("\n"), new.split("\n"))
    before, after = next([line or "" for line in pair] for pair in pairs if pair[0] != pair[1])
    same = sum(1 for _ in takewhile(bool, map(eq, before, after)))
    start = max(same - _BEFORE_CHANGE, 0)
    return Difference(where, before[start : start + _LINE_SHOWN], after[start : start + _LINE_SHOWN])
