"""Taking a relayed request to the first of its route's servers that can answer it.

Such a request belongs to no conversation, so it goes to the first server that is up. It moves to the next
while the client has had nothing. One that may change something, such as a slot save, moves only if its server
cannot have acted on it: there was no connection, or the server said that it is loading.
"""

from collections.abc import Awaitable, Callable, Sequence

from proxy.diagnosis import Loading, diagnose
from proxy.dialects import CHAT
from proxy.errors import Failure
from proxy.upstream.health import NOT_SERVING
from proxy.upstream.link import Answer, Headers, Unreachable
from proxy.upstream.route import Route
from proxy.upstream.server import Server

Send = Callable[[Server], Awaitable[Answer | None]]
"""Gives an answer that the client has not seen, or None if it has relayed one."""


async def with_failover(
    route: Route, client_headers: Headers, send: Send, may_repeat: Callable[[], bool]
) -> Answer | None:
    """What `send` gives for the first server that is not down, or else for the last."""
    left = list(route.servers)
    while True:
        server = next((server for server in left if server.health.is_up), left[0])
        left.remove(server)
        if not left:
            return await send(server)
        try:
            return await _unless_down(server, left, route.headers(client_headers), send, may_repeat)
        except _Down:
            continue


class _Down(Exception):
    """The server is down, and the request may go to another."""


async def _unless_down(
    server: Server, others: Sequence[Server], headers: Headers, send: Send, may_repeat: Callable[[], bool]
) -> Answer | None:
    def can_move() -> bool:
        return may_repeat() and any(other.health.is_up for other in others)

    health = server.health
    try:
        async with health.watching(headers, can_move):
            try:
                answer = await send(server)
            except Unreachable:
                server.went_away()
                raise _Down from None
    except Failure as failure:
        if not may_repeat():  # content may have come between a failed check and its interruption
            raise
        if isinstance(failure, Unreachable):
            raise _Down from None
        if can_move() and failure.code == "upstream_timeout":
            health.mark_down("was silent for longer than answer_timeout")
            raise _Down from None
        if can_move() and failure.status in NOT_SERVING and not await health.check():
            raise _Down from None
        raise
    if answer is None or answer.status not in NOT_SERVING:
        return answer
    if isinstance(diagnose(answer.status, answer.body, {}, CHAT.fields), Loading):
        health.mark_down("is not ready")
    elif can_move() and server.kind.reports_outage(answer):
        health.mark_down("can reach none of its workers")
    elif not can_move() or await health.check():
        return answer
    raise _Down
