"""Whether a server is up. It is tracked only for a server that requests could go around.

A prefill may be silent for an hour, so silence on a request proves nothing. Instead the server gets a cheap
question every two seconds while it is down, and while a request that could move waits on it.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from proxy.errors import Failure
from proxy.upstream.link import Answer, Dropped, Headers, Unreachable

log = logging.getLogger("elbowroom")

CHECK_EVERY_SECONDS = 2.0
HUNG_AFTER_SECONDS = 10.0
NOT_SERVING = (502, 503, 504)
"""The statuses of a server that is loading, and of a gateway whose server is gone."""


class Health:
    def __init__(
        self, url: str, ask: Callable[[Headers], Awaitable[Answer]], on_recovery: Callable[[], object]
    ) -> None:
        self.is_tracked = False
        self.is_up = True
        self._url, self._ask, self._on_recovery = url, ask, on_recovery
        self._headers: Headers = []
        self._waiting: dict[asyncio.Timeout, Callable[[], bool]] = {}
        self._monitor: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def watching(self, headers: Headers, can_move: Callable[[], bool]) -> AsyncIterator[None]:
        """Interrupt the block with Unreachable if the server is found to be down while `can_move` holds."""
        self._headers = headers
        try:
            async with asyncio.timeout(None) as scope:
                self._waiting[scope] = can_move
                self._start_monitor()
                try:
                    yield
                finally:
                    self._waiting.pop(scope, None)
        except TimeoutError:
            if scope.expired():
                raise self.failure() from None
            raise

    def failure(self) -> Failure:
        return Unreachable(503, "unavailable", f"The upstream at {self._url} is down.", retry_after=2)

    def mark_down(self, reason: str) -> None:
        if self.is_tracked and self.is_up:
            self.is_up = False
            log.warning("%s %s, and is passed over until it is well", self._url, reason)
            self._start_monitor()

    async def check(self) -> bool:
        """Ask the server now, and say whether it is up."""
        if fault := await self._fault():
            self.mark_down(fault)
            for scope in [scope for scope, can_move in self._waiting.items() if can_move()]:
                del self._waiting[scope]
                scope.reschedule(0)
        elif not self.is_up:
            self.is_up = True
            self._on_recovery()
            log.info("%s is well again", self._url)
        return self.is_up

    async def close(self) -> None:
        self.is_tracked = False
        if self._monitor:
            self._monitor.cancel()
            await asyncio.wait([self._monitor])

    async def _fault(self) -> str | None:
        for _ in range(2):  # the server may close an idle connection just as we take it up
            try:
                async with asyncio.timeout(HUNG_AFTER_SECONDS):
                    status = (await self._ask(self._headers)).status
            except Dropped:
                continue
            except TimeoutError:
                return "hangs"
            except Failure:
                return "is not answering"
            return f"answers {status}" if status in NOT_SERVING else None
        return "drops connections"

    def _start_monitor(self) -> None:
        if self._monitor is None or self._monitor.done():
            self._monitor = asyncio.create_task(self._keep_checking())

    async def _keep_checking(self) -> None:
        while self._waiting or not self.is_up:
            await asyncio.sleep(CHECK_EVERY_SECONDS)
            if not self.is_up or any(can_move() for can_move in self._waiting.values()):
                await self.check()
