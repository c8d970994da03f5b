"""Every other path: relayed as it is, to the route that its model takes."""

import asyncio
import re
from dataclasses import dataclass, replace
from urllib.parse import parse_qs

from starlette.types import Receive, Scope, Send

from proxy.dialects import CHAT, MESSAGES
from proxy.dialects.jsontree import MAX_CONTAINERS, encode, text_at, try_parse
from proxy.errors import bad_gateway
from proxy.gateway.body import read_body
from proxy.gateway.caller import Caller, ClientLeft
from proxy.gateway.inference import failure_for, query_of
from proxy.gateway.models import advertised_props, all_models
from proxy.settings import Settings
from proxy.upstream.link import Dropped
from proxy.upstream.route import Route
from proxy.upstream.router import Router

# The upstream's key opens more than inference: files, billing, llama-server's slots with their prompts.
_INFERENCE = re.compile(
    rb"(?:/v1)?/(?:completions?|embeddings?|rerank(?:ing)?|infill|moderations"
    rb"|messages/count_tokens|responses/(?:input_tokens|compact))"
)
_MODEL_LIST = re.compile(rb"(?:/v1)?/models(?:/(?!.*\.\.)[\w.:@/-]+)?")
_LISTS = ("/v1/models", "/models")


@dataclass(frozen=True)
class Passthrough:
    settings: Settings
    router: Router

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = Caller(receive, send, MESSAGES if MESSAGES.path in scope["path"] else CHAT)
        try:
            body = await read_body(receive, scope["headers"], self.settings.stall_timeout)
            async with caller.attending(), asyncio.timeout(self.settings.answer_timeout):
                await self._relay(scope, body, caller)
        except ClientLeft:
            pass
        except (Exception, asyncio.CancelledError) as error:
            broke = isinstance(error, Dropped | TimeoutError)
            failure = bad_gateway("The upstream's answer broke off.") if broke else failure_for(error)
            if not caller.started:  # otherwise the response stays unfinished, which closes the connection
                await caller.fail(failure)

    async def _relay(self, scope: Scope, body: bytes, caller: Caller) -> None:
        method, path, query = scope["method"], scope["raw_path"], query_of(scope)
        if method == "GET" and scope["path"] in _LISTS:
            return await caller.answer(await all_models(self.router, scope["headers"], query))
        route, body = await asyncio.to_thread(self._route, scope["path"], query, body)
        lend_key = bool((_INFERENCE if method == "POST" else _MODEL_LIST).fullmatch(path)) and method in (
            "GET",
            "POST",
        )
        headers = route.headers(scope["headers"], lend_key=lend_key, anthropic=caller.dialect is MESSAGES)
        # llama-server's own web page is served only compressed.
        wanted = (b"content-type", b"accept-encoding") if method == "GET" else (b"content-type",)
        headers += [
            (name, b"gzip" if name == b"accept-encoding" else value)
            for name, value in scope["headers"]
            if name in wanted
        ]
        async with route.link.open(method, path.decode("latin-1") + query, headers, body) as response:
            if response.status >= 400:
                answer = await response.read()
                return await caller.answer(replace(answer, body=route.redacted(answer.body)))
            if scope["path"] == "/props" and route.settings.advertised_window:
                return await caller.answer(
                    advertised_props(await response.read(), route.settings.advertised_window)
                )
            await caller.start(response.status, response.headers)
            async for chunk in response.chunks():
                await caller.write(chunk)
        return await caller.finish()

    def _route(self, path: str, query: str, body: bytes) -> tuple[Route, bytes]:
        """The route of the model that the body, the query or the path names, and the body for that route."""
        is_small = body.count(b"[") + body.count(b"{") <= MAX_CONTAINERS
        parsed = try_parse(body) if is_small else None
        named = text_at(parsed, "model") or parse_qs(query[1:]).get("model", [""])[0]
        route = self.router.resolve(named or path.partition("/models/")[2])
        name = route.upstream_name(named)
        return route, encode(parsed | {"model": name}) if parsed and named and name != named else body
