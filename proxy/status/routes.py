"""The proxy's own HTTP routes: `/health`, `/metrics`, and the status page with its JSON.

Every handler is async, because it reads state that belongs to the event loop.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, cast

from fastapi import APIRouter, Depends, FastAPI, Header, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException

from proxy.conversation.conversations import Conversation, Conversations
from proxy.dialects import CHAT
from proxy.errors import Failure
from proxy.recording.recorder import Recorder
from proxy.status import cuts, schema
from proxy.status.metrics import CONTENT_TYPE, Metrics
from proxy.status.recorded_turns import Credentials, read_turn
from proxy.status.report import Reporter
from proxy.status.snapshot import Snapshots

ROOT = "/elbowroom"
CHALLENGE = 'Basic realm="Elbowroom"'

_ASSETS = Path(__file__).with_name("assets")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PUBLIC_FILES = {file.name for file in _ASSETS.iterdir() if file.suffix in (".css", ".js", ".svg")}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # a client's text can't become markup, even by a mistake of ours
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Services:
    """The parts of the running proxy that the routes read."""

    conversations: Conversations
    snapshots: Snapshots
    reporter: Reporter
    metrics: Metrics
    recorder: Recorder | None


class _PageJson(JSONResponse):
    """JSON with the page's security headers."""

    def __init__(self, content: Any, status_code: int = 200, **options: Any) -> None:
        super().__init__(content, status_code, **options)
        self.headers.update(_HEADERS)

    def render(self, content: Any) -> bytes:
        # We write ASCII, since a client's text may hold half a surrogate pair, which UTF-8 can't encode.
        return json.dumps(content, separators=(",", ":")).encode()


async def _services(request: Request) -> Services:
    return cast(Services, request.app.state.services)


_Services = Annotated[Services, Depends(_services)]


async def _conversation(conversation_id: int, services: _Services) -> Conversation:
    for conversation in services.conversations.latest():
        if conversation.id == conversation_id:
            return conversation
    raise _not_found()


async def _credentials(
    request: Request,
    x_elbowroom_secret: Annotated[str | None, Header()] = None,
    origin: Annotated[str | None, Header()] = None,
) -> Credentials:
    return Credentials(request.scope["key_name"], x_elbowroom_secret, origin)


_Conversation = Annotated[Conversation, Depends(_conversation)]
_router = APIRouter(default_response_class=_PageJson)


@_router.get("/health", response_class=JSONResponse)
async def health() -> schema.Health:
    return schema.Health()


@_router.get("/metrics")
async def metrics(services: _Services) -> Response:
    return Response(services.metrics.exposition(), media_type=CONTENT_TYPE)


@_router.get(ROOT + "/status.json")
async def status(services: _Services) -> schema.Status:
    return await services.snapshots.take()


@_router.get(ROOT + "/report.json")
async def report(services: _Services) -> schema.Report:
    return services.reporter.report()


@_router.get(ROOT + "/report/{conversation_id}.json")
async def conversation_report(conversation: _Conversation, services: _Services) -> schema.ConversationReport:
    return services.reporter.report_on(conversation)


@_router.get(ROOT + "/cuts/{cut_id}.json")
async def cut(cut_id: str, services: _Services) -> schema.CutWithMap:
    for conversation in services.conversations.latest():
        for record in conversation.cuts.latest:
            if record.id == cut_id:
                return cuts.with_map(record)
    raise _not_found()


@_router.get(ROOT + "/turns/{conversation_id}/{turn}.json")
async def recorded_turn(
    conversation: _Conversation,
    turn: int,
    credentials: Annotated[Credentials, Depends(_credentials)],
    services: _Services,
) -> schema.RecordedTurn:
    if services.recorder is None:
        raise _not_found()
    return await read_turn(services.recorder, conversation, turn, credentials)


@_router.get(ROOT)
async def redirect_to_page() -> Response:
    return RedirectResponse(f".{ROOT}/")  # relative, so that it works behind a reverse proxy's prefix


@_router.get(ROOT + "/")
async def page() -> Response:
    return file_response("index.html")


@_router.get(ROOT + "/{name}")
async def asset(name: str) -> Response:
    if name not in _PUBLIC_FILES:
        raise _not_found()
    return file_response(name)


def create_status_app(services: Services) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.services = services
    app.include_router(_router)
    for error_type in (Failure, HTTPException, RequestValidationError):
        app.add_exception_handler(error_type, _error_response)
    return app


def file_response(name: str, status_code: int = 200) -> Response:
    """Serve one of the files in `assets/`."""
    return Response(_read(name), status_code, _HEADERS, _MEDIA_TYPES[Path(name).suffix])


@cache
def _read(name: str) -> bytes:
    return (_ASSETS / name).read_bytes()


async def _error_response(_: Request, error: Exception) -> Response:
    """Give errors the shape that they have on other paths. A path with an invalid number is not found."""
    if isinstance(error, HTTPException) and error.status_code == 405:
        return Response(status_code=405, headers={"allow": "GET, HEAD"})
    failure = error if isinstance(error, Failure) else _not_found()
    return _PageJson(CHAT.error_body(failure), failure.status)


def _not_found() -> Failure:
    return Failure(404, "not_found", f"The status page is at {ROOT}/.")
