"""What the pipeline needs of the client that waits for a job. Only the gateway writes to a client."""

from contextlib import AbstractContextManager
from typing import Protocol

from proxy.upstream.link import Headers


class Client(Protocol):
    def keep_alive(self) -> None:
        """From now on, keep the client from hanging up during a long silence."""

    async def write_events(self, events: bytes, headers: Headers) -> None:
        """Send a part of a streamed reply. The headers are used if the response has not begun."""

    def reading_ahead(self, is_wanted: bool) -> AbstractContextManager[None]:
        """Within the block, buffer the reply for a slow client, so that it holds no room in the cache."""
