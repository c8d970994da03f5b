"""The state of one streamed reply, across all the attempts and keep-alives that go into it.

The rules:

- Events go out as they arrive and as they came. Only whole events go out, so an error can follow any of them.
- Until content has gone out, the request can be replayed. An error or an end at that stage is held back.
- The client sees one reply. It gets each form of opening once, and one id, because the openai SDK refuses a
  stream whose response changes its id. But if a provider stores a reply unasked and sends nothing before
  the first keep-alive, the id does change, and the SDK's `responses.stream()` raises.
"""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto

from proxy.dialects.base import Dialect, ReplyReport, Signal
from proxy.dialects.jsontree import Json, try_parse
from proxy.relay import sse

_DONE = b"[DONE]"
_MOST_HELD = 1 << 16

Reread = Callable[[Json], Signal | None]
"""What an event before any content means from this server, if not what it does from others."""


class State(Enum):
    WAITING = auto()  # the client has had openings and keep-alives at most
    REJECTED = auto()  # an error came before any content
    EMPTY = auto()  # the stream ended before any content
    FLOWING = auto()
    COMPLETE = auto()
    FAILED = auto()  # an error came after content, and the client has had it
    BROKEN = auto()  # the stream stopped in the middle of its content


class Input(Enum):
    CONTENT = auto()
    ERROR = auto()
    LAST_EVENT = auto()
    HANG_UP = auto()


# Any other input leaves the state as it is. A replay starts again from WAITING.
_TRANSITIONS = {
    (State.WAITING, Input.CONTENT): State.FLOWING,
    (State.WAITING, Input.ERROR): State.REJECTED,
    (State.WAITING, Input.LAST_EVENT): State.EMPTY,
    (State.WAITING, Input.HANG_UP): State.EMPTY,
    (State.FLOWING, Input.ERROR): State.FAILED,
    (State.FLOWING, Input.LAST_EVENT): State.COMPLETE,
    (State.FLOWING, Input.HANG_UP): State.BROKEN,
    (State.COMPLETE, Input.ERROR): State.FAILED,
}
_WITHOUT_CONTENT = (State.WAITING, State.REJECTED, State.EMPTY)


@dataclass(slots=True)
class _Source:
    """One attempt's stream."""

    choices: int = 1
    hidden: Collection[Signal] = ()
    """The events that we have asked for, and the client has not."""
    redact: Callable[[bytes], bytes] = bytes
    reread: Reread | None = None
    had: frozenset[frozenset[str]] = frozenset()
    """The forms of opening, by their keys, that earlier attempts gave the client."""
    opened: set[frozenset[str]] = field(default_factory=set)
    framer: sse.Framer = field(default_factory=sse.Framer)
    reply_id: bytes = b""
    is_stored: bool = False


