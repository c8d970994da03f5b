"""Bounds on a client's connection that uvicorn doesn't set.

It would wait without end for a client that never finishes its headers, goes on with an upload that has been
refused, or stops reading, and it would hold headers of any size.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

IDLE_SECONDS = 75  # longer than clients keep a connection, so that it is never us who close one under them
MAX_HEAD = 1 << 20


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
        super().data_received(data)
        if self._head_size is not None:
            self._head_size += len(data)
            if self._head_size > MAX_HEAD:
                self.send_400_response(f"The request's headers are larger than {MAX_HEAD >> 20} MiB.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_size = 0

    def on_headers_complete(self) -> None:
        self._head_size = None
        _cancel(self._idle)
        super().on_headers_complete()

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
        self._idle = self.loop.call_later(IDLE_SECONDS, self.transport.close)

    def _expect_reading(self, unsent_before: int | None = None) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent == unsent_before:
            self.transport.abort()  # closing would wait for the client to read
        else:
            self._unread = self.loop.call_later(self._stall_seconds, self._expect_reading, unsent)


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
