"""What a reply is made of, in any API. Decoders turn JSON into these values, and encoders turn them back."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from proxy.dialects.jsontree import Json


class EventKind(Enum):
    OPENING = auto()  # says only that a reply will come
    PING = auto()  # says nothing at all
    BOUNDARY = auto()  # opens or closes a block of thinking or text
    THINKING = auto()
    TEXT = auto()
    CALL = auto()  # the start of a call
    ARGUMENTS = auto()
    SEALED = auto()  # signed or encrypted thinking, which must reach the client as it is
    UNKNOWN = auto()  # content of a kind that the proxy doesn't know
    STOP = auto()  # says why the reply ended
    USAGE = auto()
    LAST = auto()  # the stream's last event
    ERROR = auto()


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    arguments: str = ""
    """JSON as the model wrote it, which may be broken. For a free-form tool it is any text."""
    is_freeform: bool = False
    extra: Json = field(default_factory=dict)
    """The call's other fields, such as a provider's signature."""


class Event(NamedTuple):
    kind: EventKind
    text: str = ""
    key: object = None
    """The value that ties an ARGUMENTS event to its CALL event."""
    call: Call | None = None
    block: Json | None = None
    """A SEALED or UNKNOWN block, where the reply holds it whole."""


class Stop(Enum):
    """Why a reply ended."""

    DONE = auto()  # the model ended its turn
    LIMIT = auto()  # the reply met a cap or the window
    OTHER = auto()  # such as a content filter; the upstream's own word for it is passed on


@dataclass(frozen=True, slots=True)
class Content:
    """A reply as the client is to get it."""

    thinking: str = ""
    text: str = ""
    calls: tuple[Call, ...] = ()
    blocks: tuple[Json, ...] = ()
    """The sealed and unknown blocks, as they came."""


@dataclass(frozen=True, slots=True)
class Usage:
    prompt: int
    cached: int | None
    written: int


@dataclass(frozen=True, slots=True)
class Ending:
    stop: Stop
    usage: Usage | None
    """The usage of all the attempts together."""
    envelope: Json
    """The upstream's own fields around the content, such as the model's name and its timings."""


OPENING, PING, BOUNDARY = Event(EventKind.OPENING), Event(EventKind.PING), Event(EventKind.BOUNDARY)
SEALED, UNKNOWN, STOP = Event(EventKind.SEALED), Event(EventKind.UNKNOWN), Event(EventKind.STOP)
USAGE, LAST, ERROR = Event(EventKind.USAGE), Event(EventKind.LAST), Event(EventKind.ERROR)
