"""The format of a recording's file: one JSON object on each line.

The first line gives the version. After it come pieces and turns. A piece is one message, tool or long value,
and is written once. A turn names its bodies' pieces by number. A file never refers to another.

Every later release must open version 1. Fields may be added to it, and a reader ignores unknown ones.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from proxy.dialects.jsontree import Json

VERSION = 1

_NAME = "elbowroom_recording"
_LONGEST_INLINE = 120  # bytes


class Unreadable(Exception):
    """A file that cannot be read. The message says why, and quotes nothing of the file."""


class Packer:
    """Writes one file's lines, and remembers which pieces it holds."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}

    @staticmethod
    def header(fields: Json) -> bytes:
        return _line({_NAME: VERSION} | fields)

    def lines(self, turn: Json, clean: Callable[[Any], Any]) -> bytes:
        """Give the lines of the new pieces and then of the turn. Each value passes through `clean` first."""
        lines: list[bytes] = []
        seen: dict[int, int] = {}  # a forwarded body shares most of its objects with the request

        def piece(value: Any) -> int:
            if id(value) not in seen:
                digest = hashlib.blake2b(_line(value), digest_size=16).digest()
                if digest not in self._numbers:
                    self._numbers[digest] = len(self._numbers)
                    lines.append(_line({"piece": self._numbers[digest], "value": clean(value)}))
                seen[id(value)] = self._numbers[digest]
            return seen[id(value)]

        def stored(value: Any) -> Json:
            if isinstance(value, list):
                return {"pieces": _ranges(map(piece, value))}
            return {"piece": piece(value)} if len(_line(value)) > _LONGEST_INLINE else {"value": value}

        def packed(body: Json) -> Json:
            return {name: stored(value) for name, value in body.items()}

        last = _line(clean(_with_bodies(turn, packed, stored)))
        return b"".join([*lines, last])


class Unpacker:
    """Reads one file, up to any line that a crash left half written."""

    def __init__(self, lines: Iterable[bytes]) -> None:
        objects = _objects(lines)
        self.header = next(objects, {})
        if type(version := self.header.get(_NAME)) is not int:
            raise Unreadable("it is not a recording")
        if version > VERSION:
            raise Unreadable(f"its format is version {version}, which needs a newer Elbowroom")
        self.turns: list[Json] = []
        """The file's turns, with their bodies still packed."""
        self._pieces: dict[int, Any] = {}
        for line in objects:
            if "piece" in line:
                self._pieces[line["piece"]] = line["value"]
            elif "turn" in line:
                self.turns.append(line)

    def unpacked(self, turn: Json) -> Json:
        def body(packed: Json) -> Json:
            return {name: self._value(stored) for name, stored in packed.items()}

        return _with_bodies(turn, body, self._value)

    def _value(self, stored: Json) -> Any:
        if "pieces" in stored:
            return [self._pieces[at] for first, last in stored["pieces"] for at in range(first, last + 1)]
        return self._pieces[stored["piece"]] if "piece" in stored else stored["value"]


def _with_bodies(turn: Json, body: Callable[[Json], Json], value: Callable[[Any], Any]) -> Json:
    """Convert the turn's bodies with `body`, and its cuts with `value`."""
    request = body(turn["request"])
    attempts = [each | {"body": body(each["body"]), "cut": value(each["cut"])} for each in turn["attempts"]]
    return turn | {"request": request, "attempts": attempts}


def _ranges(numbers: Iterable[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] + 1 == number:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ranges


def _line(value: Any) -> bytes:
    """Encode one line. Half of a surrogate pair, which UTF-8 can't hold, is written as its JSON escape."""
    return (
        json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace") + b"\n"
    )


def _objects(lines: Iterable[bytes]) -> Iterator[Json]:
    for line in lines:
        try:
            found = json.loads(line)
        except (ValueError, RecursionError):
            return
        if isinstance(found, dict):
            yield found
