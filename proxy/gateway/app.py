"""The application: its parts, and the paths that lead to them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from fastapi import FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.compactor.memory import Cuts
from proxy.conversation.conversations import Conversations
from proxy.dialects import DIALECTS
from proxy.gateway.access import Access
from proxy.gateway.body import BodyMemory
from proxy.gateway.inference import Inference
from proxy.gateway.passthrough import Passthrough
from proxy.recording.recorder import Recorder
from proxy.settings import Settings
from proxy.status.activity import Activity
from proxy.status.metrics import CONTENT_TYPE, Metrics
from proxy.status.recorded_turns import Turns
from proxy.status.routes import ROOT, Page
from proxy.status.snapshot import Status
from proxy.upstream.router import Router

Middleware = Callable[[ASGIApp], ASGIApp]

_LAST_WRITE_SECONDS = 10


def create_app(settings: Settings, router: Router, middleware: Middleware | None = None) -> ASGIApp:
    """`middleware` sees each request once its caller has been let in and named."""
    conversations, cuts, metrics = Conversations(), Cuts(), Metrics(router)
    activity = Activity()
    bodies = BodyMemory(settings.max_body_memory << 20)
    recorder = Recorder(settings.record, settings) if settings.record else None

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await router.close()
        if recorder:
            await asyncio.to_thread(recorder.close, _LAST_WRITE_SECONDS)

    guarded = {
        prefix + dialect.path: Inference(
            dialect, settings, router, conversations, cuts, metrics, activity, bodies, recorder
        )
        for prefix in ("/v1", "")
        for dialect in DIALECTS
    }

    async def health(_: Scope) -> Response:
        return JSONResponse({"status": "ok"})

    async def exposition(_: Scope) -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE)

    status = Status(router, conversations, activity, settings.dry_run)
    page = _ReadOnly(Page(status, Turns(settings, recorder) if recorder else None))
    own = [
        Route("/health", _ReadOnly(health)),
        Route("/metrics", _ReadOnly(exposition)),
        Route(ROOT + "{rest:path}", page),
    ]
    others = FastAPI(openapi_url=None, lifespan=lifespan, redirect_slashes=False)
    others.router.routes += [*own, Route("/{path:path}", Passthrough(settings, router, bodies))]

    def dispatch(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        """The guarded paths skip the framework, whose layers every request and every chunk would pay for."""
        endpoint = guarded.get(scope["path"]) if scope.get("method") == "POST" else None
        return (endpoint or others)(scope, receive, send)

    app = Access(middleware(dispatch) if middleware else dispatch, settings, activity)
    if not settings.allowed_origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=[origin.rstrip("/").lower() for origin in settings.allowed_origins],
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["x-elbowroom-changes", "retry-after"],
    )


@dataclass(frozen=True)
class _ReadOnly:
    """A path of our own. It takes every method, since one that it left would be passed to the upstream."""

    respond: Callable[[Scope], Awaitable[Response]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] in ("GET", "HEAD"):
            response = await self.respond(scope)
        else:
            response = Response(status_code=405, headers={"allow": "GET, HEAD"})
        await response(scope, receive, send)
