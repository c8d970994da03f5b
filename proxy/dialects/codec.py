"""What each API's decoder and encoder must do. All that lies between them is in `proxy.reply`."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from proxy.dialects.events import Call, Content, Ending, Event, Stop
from proxy.dialects.jsontree import Json


@dataclass(frozen=True, slots=True)
class Prefill:
    """How far the server is with reading a prompt, in tokens."""

    total: int
    read: int
    """So far, with those that were cached."""
    cached: int


@dataclass(slots=True)
class ReplyReport:
    """What an upstream says about its own reply."""

    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    reply_tokens: int | None = None
    hit_limit: bool | None = None
    """Whether the reply ran out of room; None where the upstream's word on that can't be trusted."""
    finished: int = 0
    """Choices that came to an end."""
    ran_tools: bool = False
    """The provider ran tools of its own, so its usage is a sum over several prompts."""
    first_prompt_tokens: int | None = None
    """The size of the first of those prompts, which is the one that was sent."""
    prefill: Prefill | None = None

    @property
    def sent_tokens(self) -> int | None:
        return self.first_prompt_tokens if self.ran_tools else self.prompt_tokens


class Decoder(ABC):
    """Reads one attempt's answer. It takes any JSON object, and never raises."""

    def __init__(self) -> None:
        self.report = ReplyReport()
        self.stop = Stop.OTHER
        """It stays OTHER for an answer that never says why it ended."""
        self.envelope: Json = {}
        """The answer's fields around its content, as far as they have come."""
        self.reply_id = ""
        """Set where the SDK refuses a stream whose id changes."""
        self.is_stored = False
        """The provider stores the reply, so a later request may name its id."""
        self.is_malformed = False
        """The API's own SDK would refuse this stream, so it has to be written anew."""

    @abstractmethod
    def event(self, data: Json) -> Sequence[Event]:
        """What one event of a stream holds. It is never empty."""

    @abstractmethod
    def body(self, data: Json) -> Sequence[Event]:
        """The events that a stream of the same reply would have held."""

    def is_empty_event(self, data: Json) -> bool:
        """Whether this event belongs to the reply and adds nothing to it, though it may end it."""
        return False


class Encoder(ABC):
    """Writes one client's reply.

    It is told of each event that reaches the client as the upstream wrote it. So it can take over at any
    point, and go on in the blocks that the client has open.
    """

    def __init__(self, model: str, *, reports_usage: bool = True) -> None:
        self.model, self.reports_usage = model, reports_usage
        self.reply_id = ""
        """The id that the client has been given, where it must not change."""

    @abstractmethod
    def passed(self, data: Json) -> None:
        """The client has been sent this event of the upstream's."""

    @abstractmethod
    def adopt(self, envelope: Json) -> None:
        """Open the stream with these fields of the upstream's, unless it is open already."""

    @abstractmethod
    def keep_alive(self) -> bytes:
        """An event with no content. An SSE comment won't do, since some clients time out despite it."""

    @abstractmethod
    def thinking(self, text: str) -> bytes: ...

    @abstractmethod
    def text(self, text: str) -> bytes: ...

    @abstractmethod
    def end(self, calls: Sequence[Call], ending: Ending) -> bytes:
        """The calls, each whole, and all that closes the stream."""

    @abstractmethod
    def body(self, content: Content, ending: Ending) -> Json:
        """The whole reply, for a client that asked for no stream."""

    def passed_more(self, text: str) -> None:  # noqa: B027
        """The client has been sent an event that differs from the last one only in this text."""

    def block(self, block: Json) -> bytes:
        """A sealed or unknown block, in an API where a malformed stream may hold one."""
        return b""

    def without_usage(self, usage_event: Json) -> bytes:
        """What is left of a USAGE event for a client that did not ask for it."""
        return b""


def sse_event(data: Json, name: str | None = None) -> bytes:
    label = f"event: {name}\n" if name else ""
    return f"{label}data: {json.dumps(data)}\n\n".encode()


def without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def object_at(fields: Json, name: str) -> Json:
    value = fields.get(name)
    return value if isinstance(value, dict) else {}
