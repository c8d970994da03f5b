"""Decides which servers one request may go to next, and how long it waits for one.

Inference requests and relayed ones both use this, however many servers their route has. In order of
preference, a request goes to:

1. the route's servers that are not down, and of those first the ones that have not failed it
2. the fallback, once the route's servers have been away for `fallback_after`
3. a server that was down when it was last asked, since it may be back
4. whichever is back first, while the request is held for up to `restart_timeout`

A request may itself be what makes a server crash or fail, so it may harm two servers at most. When its
client sends it again, it goes only to the servers that it has crashed already.
"""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from dataclasses import replace

from proxy.errors import Failure, unavailable
from proxy.settings import Settings
from proxy.upstream.checks import CHECK_EVERY_SECONDS, says_loading
from proxy.upstream.health import HANGS, LOADING, NOT_SERVING
from proxy.upstream.kinds import GENERIC
from proxy.upstream.link import Answer, Headers, Unreachable
from proxy.upstream.route import Route
from proxy.upstream.server import Server

_MOST_SERVERS_HARMED = 2
_FAILURES_TO_LEAVE = 2  # one error may be chance, and a move costs the conversation its cache


class Failover:
    def __init__(
        self,
        settings: Settings,
        route: Route,
        sender: Hashable,
        *,
        fallback: Route | None = None,
        on_hold: Callable[[], object] | None = None,
    ) -> None:
        """Start the failover of one request.

        `sender` identifies the request when its client sends it again. `on_hold` is called when the request
        has to wait for a restart. Without `on_hold`, the request never waits for one.
        """
        self._settings, self._route, self._sender, self._on_hold = settings, route, sender, on_hold
        crashed = [server for server in route.servers if sender in server.crashed_under]
        self._is_confined = _MOST_SERVERS_HARMED <= len(crashed) < len(route.servers)
        """Whether the request has crashed two servers before, and is kept from the others."""
        self._own = crashed if self._is_confined else route.servers
        self._fallback = None if self._is_confined else fallback
        self._fallback_servers = self._fallback.servers if self._fallback else ()
        self._tried: set[Server] = set()
        self._failed: list[Server] = []
        self._crashes = 0
        self._waiting_since = math.inf
        self._server: Server | None = None
        self._drops_before: int | None = None
        """`_server.link.drops` when the request came to that server, or None if it was already down."""
        self._drops_before_queue: int | None = None
        """`_server.link.drops` when the request joined the queue, or None if it is not waiting there."""

    async def choices(self, avoid: Collection[Server] = ()) -> tuple[Route, Sequence[Server]]:
        """Return the servers that are equally fit for the next try. If none is, wait for one."""
        own = [server for server in self._own if server not in avoid] or self._own
        while True:
            if servers := self._fittest(own):
                return self._route, servers
            now = time.monotonic()
            self._waiting_since = min(self._waiting_since, now)
            fallback_at, give_up_at = self._after(self._settings.fallback_after), self._give_up_at()
            may_fall_back = now >= fallback_at and all(each.health.is_down for each in self._route.servers)
            if self._fallback and may_fall_back and (servers := self._fittest(self._fallback_servers)):
                return self._fallback, servers
            if untried := [server for server in own if server not in self._tried]:
                return self._route, untried[:1]
            untried = [server for server in self._fallback_servers if server not in self._tried]
            if self._fallback and may_fall_back and untried:
                return self._fallback, untried[:1]
            wake_at = fallback_at if self._fallback and now < fallback_at else give_up_at
            if now >= wake_at:
                return self._route, own[:1]  # the last try, whose error the client gets
            await self._hold([*own, *self._fallback_servers], wake_at - now)

    def watching(
        self,
        server: Server,
        headers: Headers,
        may_repeat: Callable[[], bool],
        progress: Callable[[], int] = lambda: 0,
    ) -> AbstractAsyncContextManager[None]:
        """Wrap one try, and end it with Unreachable if the server fails a check and staying is of no use.

        `progress` gives a number that grows with the reply.
        """
        seen, grew_at = 0, -math.inf

        def is_stalled() -> bool:
            """A gateway that has stopped listening may still finish the replies that it has begun."""
            nonlocal seen, grew_at
            if (written := progress()) != seen:
                seen, grew_at = written, time.monotonic()
            return time.monotonic() - grew_at >= CHECK_EVERY_SECONDS

        def can_move() -> bool:
            peers = self._own if server in self._own else self._fallback_servers
            has_peer = any(other is not server and other.health.is_up for other in peers)
            # The silence of a server of no known kind is too little to send a prompt off the route for.
            may_leave = server.kind is not GENERIC and server in self._own
            has_fallback = bool(self._fittest(self._fallback_servers))
            is_in_vain = server.is_shutting_down and is_stalled()
            return may_repeat() and (is_in_vain or has_peer or (may_leave and has_fallback))

        if server is not self._server:
            self._server = server
            self._drops_before = None if server.health.is_down else server.link.drops
        self._tried.add(server)
        self._drops_before_queue = None
        return server.checks.watching(headers, can_move)

    def join_queue(self, server: Server) -> None:
        """The request waits for its turn from now on, so a crash of the server is not counted against it."""
        self._drops_before_queue = server.link.drops

    def leave_queue(self, server: Server) -> None:
        """The request's turn has come. The connections that others have lost meanwhile don't count."""
        if self._drops_before is not None and self._drops_before_queue is not None:
            self._drops_before += server.link.drops - self._drops_before_queue
        self._drops_before_queue = None

    def note_reply(self, server: Server, *, blames_others: bool = False) -> None:
        """Note that the server has answered the request.

        With `blames_others`, any other server that has failed this sender twice, and has served nobody since,
        is passed over.
        """
        server.health.mark_replied()
        for each in self._route.servers:
            each.crashed_under.pop(self._sender, None)
            failures = each.failures.get(self._sender, ())
            if each is server or not failures:
                each.failures.pop(self._sender, None)
            elif blames_others and len(failures) >= _FAILURES_TO_LEAVE:
                if each.health.replied_at < failures[0]:
                    each.health.pass_over("fails a request that another server answers")
                del each.failures[self._sender]

    async def has_lost(self, server: Server, error: Answer | Failure) -> bool:
        """Note an error that may be the server's fault, and say whether the request has lost its server."""
        is_timeout = isinstance(error, Failure) and error.code == "upstream_timeout"
        if not (is_timeout or isinstance(error, Unreachable)):
            await _update_health(server, error)
        if isinstance(error, Unreachable) or (server.health.is_down and not is_timeout):
            self._note_loss(server)
            return True
        self._note_failures(server, _FAILURES_TO_LEAVE if is_timeout else 1)
        return False

    def can_go_on(self) -> bool:
        """Whether a request that has lost its server has another to go to, or time to wait."""
        if self._crashes >= _MOST_SERVERS_HARMED:
            return False
        servers, now = [*self._own, *self._fallback_servers], time.monotonic()
        self._waiting_since = min(self._waiting_since, now)
        is_left = any(server not in self._tried or server.health.is_up for server in servers)
        return is_left or now < self._give_up_at()

    def can_do_better(self) -> bool:
        """Whether a failed request is worth another try. It is only if another server could have the last."""
        failed, fit = self._failed, self._fittest(self._own)
        if not failed or len(set(failed)) >= _MOST_SERVERS_HARMED or failed[-1] not in self._own:
            return False
        has_peer = any(server not in failed and not server.health.is_down for server in self._own)
        return has_peer and (failed[-1] not in fit or len(failed) < _FAILURES_TO_LEAVE)

    def failure(self, server: Server) -> Failure:
        """The error for a request that has lost this server and can't go on."""
        if self._crashes >= _MOST_SERVERS_HARMED or self._is_confined:
            message = (
                "A server went down twice while it had this request, which may be what crashes it. For five "
                "minutes, the request is sent only to the servers that went down."
            )
            return Failure(502, "upstream_crashed", message)
        return replace(server.health.failure(), retry_after=server.health.retry_after())

    def _note_loss(self, server: Server) -> None:
        """Count a crash if the server was up when the request came, and then dropped a connection or hung."""
        drops = self._drops_before if self._drops_before_queue is None else None
        if drops is not None and (server.link.drops > drops or server.health.outage == HANGS):
            self._crashes += 1
            server.crashed_under[self._sender] = True
        self._server = None

    def _note_failures(self, server: Server, count: int) -> None:
        times = [*server.failures.get(self._sender, ()), *[time.monotonic()] * count]
        server.failures[self._sender] = times[-_FAILURES_TO_LEAVE:]
        self._failed += [server] * count

    def _fittest(self, servers: Sequence[Server]) -> list[Server]:
        """The best of the servers that are not down. Having failed this sender counts most against one."""

        def flaws(server: Server) -> tuple[bool, bool]:
            return len(server.failures.get(self._sender, ())) >= _FAILURES_TO_LEAVE, not server.health.is_up

        serving = {server: flaws(server) for server in servers if not server.health.is_down}
        least = min(serving.values(), default=None)
        return [server for server in serving if serving[server] == least]

    def _after(self, seconds: float) -> float:
        """Return the time at which the route's servers will have been away for this long."""
        return min(max(server.health.away_since for server in self._own), self._waiting_since) + seconds

    def _give_up_at(self) -> float:
        if self._on_hold is None or self._is_confined:
            return -math.inf
        return self._after(self._settings.restart_timeout)

    async def _hold(self, servers: Sequence[Server], seconds: float) -> None:
        """Wait until one of the servers is back, or the time is up."""
        if self._on_hold:
            self._on_hold()
        is_back = asyncio.Event()
        with ExitStack() as stack, suppress(TimeoutError):
            for server in servers:
                if server.checks.is_stopping:
                    raise unavailable("Elbowroom is shutting down.")
                stack.enter_context(server.checks.holding(is_back))
            async with asyncio.timeout(seconds):
                await is_back.wait()


async def _update_health(server: Server, error: Answer | Failure) -> None:
    """Take in what an error shows of the server's health. If it leaves that open, check the server."""
    if isinstance(error, Failure):
        if error.status in NOT_SERVING:
            await server.checks.check()
    elif says_loading(error):
        server.health.mark_down(LOADING)
    elif server.kind.reports_outage(error):
        server.health.mark_down("can reach none of its workers")
    elif error.status in NOT_SERVING:
        await server.checks.check(has_said_unready=True)
    else:
        server.health.mark_up()
