"""What a recording holds of one request. The field names are those of version 1 of the file format."""

from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from proxy.dialects.jsontree import Json


@dataclass(frozen=True)
class FateRun:
    """What a cut did to the client's messages from `first` to `last`, which are counted from 1."""

    first: int
    last: int
    fate: str
    reason: str | None


@dataclass(frozen=True)
class RecordedCut:
    runs: list[FateRun]
    """A message that is in no run stayed whole."""


@dataclass(frozen=True)
class RecordedAttempt:
    server: str
    retry: str | None
    """The name of the retry that this attempt was made for."""
    changes: list[str]
    window: int | None
    tokens: int
    """The prompt's size by the server's count, or else by ours."""
    cut: RecordedCut
    body: Json


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Reply:
    """The reply that the client got, over all attempts."""

    thinking: str
    text: str
    calls: list[Call]
    blocks: list[Any]
    """Signed blocks, and blocks of a type that we don't know."""
    stop: str


@dataclass(frozen=True)
class Entry:
    turn: int
    time: float
    api: str
    error: str | None
    request: Json
    attempts: list[RecordedAttempt]
    reply: Reply

    @staticmethod
    def from_json(line: Json) -> "Entry":
        """Ignore unknown fields, and raise a ValueError if a known one is missing or has the wrong type."""
        return _validator().validate_python(line)

    def to_json(self) -> Json:
        """Give the entry as JSON. The bodies are shared with the entry, because copying them is slow."""
        attempts = [vars(attempt) | {"cut": asdict(attempt.cut)} for attempt in self.attempts]
        return vars(self) | {"attempts": attempts, "reply": asdict(self.reply)}


@cache
def _validator() -> TypeAdapter[Entry]:
    return TypeAdapter(Entry)
