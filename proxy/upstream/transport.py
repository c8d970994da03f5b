"""The transport under httpx: aiohttp, which takes half the CPU of httpx's own for each request and chunk."""

import asyncio
import socket
from functools import partial

import aiohttp
import httpx
from aiohttp.connector import Connection
from httpx_aiohttp import AiohttpTransport

_IDLE_SECONDS = 4  # llama-server closes a connection after 5
# A connection ends after 90 s without a sign of the other machine. macOS calls the first option
# TCP_KEEPALIVE.
_TCP_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}


def transport(*, is_secure: bool, proxy: str | None, reuse_connections: bool) -> AiohttpTransport:
    def session() -> aiohttp.ClientSession:
        # Loading the certificates takes time and memory that plain HTTP has no use for.
        trust = httpx.create_ssl_context() if is_secure else False
        idle = _IDLE_SECONDS if reuse_connections else None
        connector = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=idle, force_close=not idle, ssl=trust, socket_factory=_probing_socket
        )
        made = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), response_class=_Response
        )
        # aiohttp sends a PUT or a DELETE again if its connection breaks, and has no public switch for that.
        made._retry_connection = reuse_connections
        return made

    # `verify` is for a session that the transport makes itself. Ours brings its own certificates.
    return AiohttpTransport(verify=False, client=session, proxy=httpx.Proxy(proxy) if proxy else None)


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A machine that loses power closes no connection, so TCP has to find out that it is gone."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_KEEP_ALIVE.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


class _Response(aiohttp.ClientResponse):
    """On bad chunked framing aiohttp closes the connection, but leaves the body's reader waiting for ever."""

    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        protocol = connection.protocol
        await super().start(connection)
        body = self.content
        if (
            protocol is None
            or body.is_eof()
            or "chunked" not in self.headers.get("transfer-encoding", "").lower()
        ):
            return self
        if (closed := protocol.closed) is None:
            _fail(body)
            return self
        closed.remove_done_callback(_retrieve)
        closed.add_done_callback(_retrieve)
        closed.add_done_callback(on_close := partial(_fail, body))
        body.on_eof(lambda: _forget(closed, on_close))
        return self


def _fail(body: aiohttp.StreamReader, _: object = None) -> None:
    if not body.is_eof() and body.exception() is None:
        body.set_exception(
            aiohttp.ClientPayloadError("The connection closed in the middle of a chunked body.")
        )


def _forget(closed: asyncio.Future[None], callback: partial[None]) -> None:
    closed.remove_done_callback(callback)  # the connection may serve many more responses


def _retrieve(closed: asyncio.Future[None]) -> None:
    """Read the exception, or asyncio would log a reset that comes while the connection is idle."""
    if not closed.cancelled():
        closed.exception()
