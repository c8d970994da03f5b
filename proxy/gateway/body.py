"""Receiving a request's body, within bounds of size and time."""

import asyncio
import zlib

from starlette.types import Receive

from proxy.errors import Failure, invalid
from proxy.pipeline.caller import ClientLeft
from proxy.upstream.link import Headers

MAX_BODY = 64 << 20
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


async def read_body(receive: Receive, headers: Headers, stall_seconds: float) -> bytes:
    """The body, decompressed. Its Content-Type is not looked at: `curl -d` sends a wrong one."""
    named = dict(headers)
    encoding = named.get(b"content-encoding", b"").strip().lower()
    if encoding not in (b"", b"identity", b"gzip", b"x-gzip", b"deflate"):
        raise Failure(415, "unsupported_encoding", "The request's Content-Encoding must be gzip or deflate.")
    _check_size(int(named.get(b"content-length", 0)))
    chunks, size, more = [], 0, True
    while more:
        try:
            async with asyncio.timeout(stall_seconds):
                message = await receive()
        except TimeoutError:
            raise Failure(408, "request_timeout", "The request's body stopped arriving.") from None
        if message["type"] == "http.disconnect":
            raise ClientLeft
        chunks.append(message.get("body", b""))
        _check_size(size := size + len(chunks[-1]))
        more = message.get("more_body", False)
    body = b"".join(chunks)
    return body if encoding in (b"", b"identity") else await asyncio.to_thread(_decompressed, body)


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
