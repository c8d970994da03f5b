"""Health checks, which ask a server whether it is up, for waiting requests and the status page.

A check wakes no sleeping server, loads no model and disturbs no running reply. Checks run only while
something would be done about the answer: while the server is down, or has work that could go elsewhere.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from proxy.dialects import CHAT
from proxy.errors import Failure
from proxy.recovery.diagnosis import Loading, diagnose
from proxy.upstream.health import DROPS, HANGS, LOADING, NO_ANSWER, NOT_SERVING, REFUSES, Health
from proxy.upstream.kinds import GENERIC, ServerKind
from proxy.upstream.link import Answer, Dropped, Headers, Link

CHECK_EVERY_SECONDS = 2.0
HUNG_AFTER_SECONDS = 10.0
_HARMLESS_PATH = "/props"  # a server of no known kind answers 404


def says_loading(answer: Answer) -> bool:
    return answer.status == 503 and isinstance(diagnose(503, answer.body, {}, CHAT.fields), Loading)


class Checks:
    def __init__(self, link: Link, health: Health, kind: Callable[[], ServerKind]) -> None:
        self.may_ask: Callable[[], bool] = lambda: False
        """Whether the server may be checked when no request depends on the answer."""
        self.is_stopping = False
        self._link, self._health, self._kind = link, health, kind
        self._headers: Headers = []
        self._answers_while_busy = False
        """Whether the server has ever answered a check in the middle of a request."""
        self._watched: dict[asyncio.Timeout, Callable[[], bool]] = {}
        """The requests that a failed check may interrupt, each with whether it could move."""
        self._held: set[asyncio.Event] = set()
        """The events of the requests that wait for the server to be back."""
        self._monitor: asyncio.Task[None] | None = None
        self._checking: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def watching(self, headers: Headers, can_move: Callable[[], bool]) -> AsyncIterator[None]:
        """Interrupt the block with Unreachable if the server fails a check while `can_move` holds."""
        self._headers = headers
        try:
            async with asyncio.timeout(None) as scope:
                self._watched[scope] = can_move
                self._keep_watch()
                try:
                    yield
                finally:
                    self._watched.pop(scope, None)
        except TimeoutError:
            if scope.expired():
                raise self._health.failure() from None
            raise

    @contextmanager
    def holding(self, is_back: asyncio.Event) -> Iterator[None]:
        """Keep checking the server, and set the event when it is back or the proxy is stopping."""
        self._held.add(is_back)
        self._keep_watch()
        try:
            yield
        finally:
            self._held.discard(is_back)

    def refresh(self) -> asyncio.Task[None] | None:
        """Start a check for someone who is watching, if one is allowed and due."""
        is_due = time.time() - (self._health.last_known or 0) >= CHECK_EVERY_SECONDS / 2
        may_disturb = self._kind() is GENERIC and self._link.working
        if not (is_due and self.may_ask()) or may_disturb or self._is_checking:
            return None
        return self._start_check()

    async def check(self, *, has_said_unready: bool = False) -> None:
        """Check the server now. If it is too busy to answer, its state stays as it was."""
        if task := self._start_check(has_said_unready):
            await asyncio.wait([task], timeout=CHECK_EVERY_SECONDS if self._kind() is GENERIC else None)

    def _keep_watch(self) -> None:
        """Start the regular checks, if they are needed and not running."""
        if self._needs_checks() and not self.is_stopping and (self._monitor is None or self._monitor.done()):
            self._monitor = asyncio.create_task(self._keep_checking())

    def note_change(self) -> None:
        """React to the server's going down or coming back."""
        if self._health.is_down:
            self._keep_watch()
        else:
            self._wake_held()

    def stop_holding(self) -> None:
        self.is_stopping = True
        self._wake_held()

    async def close(self) -> None:
        self.stop_holding()
        for task in (self._monitor, self._checking):
            if task:
                task.cancel()
                await asyncio.wait([task])

    def _wake_held(self) -> None:
        for event in self._held:
            event.set()

    def _needs_checks(self) -> bool:
        if self._health.is_down:
            return bool(self._health.has_stand_in or self._held or self._watched or self.may_ask())
        return self._health.has_stand_in and bool(self._watched)

    def _would_act_on_a_check(self) -> bool:
        return self._health.is_down or any(can_move() for can_move in self._watched.values())

    async def _keep_checking(self) -> None:
        while self._needs_checks():
            await asyncio.sleep(CHECK_EVERY_SECONDS / 2 if self._held else CHECK_EVERY_SECONDS)
            if self._needs_checks() and self._would_act_on_a_check():
                await self.check()

    @property
    def _is_checking(self) -> bool:
        return self._checking is not None and not self._checking.done()

    def _start_check(self, has_said_unready: bool = False) -> asyncio.Task[None] | None:
        """Start a check unless one is under way, so that checks can't fill a busy server's backlog."""
        if not (self._is_checking or self.is_stopping):
            self._checking = asyncio.create_task(self._check(has_said_unready))
        return self._checking

    async def _check(self, has_said_unready: bool) -> None:
        kind, began, work = self._kind(), time.monotonic(), set(self._link.working)
        # llama-cpp-python ends a running reply for whoever asks for its model list. So a server of no known
        # kind is asked for the list only after it has said that it can't serve. llama-cpp-python never does.
        has_said_unready |= self._health.outage not in (None, *NO_ANSWER)
        path = kind.health_path if kind is not GENERIC or has_said_unready else _HARMLESS_PATH
        asking = asyncio.create_task(self._outage_at(path))
        try:
            await asyncio.wait([asking], timeout=HUNG_AFTER_SECONDS)
            while not asking.done():
                if self._health.replied_at < began:
                    self._note_silence(kind)
                if kind is not GENERIC or not self._link.working:
                    return
                await asyncio.wait([asking], timeout=HUNG_AFTER_SECONDS)
        finally:
            asking.cancel()
        if outage := asking.result():
            self._health.mark_down(outage)
            self._interrupt()
        else:
            self._answers_while_busy |= bool(work & self._link.working)
            self._health.mark_up()

    def _note_silence(self, kind: ServerKind) -> None:
        """A known kind always answers a check. Another server may be too busy to, unless it has before."""
        if kind is not GENERIC:
            self._health.mark_down(HANGS)
            self._interrupt()
        elif self._answers_while_busy or not self._health.was_reached:
            self._health.pass_over("is silent")
            self._interrupt()

    async def _outage_at(self, path: str) -> str | None:
        """Ask for this path, and return why the server is down, or None if it is up."""
        for _ in range(2):  # the server may close an idle connection just as we take it up
            try:
                answer = await self._link.fetch("GET", path, self._headers)
            except Dropped:
                continue
            except Failure:
                return REFUSES
            if says_loading(answer):
                return LOADING
            if path == _HARMLESS_PATH and answer.status in NOT_SERVING:  # a gateway may lack only this path
                return await self._outage_at(GENERIC.health_path)
            return f"answers {answer.status}" if answer.status in NOT_SERVING else None
        return DROPS

    def _interrupt(self) -> None:
        """End the tries of the watched requests that can move to another server, or wait for a restart."""
        for scope in [scope for scope, can_move in self._watched.items() if can_move()]:
            del self._watched[scope]
            scope.reschedule(0)
