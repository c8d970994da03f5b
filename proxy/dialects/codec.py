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
    """The tokens that have been read so far, including the cached ones."""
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
    """How many of the reply's choices have ended."""
    ran_tools: bool = False
    """Whether the provider ran tools of its own, so that its usage is a sum over several prompts."""
    first_prompt_tokens: int | None = None
    """The size of the first of several prompts, which is the one that the proxy sent."""
    prefill: Prefill | None = None

    @property
    def sent_tokens(self) -> int | None:
        return self.first_prompt_tokens if self.ran_tools else self.prompt_tokens


class Decoder(ABC):
    """Reads one attempt's answer. It takes any JSON object, and never raises."""

    def __init__(self) -> None:
        self.report = ReplyReport()
        self.stop = Stop.OTHER
        """Why the reply ended. It stays OTHER for an answer that never says."""
        self.envelope: Json = {}
        """The answer's fields around its content, as far as they have come."""
        self.reply_id = ""
        """The reply's id, in an API whose SDK refuses a stream that changes its id."""
        self.is_stored = False
        """Whether the provider stores the reply, so that a later request may name its id."""
        self.is_malformed = False
        """Whether the API's own SDK would refuse this stream, so that it has to be written anew."""

    @abstractmethod
    def event(self, data: Json) -> Sequence[Event]:
        """Return the events that one server-sent event holds. There is always at least one."""

    @abstractmethod
    def body(self, data: Json) -> Sequence[Event]:
        """Return the events that a stream of this whole reply would have held."""

    def is_empty_event(self, data: Json) -> bool:
        """Return whether this event belongs to the reply and adds nothing to it. It may end the reply."""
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
        """Note that the client has been sent this event of the upstream's."""

    @abstractmethod
    def adopt(self, envelope: Json) -> None:
        """Take the upstream's fields for the stream's opening, unless the stream is open already."""

    @abstractmethod
    def keep_alive(self) -> bytes:
        """Return an event with no content. Some clients time out if they get only SSE comments."""

    @abstractmethod
    def thinking(self, text: str) -> bytes: ...

    @abstractmethod
    def text(self, text: str) -> bytes: ...

    @abstractmethod
    def end(self, calls: Sequence[Call], ending: Ending) -> bytes:
        """Return the events for the calls, each whole, and those that close the stream."""

    @abstractmethod
    def body(self, content: Content, ending: Ending) -> Json:
        """Return the whole reply, for a client that asked for no stream."""

    def passed_more(self, text: str) -> None:  # noqa: B027
        """Note that the client has been sent an event that differs from the last one only in this text."""

    def block(self, block: Json) -> bytes:
        """Return the events for a sealed or unknown block. Only an API with malformed streams needs this."""
        return b""

    def without_usage(self, usage_event: Json) -> bytes:
        """Return what is left of a USAGE event for a client that did not ask for the usage."""
        return b""


def sse_event(data: Json, name: str | None = None) -> bytes:
    label = f"event: {name}\n" if name else ""
    return f"{label}data: {json.dumps(data)}\n\n".encode()


def without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def object_at(fields: Json, name: str) -> Json:
    value = fields.get(name)
    return value if isinstance(value, dict) else {}
