"""Writing the client's stream, so that all attempts look like one reply.

Events go out whole and as the upstream wrote them, until something has to change. From then on the encoder
writes them. The first bytes that go out send the HTTP status too, so they wait while an error may still come.

The client gets each form of opening event once. It also gets one id, because the openai SDK refuses a stream
whose response changes its id. There is one exception. If a provider stores a reply unasked, and sends nothing
before the first keep-alive, the id does change, and the SDK's `responses.stream()` raises.
"""

import json
from collections.abc import Sequence

from proxy.dialects.codec import Decoder, Encoder
from proxy.dialects.events import Call, Ending, Event, EventKind
from proxy.reply import sse
from proxy.reply.source import Frame

_MOST_HELD = 1 << 16  # bytes before any content, after which the stream is opened anyway


class Outlet:
    """The client's side of a stream. Each method that returns bytes returns what to send now."""

    def __init__(self, encoder: Encoder, decoder: Decoder, *, asks_to_be_stored: bool = False) -> None:
        self._encoder, self._asks_to_be_stored = encoder, asks_to_be_stored
        self.is_verbatim = True
        self.has_content = False
        self.written = 0
        """How many of the draft's shown events the client has had."""
        self._has_sent = False
        self._openings: set[frozenset[str]] = set()
        """The keys of each opening event that the client has had."""
        self.begin(decoder)

    def begin(self, decoder: Decoder) -> None:
        """Start on an attempt's stream."""
        self._decoder, self._earlier_openings = decoder, frozenset(self._openings)
        self._ready: list[Frame] = []
        """The events that go out as soon as the HTTP status may be sent."""
        self._held: list[Frame] = []
        """The events that wait for the checks."""

    # Passing on the upstream's own events

    def relay(self, frame: Frame) -> None:
        """Make this event ready, with all that are held. An event with no content waits behind those."""
        if frame.is_content:
            self.has_content = True
            self._ready += self._held
            self._ready.append(frame)
            self._held.clear()
        elif self.has_content or frame.events[0].kind is not EventKind.OPENING or self._is_new(frame):
            (self._held or self._ready).append(frame)

    def hold(self, frame: Frame) -> None:
        self._held.append(frame)

    def close_blocks(self) -> None:
        """Make the ends of thinking and text ready, so that a client can show them while a call waits."""
        if self.has_content:
            self._ready += self._held
            self._held.clear()

    def release(self, *, may_open: bool) -> bytes:
        """Return the events that are ready. `may_open` is false once an attempt has ended."""
        if not self._ready or not (self.has_content or (may_open and self._may_send_status())):
            return b""
        return self._send()

    def release_all(self) -> bytes:
        self._ready += self._held
        return self._send()

    def before_error(self, error: bytes) -> bytes:
        """Return the ready events and then the error. Whatever waited for the checks is dropped."""
        is_bare = sse.data_of(error) is None  # clients skip such a line in a stream that has begun
        error = sse.event_of(error) if is_bare and self._has_sent else error
        return b"".join([frame.raw for frame in self._ready]) + error

    def keep_alive(self) -> bytes:
        """Return an event with no content. It fixes the reply's id, in an API where that must not change."""
        if self.is_verbatim and self._ready and self._decoder.reply_id and not self._encoder.reply_id:
            return self._send()  # the upstream's own opening, which was waiting for content
        if self._asks_to_be_stored and not (self._encoder.reply_id or self._decoder.reply_id):
            return b": waiting\n\n"  # a later request will name this reply, so its id must be the upstream's
        self._has_sent = True
        self._encoder.adopt(self._decoder.envelope)
        return self._encoder.keep_alive()

    def _is_new(self, opening: Frame) -> bool:
        return frozenset(opening.data or ()) not in self._earlier_openings

    def _may_send_status(self) -> bool:
        """Return whether to send events before any content. An opening with an id waits for that content."""
        has_opening = not self._decoder.reply_id and any(frame.data for frame in self._ready)
        return self._has_sent or has_opening or sum(len(frame.raw) for frame in self._ready) > _MOST_HELD

    def _send(self) -> bytes:
        frames, self._ready, self._has_sent = self._ready, [], True
        for frame in frames:
            if frame.data:
                self._encoder.passed(frame.data)
                if frame.events[0].kind is EventKind.OPENING:
                    self._openings.add(frozenset(frame.data))
            elif text := frame.events[0].text:
                self._encoder.passed_more(text)
        data = b"".join([frame.raw for frame in frames])
        theirs, ours = self._decoder.reply_id, self._encoder.reply_id
        if theirs == ours or not (theirs and ours) or self._decoder.is_stored:
            return data
        return data.replace(json.dumps(theirs).encode(), json.dumps(ours).encode())

    # Writing the stream anew

    def take_over(self) -> None:
        """Have the encoder write the rest of the stream, and drop the upstream's unsent events."""
        self.is_verbatim, self._ready, self._held = False, [], []

    def write(self, shown: Sequence[Event]) -> bytes:
        """Encode those of the draft's shown events that the client has not had."""
        if len(shown) <= self.written:
            return b""
        events, self.written = shown[self.written :], len(shown)
        self.has_content = self._has_sent = True
        self._encoder.adopt(self._decoder.envelope)
        return b"".join([self._encode(event) for event in events])

    def end(self, text: str, calls: Sequence[Call], ending: Ending) -> bytes:
        self._encoder.adopt(ending.envelope)
        return (self._encoder.text(text) if text else b"") + self._encoder.end(calls, ending)

    def _encode(self, event: Event) -> bytes:
        if event.block:
            return self._encoder.block(event.block)
        if not event.text:
            return b""
        return (self._encoder.text if event.kind is EventKind.TEXT else self._encoder.thinking)(event.text)
