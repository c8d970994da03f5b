"""Telling from a round whether its server has gone down.

The rules are in `upstream/health.py` and `upstream/failover.py`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from proxy.errors import Failure, bad_gateway
from proxy.pipeline.attempt import Failed, Job, Lost, Rejected, Replied, Result, Round, Unavailable
from proxy.pipeline.client import Client
from proxy.pipeline.place.placement import counted_in_load
from proxy.reply.reply import Reply
from proxy.upstream.failover import Failover
from proxy.upstream.health import LOADING
from proxy.upstream.link import Answer, Unreachable, broken_off
from proxy.upstream.server import Server


def failover_for(job: Job, client: Client | None) -> Failover:
    """The job's way among servers. Only a client's request is held, or goes to a fallback that may cost."""
    if client is None or job.settings.dry_run:
        return Failover(job.settings, job.route, job.conversation.id)
    return Failover(
        job.settings, job.route, job.conversation.id, fallback=job.route.fallback, on_hold=client.keep_alive
    )


async def watched(
    failover: Failover,
    job: Job,
    server: Server,
    reply: Reply,
    make_round: Callable[[], Awaitable[Round | None]],
) -> Round | None:
    """Make the round while the server's health is watched.

    The result is Unavailable only if the request has lost its server and can go on without it.
    """
    with counted_in_load(job, server):
        try:
            repeats = partial(may_repeat, reply)
            async with failover.watching(server, job.headers, repeats, lambda: reply.source.progress):
                done = await make_round()
        except Unreachable:
            done = Round(server, None, Unavailable(server.health.failure()))
    if done is None or not await _has_lost_server(failover, server, done.result):
        return done
    # Content may also have come between a failed check and its interruption.
    if not may_repeat(reply) or reply.has_shown_attempt:
        return replace(done, result=Failed(broken_off())) if isinstance(done.result, Unavailable) else done
    if failover.can_go_on():
        return Round(server, None, Unavailable(server.health.failure()))
    if isinstance(done.result, Rejected | Failed):
        return done  # its own error says most
    return replace(done, result=Failed(failover.failure(server)))


def may_repeat(reply: Reply) -> bool:
    """Whether the request can be sent again: before its client has had content, or if its reply can go on."""
    if not reply.has_content:
        return True
    if reply.has_shown_attempt:
        return reply.can_be_set_aside and not reply.source.is_over
    return reply.reading.can_resume


def may_be_the_servers_fault(result: Result) -> bool:
    return _error_in(result) is not None


async def _has_lost_server(failover: Failover, server: Server, result: Result) -> bool:
    if isinstance(result, Unavailable) and not isinstance(result.failure, Unreachable):
        server.health.mark_down(LOADING)
    if error := _error_in(result):
        return await failover.has_lost(server, error)
    if isinstance(result, Replied):
        failover.note_reply(server, blames_others=True)
    elif isinstance(result, Rejected):
        server.health.mark_up()
    return False


def _error_in(result: Result) -> Answer | Failure | None:
    """The result's error if it may be the server's fault, or None if there is no such error."""
    match result:
        case Unavailable(failure):
            return Unreachable(failure.status, failure.code, failure.message)
        case Lost():
            return broken_off()
        case Failed(failure) if failure.status in (502, 504):
            return failure
        case Rejected(answer, None) if answer.status >= 500 or answer.status == 200:
            return answer
        case Replied(ends_in_error=True):
            return bad_gateway("The upstream failed in mid-reply.")
    return None
