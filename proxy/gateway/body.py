"""Receiving a request's body, within bounds of size and time, and a bound on all bodies together."""

import asyncio
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.types import Receive

from proxy.errors import Failure, invalid
from proxy.pipeline.caller import ClientLeft
from proxy.upstream.link import Headers

MAX_BODY = 64 << 20
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_SMALL_BODY = 1 << 20


class BodyMemory:
    """The bytes of all the bodies in memory. Large ones leave an eighth, so they can't shut out the rest."""

    def __init__(self, limit: int) -> None:
        self.held = 0
        self._limit = limit

    def check(self, size: int, own: int = 0) -> None:
        """Raise a Failure unless a body of this size fits, of which `own` bytes are held already."""
        limit = self._limit if size <= _SMALL_BODY else self._limit - self._limit // 8
        if self.held > own and self.held - own + size > limit:
            message = "The bodies of the requests under way have filled max_body_memory. Try again shortly."
            raise Failure(503, "overloaded", message, retry_after=2)

    @contextmanager
    def lease(self) -> Iterator["BodyLease"]:
        lease = BodyLease(self)
        try:
            yield lease
        finally:
            self.held -= lease.size


class BodyLease:
    """One body's memory. It grows as bytes arrive, so a length that is only announced takes nothing."""

    def __init__(self, bodies: BodyMemory) -> None:
        self.size = 0
        self._bodies = bodies

    def expect(self, size: int) -> None:
        _check_size(size)
        self._bodies.check(size, self.size)

    def grow_to(self, size: int) -> None:
        self.expect(size)
        self._bodies.held += size - self.size
        self.size = size


async def read_body(receive: Receive, headers: Headers, stall_seconds: float, lease: BodyLease) -> bytes:
    """The body, decompressed. Its Content-Type is not looked at: `curl -d` sends a wrong one."""
    named = dict(headers)
    encoding = named.get(b"content-encoding", b"").strip().lower()
    if encoding not in (b"", b"identity", b"gzip", b"x-gzip", b"deflate"):
        raise Failure(415, "unsupported_encoding", "The request's Content-Encoding must be gzip or deflate.")
    lease.expect(int(named.get(b"content-length", 0)))
    chunks, more = [], True
    while more:
        try:
            async with asyncio.timeout(stall_seconds):
                message = await receive()
        except TimeoutError:
            raise Failure(408, "request_timeout", "The request's body stopped arriving.") from None
        if message["type"] == "http.disconnect":
            raise ClientLeft
        chunks.append(message.get("body", b""))
        lease.grow_to(lease.size + len(chunks[-1]))
        more = message.get("more_body", False)
    body = b"".join(chunks)
    if encoding not in (b"", b"identity"):
        body = await asyncio.to_thread(_decompressed, body)
        lease.grow_to(len(body))
    return body


def _decompressed(body: bytes) -> bytes:
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        plain = inflater.decompress(body, MAX_BODY + 1)
    except zlib.error:
        raise invalid("The request's body is not compressed as its Content-Encoding says.") from None
    _check_size(len(plain))
    if not inflater.eof:
        raise invalid("The request's compressed body is cut off.")
    return plain


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise Failure(413, "request_too_large", f"The request's body is larger than {MAX_BODY >> 20} MiB.")
