"""Relays every request that Elbowroom has no endpoint for, unchanged, to the route that its model takes."""

import asyncio
import re
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import parse_qs

from starlette.types import Receive, Scope, Send

from proxy.dialects.jsontree import Json, encode, parse, text_at
from proxy.errors import Failure, TooLarge
from proxy.gateway import completions
from proxy.gateway.body import BodyMemory, read_body
from proxy.gateway.caller import Caller, ClientLeft, dialect_at
from proxy.gateway.connection import buffer_of, hang_up_of
from proxy.gateway.failover import with_failover
from proxy.gateway.inference import failure_for, query_of
from proxy.gateway.models import advertised_props, all_models
from proxy.settings import Settings
from proxy.upstream.failover import Failover
from proxy.upstream.link import Answer, Dropped, Headers, broken_off, timed_out
from proxy.upstream.route import Route
from proxy.upstream.router import Router
from proxy.upstream.server import Server

# Only these requests get the upstream's key, which would also open files, billing and llama-server's slots.
_KEY_IS_LENT = re.compile(
    rb"POST (?:/v1)?/(?:completions?|embeddings?|rerank(?:ing)?|infill|moderations"
    rb"|messages/count_tokens|responses/(?:input_tokens|compact))"
    rb"|GET (?:/v1)?/models(?:/(?!.*\.\.)(?:[\w.:@/-]|%2[Ff])+)?"
)
# These only compute an answer. Any other POST may change something, as a slot save or an upload does.
_PURE_POSTS = re.compile(
    r"(?:/v1|/api)?/(?:completions?|infill|embed(?:dings?)?|rerank(?:ing)?|moderations|(?:de)?tokenize"
    r"|apply-template|messages/count_tokens|responses/input_tokens)"
)
_LISTS = ("/v1/models", "/models")
_MODEL_IN_A_FORM = re.compile(rb'; name="model"\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([^\r\n]*)')


