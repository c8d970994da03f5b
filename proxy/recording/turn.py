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
from typing import NamedTuple

from proxy.budget.counting import estimate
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
from proxy.recording.reading import requests_of

_BEFORE_CHANGE, _LINE_SHOWN = 40, 160  # characters
_IN_PLACE = {Kind.MEDIA: "(an attachment)", Kind.SEALED: "(a sealed block)"}


class Difference(NamedTuple):
    """The first line that the client has changed in what it had sent the turn before."""

    where: str
    before: str
    after: str


@dataclass(frozen=True)
class RecordedTurn:
    entry: Json
    earlier: Json | None = None
    """That of the turn before, if it is still there."""
    attempt_number: int | None = None
    """Counted from 1. None is the last."""

    @classmethod
    def find(cls, path: Path, turn: int) -> list["RecordedTurn"]:
        """One for each request that was made for this turn."""
        earlier = requests_of(path, turn - 1)
        return [cls(entry, earlier[-1] if earlier else None) for entry in requests_of(path, turn)]

    @cached_property
    def attempt(self) -> Json | None:
        """None if the request was never forwarded."""
        attempts: list[Json] = self.entry["attempts"]
        return attempts[(self.attempt_number or 0) - 1] if attempts else None

    @cached_property
    def request(self) -> Request:
        return _read(self.entry, self.entry["request"])

    @cached_property
    def sent(self) -> Request | None:
        return _read(self.entry, self.attempt["body"]) if self.attempt else None

    @cached_property
    def messages(self) -> list[Message]:
        """The client's, each with its fate."""
        messages = describe(self.request.timeline, Cut())
        for run in self.attempt["cut"]["runs"] if self.attempt else ():
            fate, reason = Fate[run["fate"].upper()], Reason.__members__.get((run["reason"] or "").upper())
            for index in range(run["first"] - 1, run["last"]):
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
        before, now = _read(self.earlier, self.earlier["request"]), self.request
        pairs = [
            ("the system prompt", *map(system_of, (before, now))),
            ("the tools", *map(tools_of, (before, now))),
        ]
        for index, (old, new) in enumerate(zip(before.history.entries, now.history.entries, strict=False)):
            if old.digest != new.digest:
                pairs.append(
                    (f"message {index + 1}", *(text_of(each.history, index) for each in (before, now)))
                )
                break
        return next((_first_line(where, old, new) for where, old, new in pairs if old != new), None)

    @cached_property
    def _files(self) -> Files:
        return Files(read_steps(self.request.timeline))


def prompt_of(request: Request) -> Iterator[tuple[str, str]]:
    """The role and the text of each message, after any system prompt that the API keeps apart."""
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
    return "\n".join(map(_said, history.parts(index)))


def _said(part: Part) -> str:
    return f"{part.tool} {part.text}" if part.kind in CALLS else _IN_PLACE.get(part.kind, part.text)


def _read(entry: Json, body: Json) -> Request:
    reader = Reader({dialect.name: dialect for dialect in DIALECTS}[entry["api"]], estimate)
    return Request(reader, body, Timeline(reader.history(body)))


def _first_line(where: str, old: str, new: str) -> Difference:
    pairs = zip_longest(old.split("\n"), new.split("\n"))
    before, after = next([line or "" for line in pair] for pair in pairs if pair[0] != pair[1])
    same = sum(1 for _ in takewhile(bool, map(eq, before, after)))
    start = max(same - _BEFORE_CHANGE, 0)
    return Difference(where, before[start : start + _LINE_SHOWN], after[start : start + _LINE_SHOWN])