class Relay:
    """Each method that returns bytes returns what to send to the client now."""

    def __init__(self, dialect: Dialect, *, is_stored: bool = False) -> None:
        self._dialect, self._is_stored = dialect, is_stored
        self._openings: set[frozenset[str]] = set()
        self._has_sent = False
        self._client_id = b""  # by which the client knows the reply, once a keep-alive has told it one
        self._start(_Source())

    def begin(
        self,
        choices: int,
        hidden: Collection[Signal],
        redact: Callable[[bytes], bytes],
        reread: Reread | None = None,
    ) -> None:
        """Start on an attempt's stream."""
        assert not self.has_content, "a reply whose content has gone out cannot be replayed"
        self._start(_Source(choices, hidden, redact, reread, frozenset(self._openings)))

    def _start(self, source: _Source) -> None:
        self._source = source
        self.state = State.WAITING
        self.report = ReplyReport()
        self.error = b""
        """The data of the error event, once the state is REJECTED or FAILED."""
        self.held = b""
        """What has come and not gone out."""

    @property
    def has_content(self) -> bool:
        return self.state not in _WITHOUT_CONTENT

    @property
    def is_over(self) -> bool:
        return self.state is not State.FLOWING and self.state is not State.WAITING

    def keep_alive(self, model: str) -> bytes:
        """An event that says nothing. It settles the reply's id, where the dialect has one."""
        source = self._source
        if self.state is State.WAITING and source.reply_id and not self._client_id:
            self._client_id = source.reply_id
            return self._release(b"")  # the upstream's own opening, which was waiting for content
        event = self._dialect.keep_alive(model, first=not self._client_id)
        own_id = self._id_in(try_parse(sse.data_of(event) or b"") or {})
        if own_id and self._is_stored and not self._client_id:
            return b": waiting\n\n"  # a later request will name this reply, so its id must be the upstream's
        self._client_id = self._client_id or own_id
        self._has_sent = True
        return event.replace(own_id, self._client_id)

    def feed(self, chunk: bytes) -> bytes:
        events = self._source.framer.feed(chunk)
        if self.state is State.FLOWING and not self._dialect.notable.search(events) and _DONE not in events:
            return events  # nearly every chunk, which is why it is not parsed
        return self._release(b"".join([self._read(event) for event in sse.split(events)]))

    def end(self) -> bytes:
        """The upstream has no more to send. A last event may lack its blank line; half of one is dropped."""
        rest, last = bytes(self._source.framer.rest), b""
        data = sse.data_of(rest)
        if data is None and self.state is State.WAITING and try_parse(rest):
            # An error that is no event at all. Clients skip such a line in a stream that has begun.
            last = self._fail(sse.event_of(rest) if self._has_sent else rest, rest)
        elif data is None or data.strip() == _DONE or try_parse(data) is not None:
            last = self._read(rest)
            if data == self.error:
                last += b"\n\n"  # or the SDKs would drop the error, and take the stream for whole
        self._move(Input.LAST_EVENT if self.report.finished >= self._source.choices else Input.HANG_UP)
        return b"" if self.state is State.BROKEN else self._release(last)

    def _move(self, happened: Input) -> None:
        self.state = _TRANSITIONS.get((self.state, happened), self.state)

    def _read(self, event: bytes) -> bytes:
        """Move on by one event. Returns it as the client is to get it."""
        data = sse.data_of(event)
        if data is None or self.state in (State.REJECTED, State.EMPTY):
            return event
        if data.strip() == _DONE:
            self._move(Input.LAST_EVENT)
            return event
        if (parsed := try_parse(data)) is None:
            self._move(Input.CONTENT)
            return event
        signal, reread = self._dialect.read_event(parsed, self.report), self._source.reread
        if reread and signal is Signal.CONTENT and self.state is State.WAITING:
            signal = reread(parsed) or signal
        match signal:
            case Signal.ERROR:
                return self._fail(event, data)
            case Signal.USAGE if signal in self._source.hidden:
                return self._dialect.without_usage(parsed)
            case Signal.PROGRESS if signal in self._source.hidden:
                return b""
            case Signal.OPENING | Signal.PROGRESS if self.state is State.WAITING:
                return event if self._is_new_opening(parsed) else b""
            case Signal.CONTENT:
                self._move(Input.CONTENT)
            case Signal.LAST:
                self._move(Input.CONTENT)
                self._move(Input.LAST_EVENT)
            case Signal.END:
                self._move(Input.LAST_EVENT)
        return event

    def _fail(self, event: bytes, data: bytes) -> bytes:
        self.error = data
        self._move(Input.ERROR)
        return self._source.redact(event)

    def _release(self, events: bytes) -> bytes:
        """These events and those held before them, unless it is too early to spend the status line."""
        source = self._source
        self.held += events
        is_due = self._has_sent or self._client_id or source.opened or len(self.held) > _MOST_HELD
        if not (self.has_content or (self.state is State.WAITING and is_due)):
            return b""
        out, self.held = self.held, b""
        self._has_sent = self._has_sent or bool(out)
        self._openings |= source.opened
        if source.reply_id and self._client_id and not source.is_stored:
            return out.replace(source.reply_id, self._client_id)
        return out

    def _is_new_opening(self, opening: Json) -> bool:
        """Take note of an opening. One that gives an id is held until content shows that the id is final."""
        if not (reply_id := self._id_in(opening)):
            self._source.opened.add(frozenset(opening))
        else:
            self._source.reply_id, self._source.is_stored = reply_id, self._dialect.is_stored(opening)
        return frozenset(opening) not in self._source.had

    def _id_in(self, event: Json) -> bytes:
        """The reply's id as the event spells it, or nothing."""
        reply_id = self._dialect.reply_id(event)
        return json.dumps(reply_id).encode() if reply_id else b""
