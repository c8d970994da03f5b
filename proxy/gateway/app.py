"""The ASGI application: it creates the parts of the proxy, and sends each path to the right one."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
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
from proxy.status.metrics import Metrics
from proxy.status.report import Reporter
from proxy.status.routes import ROOT, Services, create_status_app
from proxy.status.snapshot import Snapshots
from proxy.upstream.router import Router

Middleware = Callable[[ASGIApp], ASGIApp]

_LAST_WRITE_SECONDS = 10


def create_app(settings: Settings, router: Router, middleware: Middleware | None = None) -> ASGIApp:
    """Build the application. `middleware` sees each request after `Access` has let it in and named it."""
    conversations, cuts, metrics = Conversations(), Cuts(), Metrics(router)
    activity = Activity()
    bodies = BodyMemory(settings.max_body_memory << 20)
    recorder = Recorder(settings.record, settings) if settings.record else None

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await router.close()
        if recorder:
            await asyncio.to_thread(recorder.close, _LAST_WRITE_SECONDS)

    inference = {
        prefix + dialect.path: Inference(
            dialect, settings, router, conversations, cuts, metrics, activity, bodies, recorder
        )
        for prefix in ("/v1", "")
        for dialect in DIALECTS
    }
    snapshots = Snapshots(settings, router, conversations, activity)
    reporter = Reporter(router, conversations, activity)
    status = create_status_app(Services(conversations, snapshots, reporter, metrics, recorder))
    # Our own paths take every method, so that no request for one of them reaches an upstream.
    routes = [Route(path, status) for path in ("/health", "/metrics", ROOT + "{rest:path}")]
    routes.append(Route("/{path:path}", Passthrough(settings, router, bodies)))
    others = Starlette(routes=routes, lifespan=lifespan)

    def dispatch(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        """Call an inference endpoint directly, so that no chunk of a reply passes through a framework."""
        endpoint = inference.get(scope["path"]) if scope.get("method") == "POST" else None
        return (endpoint or others)(scope, receive, send)

    app = Access(middleware(dispatch) if middleware else dispatch, settings, activity)
    if not settings.allowed_origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=settings.origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["x-elbowroom-changes", "retry-after"],
    )
