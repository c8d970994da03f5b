"""The application: its parts, and the paths that lead to them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.routing import Route

from proxy.compactor.cut import Cuts
from proxy.dialects import DIALECTS
from proxy.gateway.access import Access
from proxy.gateway.inference import Inference
from proxy.gateway.passthrough import Passthrough
from proxy.pipeline.conversations import Conversations
from proxy.settings import Settings
from proxy.status.metrics import Metrics
from proxy.upstream.router import Router


def create_app(settings: Settings, router: Router) -> FastAPI:
    conversations, cuts, metrics = Conversations(), Cuts(), Metrics(router)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await router.close()

    # Plain ASGI endpoints come first: every request pays for the routes ahead of its own.
    guarded = [
        Route(
            prefix + dialect.path,
            Inference(dialect, settings, router, conversations, cuts, metrics),
            methods=["POST"],
        )
        for prefix in ("/v1", "")
        for dialect in DIALECTS
    ]
    app = FastAPI(openapi_url=None, lifespan=lifespan, redirect_slashes=False)
    app.router.routes += guarded

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    async def exposition() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    app.router.routes.append(Route("/{path:path}", Passthrough(settings, router)))
    app.add_middleware(Access, settings)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[origin.rstrip("/").lower() for origin in settings.allowed_origins],
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["x-elbowroom-changes", "retry-after"],
        )
    return app
