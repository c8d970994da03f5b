"""The description of a reply, and what the writers of the three APIs have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

Json = dict[str, Any]

SIGNATURE = "c2lnbmVk"
"""The signature that a provider attaches to its thinking, and expects back in the next request."""
_DELTA_CHARACTERS = 6


def _short_pieces(text: str) -> list[str]:
    return [text[start : start + _DELTA_CHARACTERS] for start in range(0, len(text), _DELTA_CHARACTERS)]


@dataclass(frozen=True)
class Said:
    """What a reply holds, whichever API it is written in."""

    text: str = ""
    thinking: str = ""
    calls: Sequence[tuple[str, Any]] = ()
    """Each call's tool name and arguments. Arguments that are a string are sent as they are."""
    prompt: int | None = None
    """The prompt's size in tokens. If it is None, the reply reports no usage."""
    cached: int | None = None
    """How many of the prompt's tokens were cached. If it is None, OpenAI's APIs report only the two sizes."""
    written: int = 4
    """The reply's size in tokens."""
    cut_off: bool = False
    """Whether a chat or Messages reply says that it ended at its cap."""
    is_incomplete: bool = False
    """Whether a Responses reply says so. OpenAI's do, and llama-server's never do."""
    has_timings: bool = False
    """Whether the last chunk of a chat stream has `timings`, as llama-server's does."""
    model: str = "m"
    id_suffix: str = ""
    """Text that ends every id in the reply, for a server whose ids must be unique."""
    split: Callable[[str], Sequence[str]] = _short_pieces
    """Splits the text, the thinking or a call's arguments into the deltas of a stream."""

    @property
    def has_text(self) -> bool:
        """Whether the reply has a text block. An empty one is left out beside thinking or calls."""
        return bool(self.text) or not (self.thinking or self.calls)

    @property
    def numbered_calls(self) -> list[tuple[str, str, str]]:
        """Each call's id, its tool name, and its arguments as text."""
        return [
            (f"call_{number}{self.id_suffix}", name, _as_text(arguments))
            for number, (name, arguments) in enumerate(self.calls)
        ]


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def sse(event: Json) -> bytes:
    """Frame one server-sent event. An event that has a `type` is named after it."""
    label = f"event: {event['type']}\n" if isinstance(event.get("type"), str) else ""
    return f"{label}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode(errors="backslashreplace")


class Writer(ABC):
    """Writes replies in one API, in the form that the API's official SDK expects."""

    name: ClassVar[str]
    path: ClassVar[str]

    @abstractmethod
    def reply(self, said: Said) -> Json:
        """Return the body of a reply that is not streamed."""

    @abstractmethod
    def events(self, said: Said, *, include_usage: bool = True) -> list[Json]:
        """Return the events of a stream. Only chat leaves its usage out when `include_usage` is false."""

    def frames(self, events: Iterable[Json]) -> list[bytes]:
        """Return a whole stream of these events, as the bytes of each."""
        return [sse(event) for event in events]
