"""An attempt's HTTP request, which may be sent ahead while the attempt is still in the queue.

llama-server renders and tokenizes a request before it looks for a free slot. If we sent each request only
when the one before it had ended, the slot would stand idle for that long on every turn.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Self

from proxy.errors import Failure
from proxy.pipeline.attempt import Attempt, Job
from proxy.pipeline.outcome import Journal
from proxy.upstream.link import Dropped, Response
from proxy.upstream.probe import JSON
from proxy.upstream.server import Server


@dataclass
class Outgoing:
    """Use it in `async with`, which hangs up on a request that was sent ahead and is no longer wanted."""

    job: Job
    server: Server
    attempt: Attempt
    journal: Journal
    _sent_ahead: asyncio.Task[Response] | None = None
    _connection: AsyncExitStack = field(default_factory=AsyncExitStack)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._sent_ahead:
            self._sent_ahead.cancel()
            await asyncio.gather(self._sent_ahead, return_exceptions=True)
            await self._connection.aclose()

    def send_ahead(self) -> None:
        """Send the request now. Its response waits, unread, until `open` is called."""

        async def send() -> Response:
            return await self._connection.enter_async_context(self._send())

        self._sent_ahead, self.journal.was_sent_ahead = asyncio.create_task(send()), True

    def open(self) -> AbstractAsyncContextManager[Response]:
        """Yield the response, and hang up when the block ends. The request is sent now if it has not been."""
        return self._take_up(self._sent_ahead) if self._sent_ahead else self._send()

    @asynccontextmanager
    async def _take_up(self, sent_ahead: asyncio.Task[Response]) -> AsyncIterator[Response]:
        async with self._connection:
            try:
                response = await sent_ahead
            except (Dropped, Failure):
                response = None
            if response and response.status < 500:
                yield response
                return
        # The wait may itself have caused the failure, if a gateway in between has a time-out.
        self.journal.replays.append("FailedAhead")
        async with self._send() as response:
            yield response

    def _send(self) -> AbstractAsyncContextManager[Response]:
        job, request = self.job, self.attempt.request
        path, headers = f"/v1{request.dialect.path}{job.query}", [*job.headers, JSON]
        if request.streams and self.attempt.model.traits.closes_after_a_stream:
            headers.append((b"connection", b"close"))
        return self.server.link.open("POST", path, headers, request.encode())
