"""Whether a server is up, and since when. Requests show that of any server, and checks show it sooner.

A prefill may be silent for an hour, so silence on a request proves nothing. Instead the server gets a cheap
question every two seconds while it is down, while a request that could move waits on it, and while someone
watches the status page. The question wakes no sleeping server and loads no model.
"""

import asyncio
import logging
import time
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
        """Requests can go around the server, so it must be checked while it is down."""
        self.may_ask: Callable[[], bool] = lambda: False
        """Whether it may be checked only so that its health can be shown."""
        self.fault: str | None = None
        self.since: float | None = None
        """When it was first found as it is now. None until anything is known of it."""
        self.last_known: float | None = None
        """When a request or a check last showed its state."""
        self._url, self._ask, self._on_recovery = url, ask, on_recovery
        self._headers: Headers = []
        self._waiting: dict[asyncio.Timeout, Callable[[], bool]] = {}
        self._monitor: asyncio.Task[None] | None = None
        self._refresh: asyncio.Task[bool] | None = None
        self._is_closed = False

    @property
    def is_up(self) -> bool:
        """A server is taken to be up until it is found not to be."""
        return self.fault is None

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
        self.last_known = time.time()
        if self.is_up:
            if self.is_tracked:
                log.warning("%s %s, and is passed over until it is well", self._url, reason)
            elif self.since:  # the start-up log has said so of one that was never up
                log.warning("%s %s", self._url, reason)
            self.fault, self.since = reason, self.last_known
        self._start_monitor()

    def mark_up(self) -> None:
        self.last_known = time.time()
        if self.fault or self.since is None:
            self.since = self.last_known
        if self.fault:
            self.fault = None
            self._on_recovery()
            log.info("%s is well again", self._url)

    def refresh(self) -> asyncio.Task[bool] | None:
        """Start a check for someone who is watching, if one is allowed and due."""
        is_due = time.time() - (self.last_known or 0) >= CHECK_EVERY_SECONDS / 2
        if not (is_due and self.may_ask()) or self._is_closed or (self._refresh and not self._refresh.done()):
            return None
        self._refresh = asyncio.create_task(self.check())
        return self._refresh

    async def check(self) -> bool:
        """Ask the server now, and say whether it is up."""
        if fault := await self._fault():
            self.mark_down(fault)
            self.fault = fault  # one that was not answering may be loading by now
            for scope in [scope for scope, can_move in self._waiting.items() if can_move()]:
                del self._waiting[scope]
                scope.reschedule(0)
        else:
            self.mark_up()
        return self.is_up

    async def close(self) -> None:
        self._is_closed = True
        for task in (self._monitor, self._refresh):
            if task:
                task.cancel()
                await asyncio.wait([task])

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
        if not self._is_closed and (self._monitor is None or self._monitor.done()):
            self._monitor = asyncio.create_task(self._keep_checking())

    def _awaits_recovery(self) -> bool:
        return not self.is_up and (self.is_tracked or self.may_ask())

    async def _keep_checking(self) -> None:
        while self._waiting or self._awaits_recovery():
            await asyncio.sleep(CHECK_EVERY_SECONDS)
            if self._awaits_recovery() or any(can_move() for can_move in self._waiting.values()):
                await self.check()
