"""The transport under httpx, which is aiohttp.

httpx's own transport takes more CPU for each request and for each chunk. Two middlewares change what aiohttp
does when a connection breaks. They use only its documented interface.
"""

import asyncio
import socket

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

_IDLE_SECONDS = 4  # llama-server closes an idle connection after 5
_LOOK_EVERY_SECONDS = 1.0
# With these options, a connection ends after 90 s without a sign of the other machine. TCP_KEEPALIVE is
# macOS's name for TCP_KEEPIDLE.
_TCP_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}


def transport(*, is_secure: bool, proxy: str | None, reuse_connections: bool) -> AiohttpTransport:
    """Make a transport. Without `reuse_connections`, each request gets a new connection and a single try."""

    def session() -> aiohttp.ClientSession:
        # Loading the certificates takes time and memory that plain HTTP has no use for.
        trust = httpx.create_ssl_context() if is_secure else False
        connector = aiohttp.TCPConnector(
            limit=0,
            keepalive_timeout=_IDLE_SECONDS if reuse_connections else None,
            force_close=not reuse_connections,
            ssl=trust,
            socket_factory=_socket_with_keep_alive,
        )
        middlewares = (_end_orphaned_body,) if reuse_connections else (_end_orphaned_body, _send_only_once)
        return aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), middlewares=middlewares
        )

    # `verify` applies only to a session that the transport makes itself. Ours brings its own certificates.
    return AiohttpTransport(verify=False, client=session, proxy=httpx.Proxy(proxy) if proxy else None)


def _socket_with_keep_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """Make a socket that notices a machine which has lost power, and so has closed no connection."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_KEEP_ALIVE.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


async def _send_only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Report a broken connection as an error on which aiohttp does not send a PUT or a DELETE again."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise  # nothing was sent, and the link must be able to tell
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(str(error)) from error


async def _end_orphaned_body(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Make the reading of a body fail if its connection has been closed under it.

    On bad chunked framing, aiohttp closes the connection but leaves the body's reader waiting for ever.
    """
    response = await send(request)
    _watch_connection(response)
    return response


def _watch_connection(response: aiohttp.ClientResponse) -> None:
    if response.connection is None:
        return  # the body has arrived whole, or the response has been closed
    if response.connection.closed:
        response.close()
    else:
        asyncio.get_running_loop().call_later(_LOOK_EVERY_SECONDS, _watch_connection, response)