@dataclass(frozen=True)
class Passthrough:
    settings: Settings
    router: Router
    bodies: BodyMemory

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = Caller(
            receive, send, dialect_at(scope["path"]), hang_up=hang_up_of(scope), buffer=buffer_of(scope)
        )
        try:
            _refuse_websockets(scope)
            with self.bodies.lease() as lease:
                body = await read_body(receive, scope["headers"], self.settings.stall_timeout, lease)
                async with caller.until_client_leaves():
                    await self._serve(scope, body, caller)
        except ClientLeft:
            pass
        except (Exception, asyncio.CancelledError) as error:
            failure = failure_for(error)
            if isinstance(failure, TooLarge):
                failure = failure.for_other_paths()
            if caller.started:
                caller.hang_up()
            else:
                await caller.fail(failure)

    async def _serve(self, scope: Scope, body: bytes, caller: Caller) -> None:
        if scope["method"] == "GET" and scope["path"] in _LISTS:
            return await caller.answer(
                await all_models(self.settings, self.router, scope["headers"], query_of(scope))
            )
        route, body = await asyncio.to_thread(self._route, scope, body)
        # Many agents ask about the server when they start. Such a question does not wait for a restart.
        is_held = scope["method"] == "POST" and not self.settings.dry_run
        sender = hash((scope["path"], body))
        failover = Failover(self.settings, route, sender, on_hold=(lambda: None) if is_held else None)
        answer = await with_failover(
            failover,
            route.headers(scope["headers"]),
            partial(self._send, scope, route, body, caller, failover),
            is_repeatable=_is_repeatable(scope),
            has_begun=lambda: caller.started,
        )
        return await (caller.answer(answer) if answer else caller.finish())

    async def _send(
        self, scope: Scope, route: Route, body: bytes, caller: Caller, failover: Failover, server: Server
    ) -> Answer | None:
        async with AsyncExitStack() as stack:
            if _is_completion(scope) and not self.settings.dry_run:
                turn = completions.admit(route, server, _headers(scope, route), body)
                failover.join_queue(server)
                stack.enter_context(caller.reading_ahead(await stack.enter_async_context(turn)))
                failover.leave_queue(server)
            # The upstream may close an idle connection just as we take it up.
            for _ in range(2 if _is_repeatable(scope) else 1):
                try:
                    return await self._relay(scope, route, body, caller, server)
                except TimeoutError:
                    raise timed_out("answer_timeout") from None
                except Dropped:
                    if caller.started:
                        break
        raise broken_off()

    async def _relay(
        self, scope: Scope, route: Route, body: bytes, caller: Caller, server: Server
    ) -> Answer | None:
        """Relay the answer as it arrives. An error, or an answer that we change, is returned instead."""
        target, window = scope["raw_path"].decode() + query_of(scope), route.settings.advertised_window
        headers, reuse = _headers(scope, route), _is_repeatable(scope)
        async with (
            asyncio.timeout(self.settings.answer_timeout) as deadline,
            server.link.open(
                scope["method"], target, headers, body, reuse_connection=reuse, lend_key=_lends_key(scope)
            ) as response,
        ):
            if response.status >= 400:
                answer = await response.read()
                return replace(answer, body=route.redacted(answer.body))
            if scope["path"] == "/props" and window:
                return advertised_props(await response.read(), window)

            async def start() -> None:
                if not caller.started:
                    await caller.start(response.status, response.headers)

            # A stream's headers come before its prefill, and once the client has them the request can't move.
            if not _is_completion(scope):
                await start()
            async for chunk in response.chunks():
                await start()
                await caller.write(chunk)
                deadline.reschedule(asyncio.get_running_loop().time() + self.settings.stall_timeout)
            await start()
        return None

    def _route(self, scope: Scope, body: bytes) -> tuple[Route, bytes]:
        """Find the route of the model that the body, query or path names. Return it with the body to send."""
        if body.startswith(b"--"):
            field = _MODEL_IN_A_FORM.search(body)
            return self.router.resolve(field[1].decode(errors="replace") if field else ""), body
        fields = self._fields(body)
        named = text_at(fields, "model") or parse_qs(query_of(scope)[1:]).get("model", [""])[0]
        route = self.router.resolve(named or scope["path"].partition("/models/")[2])
        name = route.upstream_name(named)
        return route, encode(fields | {"model": name}) if fields and named and name != named else body

    def _fields(self, body: bytes) -> Json:
        try:
            return parse(body) if body else {}
        except Failure:
            if len(self.router.routes) > 1:  # to guess its route could send a local prompt to a provider
                raise
            return {}


def _is_completion(scope: Scope) -> bool:
    return scope["method"] == "POST" and bool(completions.PATHS.fullmatch(scope["path"]))


def _is_repeatable(scope: Scope) -> bool:
    """Whether it does no harm to send the request twice."""
    if scope["method"] == "POST":
        return bool(_PURE_POSTS.fullmatch(scope["path"]))
    return scope["method"] in ("GET", "HEAD", "OPTIONS")


def _refuse_websockets(scope: Scope) -> None:
    """Answer a WebSocket with 426. Codex tries one first, and only this status makes it use HTTP at once."""
    if any(name == b"upgrade" and b"websocket" in value.lower() for name, value in scope["headers"]):
        raise Failure(
            426, "websocket_not_supported", "Elbowroom takes no WebSocket. Send plain HTTP requests."
        )


def _lends_key(scope: Scope) -> bool:
    return bool(_KEY_IS_LENT.fullmatch(b"%b %b" % (scope["method"].encode(), scope["raw_path"])))


def _headers(scope: Scope, route: Route) -> Headers:
    method, given = scope["method"], dict(scope["headers"])
    headers = route.headers(
        scope["headers"],
        lend_key=_lends_key(scope),
        as_api_key=dialect_at(scope["path"]).sends_api_key_header,
    )
    if (content_type := given.get(b"content-type")) and content_type.isascii():
        headers.append((b"content-type", content_type))
    if method == "GET" and b"accept-encoding" in given:  # llama-server's own page is served only compressed
        headers.append((b"accept-encoding", b"gzip"))
    return headers
