"""Decoding one attempt's answer into events, and knowing how it ended."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from pydantic_core import from_json

from proxy.dialects.codec import Decoder
from proxy.dialects.events import LAST, PING, UNKNOWN, Event, EventKind
from proxy.dialects.jsontree import Json, try_parse
from proxy.reply import sse

Reread = Callable[[Json], Event | None]
"""Returns what an event before any content means from this kind of server, or None for the usual meaning."""

_DONE = b"[DONE]"
_DELTAS = (EventKind.THINKING, EventKind.TEXT, EventKind.ARGUMENTS)
_NOT_CONTENT = (EventKind.OPENING, EventKind.PING, EventKind.USAGE, EventKind.LAST, EventKind.ERROR)


class State(Enum):
    WAITING = auto()  # only openings and pings have come
    FLOWING = auto()
    COMPLETE = auto()
    EMPTY = auto()  # the stream ended before any content
    FAILED = auto()  # the stream ended in an error event
    BROKEN = auto()  # the stream stopped in the middle of its content
    STOPPED = auto()  # the proxy has stopped reading the stream


class Frame(NamedTuple):
    """One server-sent event."""

    raw: bytes
    data: Json | None
    """The parsed data. It is None if that is not JSON, or if `_Delta` read the event without parsing it."""
    events: Sequence[Event]

    @property
    def is_content(self) -> bool:
        return self.events[0].kind not in _NOT_CONTENT


class _Delta(NamedTuple):
    """A shortcut for reading an event that differs from the one before it only in its text, as most do.

    It holds the bytes before and after that text, so that only the text has to be parsed.
    """

    before: bytes
    after: bytes
    event: Event

    @classmethod
    def of(cls, raw: bytes, event: Event) -> "_Delta | None":
        before, found, after = raw.partition(quoted := b'"%b"' % event.text.encode(errors="replace"))
        is_plain = found and event.text and "\\" not in event.text and '"' not in event.text
        return cls(before, after, event) if is_plain and after and quoted not in after else None

    def read(self, raw: bytes) -> Event | None:
        before, after, event = self
        if not (raw.startswith(before) and raw.endswith(after)):
            return None
        try:
            text = from_json(raw[len(before) : -len(after)], cache_strings=False)
        except ValueError:
            return None
        return Event(event.kind, text, event.key) if text and type(text) is str else None


class Source:
    def __init__(self, decoder: Decoder, choices: int = 1, reread: Reread | None = None) -> None:
        self.decoder, self._choices, self._reread = decoder, choices, reread
        self.state = State.WAITING
        self.progress = 0
        """How many events with content have come. From llama-server, each is about one token."""
        self.error = b""
        """The data of the error event."""
        self.last_words = b""
        """The error event and all that followed it, as they came."""
        self._framer = sse.Framer()
        self._like_the_last: _Delta | None = None

    @property
    def is_over(self) -> bool:
        return self.state is not State.FLOWING and self.state is not State.WAITING

    def feed(self, chunk: bytes) -> list[Frame]:
        """Return the events that this chunk completes. An error event and all after it go to `last_words`."""
        if self._like_the_last and not self._framer.rest and (event := self._like_the_last.read(chunk)):
            self.progress += 1
            return [Frame(chunk, None, (event,))]
        return [frame for raw in sse.split(self._framer.feed(chunk)) if (frame := self._read(raw))]

    def end(self) -> list[Frame]:
        """End the stream. Return a last event that lacks only its blank line, and drop half an event."""
        rest, last = bytes(self._framer.rest), None
        data = sse.data_of(rest)
        if data is None and self.state is State.WAITING and try_parse(rest):
            self._fail(rest, rest)  # a bare JSON error in place of a stream
        elif rest and (data is None or data.strip() == _DONE or try_parse(data) is not None):
            last = self._read(rest)
            if data == self.error:
                self.last_words += b"\n\n"  # the SDKs drop an event that lacks its blank line
        if self.state is State.FLOWING and self.decoder.report.finished < self._choices:
            self.state, last = State.BROKEN, None
        self._close()
        return [last] if last else []

    def read_whole(self, body: Json) -> Sequence[Event]:
        events = self.decoder.body(body)
        self.state = State.FAILED if events and events[0].kind is EventKind.ERROR else State.COMPLETE
        return events

    def _read(self, raw: bytes) -> Frame | None:
        self._like_the_last = None
        if self.state is State.FAILED:
            self.last_words += raw
            return None
        if (data := sse.data_of(raw)) is None:
            return Frame(raw, None, (PING,))
        if (parsed := try_parse(data)) is None:
            frame = Frame(raw, None, (LAST if data.strip() == _DONE else UNKNOWN,))
        else:
            frame = Frame(raw, parsed, self.decoder.event(parsed))
            if self.state is State.WAITING and self._reread and frame.is_content:
                frame = Frame(raw, parsed, (meant,)) if (meant := self._reread(parsed)) else frame
        if frame.is_content:
            self.progress += 1
            if self.state is State.WAITING:
                self.state = State.FLOWING
        if (kind := frame.events[-1].kind) is EventKind.ERROR:
            self._fail(raw, data)
            return None
        if kind is EventKind.LAST:
            self._close()
        elif kind in _DELTAS and len(frame.events) == 1 and self.state is State.FLOWING:
            self._like_the_last = _Delta.of(raw, frame.events[0])
        return frame

    def _fail(self, raw: bytes, data: bytes) -> None:
        self.state, self.error, self.last_words = State.FAILED, data, raw

    def _close(self) -> None:
        if not self.is_over:
            self.state = State.COMPLETE if self.state is State.FLOWING else State.EMPTY
