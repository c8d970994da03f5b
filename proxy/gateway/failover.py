"""Takes a relayed request to the first of its route's servers that can answer it.

Such a request belongs to no conversation, so it goes to the first server that is fit. It is sent again while
the client has had nothing. One that may change something, such as a slot save, is sent again only if its
server cannot have acted on it: there was no connection, or the server said that it is loading.
"""

from collections.abc import Awaitable, Callable

from proxy.errors import Failure, detached
from proxy.upstream.checks import says_loading
from proxy.upstream.failover import Failover
from proxy.upstream.link import Answer, Headers, Unreachable
from proxy.upstream.server import Server

Send = Callable[[Server], Awaitable[Answer | None]]
"""Sends the request to a server, and returns an answer that the client has not seen, or None if relayed."""


async def with_failover(
    failover: Failover,
    headers: Headers,
    send: Send,
    *,
    is_repeatable: bool = True,
    has_begun: Callable[[], bool] = lambda: False,
) -> Answer | None:
    """Try servers in turn, and return what `send` gave for the last. `headers` are for health checks."""
    while True:
        _, (server, *_) = await failover.choices()
        outcome: Answer | Failure | None
        try:
            async with failover.watching(server, headers, lambda: is_repeatable and not has_begun()):
                outcome = await send(server)
        except Failure as failure:
            if failure.status < 500:
                raise
            outcome = detached(failure)
        if outcome is None:
            failover.note_reply(server)
            return None
        if isinstance(outcome, Answer) and outcome.status < 500:
            return outcome
        is_lost = await failover.has_lost(server, outcome)
        is_untouched = (
            says_loading(outcome) if isinstance(outcome, Answer) else isinstance(outcome, Unreachable)
        )
        may_repeat = (is_repeatable or is_untouched) and not has_begun()
        if may_repeat and (failover.can_go_on() if is_lost else failover.can_do_better()):
            continue
        if isinstance(outcome, Answer):
            return outcome
        raise failover.failure(server) if is_lost and may_repeat else outcome
