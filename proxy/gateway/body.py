"""Receives a request's body within limits of size and time, and limits the memory of all bodies together."""

import asyncio
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.types import Receive

from proxy.errors import Failure, TooLarge, invalid
from proxy.gateway.caller import ClientLeft
from proxy.upstream.link import Headers

MAX_BODY = 512 << 20  # agents resend every screenshot, and one a minute comes to 340 MiB in eight hours
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_SMALL_BODY = 1 << 20
_UNPACKED_AT_ONCE = 4 << 20
_RETRY_AFTER = 15  # seconds; agents try only a few times, and a reply that holds memory takes a while


class BodyMemory:
    """Counts the bytes of all the bodies in memory. An eighth of the limit is kept for small bodies."""

    def __init__(self, limit: int) -> None:
        self._leases: set[BodyLease] = set()
        self._limit = limit
        self.held = 0

    def check(self, size: int, own: int = 0) -> None:
        """Raise a Failure unless a body of this size fits, of which `own` bytes are held already."""
        total, kept = self.held - own + size, self._limit // 8
        if total <= self._limit - kept:
            return
        large = sum(lease.size for lease in self._leases if lease.size > _SMALL_BODY)
        if size <= _SMALL_BODY:
            fits = total <= self._limit or total - large <= kept or self.held == own
        else:
            fits = large == (own if own > _SMALL_BODY else 0)  # one large body may pass the bound alone
        if not fits:
            message = "The bodies of the requests under way have filled max_body_memory. Try again shortly."
            raise Failure(503, "overloaded", message, retry_after=_RETRY_AFTER)

    @contextmanager
    def lease(self) -> Iterator["BodyLease"]:
        self._leases.add(lease := BodyLease(self))
        try:
            yield lease
        finally:
            self._leases.remove(lease)
            self.held -= lease.size


class BodyLease:
    """One body's memory. It grows as bytes arrive, so a length that is only announced takes nothing."""

    def __init__(self, bodies: BodyMemory) -> None:
        self.size = 0
        self._bodies = bodies

    def expect(self, size: int) -> None:
        """Raise a Failure unless the body may grow to this size."""
        if size > MAX_BODY:
            raise TooLarge(f"The request's body is larger than {MAX_BODY >> 20} MiB.")
        self._bodies.check(size, self.size)

    def grow_to(self, size: int) -> None:
        self.expect(size)
        self._bodies.held += size - self.size
        self.size = size


async def read_body(receive: Receive, headers: Headers, stall_seconds: float, lease: BodyLease) -> bytes:
    """Receive the body and decompress it. Its Content-Type is ignored, since `curl -d` sends a wrong one."""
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
        del chunks
        body = await _decompressed(body, lease)
    return body


async def _decompressed(packed: bytes, lease: BodyLease) -> bytes:
    """Unpack a body piece by piece, and grow the lease with each. A few bytes may unpack to very many."""
    inflater, pieces, size = zlib.decompressobj(_GZIP_OR_ZLIB), [], 0
    while not inflater.eof:
        try:
            piece = await asyncio.to_thread(inflater.decompress, packed, _UNPACKED_AT_ONCE)
        except zlib.error:
            raise invalid("The request's body is not compressed as its Content-Encoding says.") from None
        if not (piece or inflater.eof):
            raise invalid("The request's compressed body is cut off.")
        pieces.append(piece)
        packed, size = inflater.unconsumed_tail, size + len(piece)
        lease.grow_to(size)
    return b"".join(pieces)
