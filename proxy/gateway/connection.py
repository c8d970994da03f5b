"""A client's connection. This subclass of uvicorn's HTTP protocol mends four things in it:

- It waits for ever for a client that never finishes its headers, goes on with a refused upload, or stops
  reading.
- It holds headers of any size.
- It drops the body of a request that offers an upgrade, as every request from Java's client does.
- It gives an application no way to break off a response without an error in the log.
"""

import asyncio
from collections.abc import Callable
from typing import Any

import httptools
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

IDLE_SECONDS = 75  # longer than clients keep a connection, so that we never close one as it is reused
MAX_HEAD = 1 << 20
_CONNECTION = (b"connection", b"proxy-connection")  # with either, an `upgrade` header is an offer
_HANG_UP = "elbowroom.hang_up"
_BUFFER = "elbowroom.buffer"


def hang_up_of(scope: Scope) -> Callable[[], object]:
    """Return a function that closes this request's connection once all that was written has gone out.

    Under another ASGI server the function does nothing, and the unfinished response has the same effect.
    """
    hang_up: Callable[[], object] = scope.get(_HANG_UP, lambda: None)
    return hang_up


def buffer_of(scope: Scope) -> Callable[[int | None], object]:
    """Return a function that sets how many bytes may wait for this client before a write blocks."""
    buffer: Callable[[int | None], object] = scope.get(_BUFFER, lambda _: None)
    return buffer


class Connection(HttpToolsProtocol):
    def __init__(self, stall_seconds: float, **uvicorn: Any) -> None:
        super().__init__(**uvicorn)
        self._stall_seconds = stall_seconds
        self._head_size: int | None = None
        self._idle: asyncio.TimerHandle | None = None
        self._unread: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect_request()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._idle)
        _cancel(self._unread)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("The request is not valid HTTP/1.1.")
            return
        if self._head_size is not None:
            self._head_size += len(data)
            if self._head_size > MAX_HEAD:
                self.send_400_response(f"The request's headers are larger than {MAX_HEAD >> 20} MiB.")

    def _parse(self, data: bytes) -> None:
        """Parse the data. A parser stops at an offer to upgrade, so a new one gets the request without it."""
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                if self.parser.get_method() == b"CONNECT":
                    raise httptools.HttpParserError from None
                data = self._head_without_offer() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def _head_without_offer(self) -> bytes:
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] not in _CONNECTION]
        lines += [] if self.parser.should_keep_alive() else [b"connection: close"]
        return b"\r\n".join([*lines, b"", b""])

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_size = 0
        self.scope[_HANG_UP] = self._hang_up  # type: ignore[literal-required]
        self.scope[_BUFFER] = self._buffer  # type: ignore[literal-required]

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._head_size = None
            _cancel(self._idle)
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _hang_up(self) -> None:
        self.cycle.disconnected = True  # or uvicorn would log the unfinished response as our mistake
        self.transport.close()

    def _buffer(self, size: int | None) -> None:
        if not self.transport.is_closing():
            self.transport.set_write_buffer_limits(size)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete:  # otherwise the next request is here already
            self._expect_request()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_reading()

    def resume_writing(self) -> None:
        _cancel(self._unread)
        super().resume_writing()

    def _expect_request(self) -> None:
        """Close the connection unless a request's headers arrive in time."""
        self._idle = self.loop.call_later(IDLE_SECONDS, self.transport.close)

    def _expect_reading(self, unsent_before: int | None = None) -> None:
        """Break the connection if the client reads nothing for `stall_seconds`."""
        unsent = self.transport.get_write_buffer_size()
        if unsent == unsent_before:
            self.transport.abort()  # closing would wait for the client to read
        else:
            self._unread = self.loop.call_later(self._stall_seconds, self._expect_reading, unsent)


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
