"""Framing server-sent events as bytes, so that what is forwarded is exactly what came."""

import re

from proxy.errors import bad_gateway

MAX_EVENT = 32 << 20
# A carriage return at the very end may yet be followed by its line feed.
_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?=[^\n])){2}")
_LINE_END = re.compile(rb"\r\n|\r|\n")
_PLAIN_EVENT = re.compile(rb"(?:event: [\w.]+\n)?data: (.*)\n\n")
_LONGEST_BLANK_LINE = 4


class Framer:
    def __init__(self) -> None:
        self.rest = bytearray()
        """The start of an event whose end has not come."""

    def feed(self, chunk: bytes) -> bytes:
        """Return the bytes of the events that this chunk completes."""
        if not self.rest and chunk.endswith(b"\n\n"):
            return chunk
        searched = max(len(self.rest) - _LONGEST_BLANK_LINE, 0)
        self.rest += chunk
        end = max((found.end() for found in _BLANK_LINE.finditer(self.rest, searched)), default=0)
        whole = bytes(self.rest[:end])
        del self.rest[:end]
        if len(self.rest) > MAX_EVENT:
            raise bad_gateway(f"The upstream sent an event larger than {MAX_EVENT >> 20} MiB.")
        return whole


def split(events: bytes) -> list[bytes]:
    if b"\r" not in events:  # the fast path, since nearly all servers end their lines with a bare line feed
        *whole, rest = events.split(b"\n\n")
        ended = [event + b"\n\n" for event in whole]
        return [*ended, rest] if rest else ended
    ends = [found.end() for found in _BLANK_LINE.finditer(events)]
    return [
        events[start:end] for start, end in zip([0, *ends], [*ends, len(events)], strict=True) if start < end
    ]


def data_of(event: bytes) -> bytes | None:
    """Return the event's data, or None for a comment."""
    if b"\r" not in event and (plain := _PLAIN_EVENT.fullmatch(event)):
        return plain[1]
    data = []
    for line in _LINE_END.split(event.removeprefix(b"\xef\xbb\xbf")):
        name, _, value = line.partition(b":")
        if name == b"error":  # how older builds of llama-server fail in mid-stream
            return b'{"error":' + value + b"}"
        if name == b"data":
            data.append(value.removeprefix(b" "))
    return b"\n".join(data) if data else None


def event_of(data: bytes) -> bytes:
    return b"".join([b"data: %b\n" % line for line in _LINE_END.split(data.strip())]) + b"\n"
