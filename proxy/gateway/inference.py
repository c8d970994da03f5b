"""The guarded paths: accepting a request, routing it into the pipeline, and answering."""

import asyncio
import logging
import time
from dataclasses import dataclass, replace

from starlette.types import Receive, Scope, Send

from proxy.compactor.cut import Cuts
from proxy.dialects import MESSAGES, Dialect
from proxy.dialects.request import Envelope, Request
from proxy.errors import Failure, unavailable
from proxy.gateway.body import read_body
from proxy.pipeline import loop
from proxy.pipeline.caller import Caller, ClientLeft
from proxy.pipeline.conversations import Conversations
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.outcome import Outcome
from proxy.pipeline.replays import detached
from proxy.settings import Settings
from proxy.status.metrics import Metrics
from proxy.upstream.link import Headers
from proxy.upstream.relay import Rejection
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

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        outcome = Outcome(self.dialect.name, scope["agent"], is_dry_run=self.settings.dry_run)
        caller = Caller(
            receive, send, self.dialect, query_of(scope), self.settings.keep_alive_after, outcome.headers
        )
        try:
            await self._serve(scope, caller, outcome)
        except ClientLeft:
            outcome.error = "client_left"
        except (Exception, asyncio.CancelledError) as error:
            failure = failure_for(error)
            outcome.error = failure.code
            await caller.fail(failure)
        outcome.status = caller.status
        outcome.log()
        self.metrics.count(outcome)

    async def _serve(self, scope: Scope, caller: Caller, outcome: Outcome) -> None:
        raw = await read_body(caller.receive, scope["headers"], self.settings.stall_timeout)
        try:
            async with caller.attending():
                is_large = len(raw) > _READ_IN_A_THREAD
                route, request = await asyncio.to_thread(self._accept, raw) if is_large else self._accept(raw)
                exchange = await self._exchange(route, request, scope["headers"], caller, outcome)
                reply = await (loop.rehearse if self.settings.dry_run else loop.run)(exchange)
        except Rejection as rejection:
            outcome.error = "upstream_error"
            answer = replace(detached(rejection).answer, body=route.redacted(rejection.answer.body))
            return await caller.answer(answer, is_events=rejection.is_event)
        return await (caller.answer(reply.answer) if reply.answer else caller.finish())

    def _accept(self, raw: bytes) -> tuple[Route, Request]:
        envelope = Envelope.open(self.dialect, raw)
        route = self.router.resolve(envelope.model)
        return route, envelope.read(route.readers[self.dialect])

    async def _exchange(
        self, route: Route, request: Request, client_headers: Headers, caller: Caller, outcome: Outcome
    ) -> Exchange:
        caller.streams, caller.model = request.streams, request.model
        name = route.upstream_name(request.model)
        if name != request.model:
            request = request.for_model(name)
            outcome.is_aliased = True
        conversation = self.conversations.recognise(
            request.thread, outcome.agent, route.name, name, time.time()
        )
        outcome.route, outcome.model, outcome.conversation = route.name, name, conversation.id
        model, headers = route.model(name), route.headers(client_headers, anthropic=self.dialect is MESSAGES)
        await route.refresh(model, headers)
        return Exchange(
            self.settings, route, model, headers, request, conversation, self.cuts, caller, outcome
        )


def query_of(scope: Scope) -> str:
    return f"?{scope['query_string'].decode('latin-1')}" if scope["query_string"] else ""


def failure_for(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return detached(error)
    if isinstance(error, asyncio.CancelledError):
        return unavailable("Elbowroom is shutting down.")
    if isinstance(error, MemoryError):
        return Failure(413, "request_too_large", "The request is too large for the proxy's memory.")
    log.error("internal error", exc_info=error)
    return Failure(500, "internal_error", "Elbowroom has failed. Its log says where.")
