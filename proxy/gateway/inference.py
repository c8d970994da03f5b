"""The endpoints of the three APIs: each accepts a request, runs it through the pipeline and answers."""

import asyncio
import logging
import time
from dataclasses import dataclass

from starlette.types import Receive, Scope, Send

from proxy.compactor.memory import Cuts
from proxy.conversation.conversations import Conversations
from proxy.dialects import Dialect
from proxy.dialects.events import Content, Stop
from proxy.dialects.request import Envelope, Request
from proxy.errors import Failure, TooLarge, detached, unavailable
from proxy.gateway.body import BodyMemory, read_body
from proxy.gateway.caller import Caller, ClientLeft
from proxy.gateway.connection import buffer_of, hang_up_of
from proxy.pipeline import loop
from proxy.pipeline.attempt import Failed, Job, Lost, Rejected, Replied, Result
from proxy.pipeline.outcome import Journal, Outcome
from proxy.recording.recorder import Recorder
from proxy.reply.reply import Reply
from proxy.settings import Settings
from proxy.status.activity import Activity
from proxy.status.failures import FailedRequest, client_left, failure_in
from proxy.status.metrics import Metrics
from proxy.upstream.link import broken_off
from proxy.upstream.route import Route
from proxy.upstream.router import Router

log = logging.getLogger("elbowroom")

_READ_IN_A_THREAD = 512 << 10  # bytes; a smaller body is read before other streams would notice


@dataclass(frozen=True)
class Inference:
    """The ASGI endpoint of one dialect."""

    dialect: Dialect
    settings: Settings
    router: Router
    conversations: Conversations
    cuts: Cuts
    metrics: Metrics
    activity: Activity
    bodies: BodyMemory
    recorder: Recorder | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        settings, journal, job = self.settings, Journal(self.settings.dry_run), None
        caller = Caller(
            receive,
            send,
            self.dialect,
            settings.keep_alive_after,
            journal.headers,
            hang_up_of(scope),
            buffer_of(scope),
        )
        failed: FailedRequest | None = None
        raw = b""
        try:
            with self.bodies.lease() as lease:
                raw = await read_body(receive, scope["headers"], settings.stall_timeout, lease)
                async with caller.until_client_leaves():
                    is_large = len(raw) > _READ_IN_A_THREAD
                    route, request = await asyncio.to_thread(self._read, raw) if is_large else self._read(raw)
                    job = self._job(route, request, scope)
                    job.conversation.begin_request()
                    self.activity.begin(job, journal)
                    caller.reply = reply = Reply(request, collects=bool(self.recorder))
                    result = await loop.run(job, journal, reply, caller)
            failed = await _deliver(result, caller)
        except ClientLeft:
            failed = client_left()
        except (Exception, asyncio.CancelledError) as raised:
            failed = await _deliver(Failed(failure_for(raised)), caller)
        finally:
            error = failed.error if failed else None
            said, stop = caller.reply.seen() if caller.reply else (Content(), Stop.OTHER)
            outcome = Outcome(
                self.dialect.name, scope["agent"], job, journal, caller.status, error, said, stop
            )
            if job:
                job.conversation.end_request(time.time(), may_come_again=bool(failed) or outcome.cut_off)
            self.activity.end(outcome, failed)
        if self.recorder:
            self.recorder.record(outcome, len(raw), scope["key_name"], scope["headers"])
        outcome.log()
        self.metrics.count(outcome)

    def _read(self, raw: bytes) -> tuple[Route, Request]:
        envelope = Envelope.open(self.dialect, raw)
        route = self.router.resolve(envelope.model)
        return route, envelope.read(route.readers[self.dialect])

    def _job(self, route: Route, request: Request, scope: Scope) -> Job:
        return Job.of(
            request,
            self.settings,
            route,
            self.conversations,
            self.cuts,
            agent=scope["agent"],
            client_headers=scope["headers"],
            query=query_of(scope),
        )


async def _deliver(result: Result, caller: Caller) -> FailedRequest | None:
    """End the response. Returns the failure for the log and the status page, if there is one."""
    match result:
        case Replied(_, answer, ends_in_error):
            await (caller.finish(answer.body) if ends_in_error else caller.end_reply(answer))
        case Rejected(answer, _, is_event):
            await caller.answer(answer, is_events=is_event)
        case _:
            await caller.fail(broken_off() if isinstance(result, Lost) else result.failure)
    return failure_in(result)


def query_of(scope: Scope) -> str:
    return f"?{scope['query_string'].decode('latin-1')}" if scope["query_string"] else ""


def failure_for(error: BaseException) -> Failure:
    """The error to give the client for an exception."""
    if isinstance(error, Failure):
        return detached(error)
    if isinstance(error, asyncio.CancelledError):
        return unavailable("Elbowroom is shutting down.")
    if isinstance(error, MemoryError):
        return TooLarge("The request is too large for the proxy's memory.")
    log.error("internal error", exc_info=error)
    return Failure(500, "internal_error", "Elbowroom has failed. Its log says where.")
