"""Fuzzes the framing of server-sent events.

However the bytes arrive, the proxy must find the same events as the standard's algorithm.
"""

import re

from lab.fuzz.draw import Draw
from proxy.reply import sse

_BOM = b"\xef\xbb\xbf"
_FRAGMENTS = (
    *(b"\n", b"\n\n", b"\r", b"\r\n", b"\r\n\r\n", b"data: ", b"data:", b"data", b"event: x", b": comment"),
    *(b" ", b'{"a":1}', b"[DONE]", "\u2028".encode(), b"\x0b\x0c\x1c\x85", b"\xff"),
)


def check(draw: Draw) -> None:
    fragments = (draw.raw(4) if draw.one_in(8) else draw.pick(_FRAGMENTS) for _ in range(draw.below(40)))
    text = b"".join(fragments).replace(_BOM, b"").replace(b"error", b"")  # `error:` is llama-server's own
    stream = _BOM * draw.one_in(8) + text
    framer, fed, passed = sse.Framer(), b"", b""
    found: list[bytes | None] = []
    for piece in draw.pieces(stream):
        whole = framer.feed(piece)
        fed, passed = fed + piece, passed + whole
        events = sse.split(whole)
        found += map(sse.data_of, events)
        assert passed + framer.rest == fed, "bytes were lost or changed"
        assert b"".join(events) == whole, "splitting lost bytes"
        assert [data for data in found if data is not None] == _dispatched(passed), "the events differ"
        assert _dispatched(passed + b"\n\n") == _dispatched(passed), "half an event was passed on"
        assert fed.endswith(b"\r") or _dispatched(fed) == _dispatched(passed), "a whole event was held back"


def _dispatched(stream: bytes) -> list[bytes]:
    """Return the data of each complete event, by the algorithm in the HTML standard."""
    events: list[bytes] = []
    data: list[bytes] = []
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(_BOM))[:-1]:
        if not line and data:
            events.append(b"\n".join(data))
            data = []
        elif line == b"data" or line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
    return events
