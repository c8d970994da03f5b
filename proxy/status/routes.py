"""Everything under `/elbowroom`: the page, its few files, and its JSON. No path here reaches an upstream."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fastapi import Response
from starlette.types import Scope

from proxy.dialects import CHAT
from proxy.dialects.jsontree import Json
from proxy.errors import Failure
from proxy.status.recorded_turns import Turns
from proxy.status.snapshot import Status

ROOT = "/elbowroom"
CHALLENGE = 'Basic realm="Elbowroom"'

_TURN = re.compile(r"turns/([0-9]+)/([0-9]{1,9})\.json")
_ASSETS = Path(__file__).with_name("assets")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {"": _ASSETS / "index.html"} | {
    file.name: file for file in _ASSETS.iterdir() if file.suffix in (".css", ".js", ".svg")
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # so that no name can become markup, even by a slip of ours
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Page:
    status: Status
    turns: Turns | None
    """None unless turns are recorded."""

    async def __call__(self, scope: Scope) -> Response:
        path = scope["path"]
        if path == ROOT:
            # Relative, so that it holds behind a reverse proxy's prefix.
            return Response(status_code=307, headers={"location": f".{ROOT}/"})
        name = path.removeprefix(f"{ROOT}/")
        if name == "status.json":
            return _json(200, await self.status.snapshot() | {"recording": bool(self.turns)})
        if name == "report.json":
            return _json(200, self.status.day.report())
        if name.startswith("report/") and (conversation := self.status.conversation(Path(name).stem)):
            return _json(200, self.status.day.of(conversation))
        if (at := _TURN.fullmatch(name)) and self.turns and (conversation := self.status.conversation(at[1])):
            try:
                return _json(200, await self.turns.get(conversation, int(at[2]), scope))
            except Failure as failure:
                return _json(failure.status, CHAT.error_body(failure))
        if name.startswith("cuts/") and (cut := self.status.cut(Path(name).stem)):
            return _json(200, cut)
        if file := _FILES.get(name):
            return Response(_read(file), media_type=_MEDIA_TYPES[file.suffix], headers=_HEADERS)
        return _json(404, CHAT.error_body(Failure(404, "not_found", f"The status page is at {ROOT}/.")))


def icon() -> Response:
    return Response(_read(_FILES["icon.svg"]), media_type=_MEDIA_TYPES[".svg"], headers=_HEADERS)


def key_needed() -> Response:
    """What a browser shows once its prompt is dismissed. The stylesheet would ask for the key again."""
    headers = _HEADERS | {"www-authenticate": CHALLENGE}
    return Response(_read(_ASSETS / "key.html"), 401, headers, "text/html")


def _json(status: int, body: Json) -> Response:
    # ASCII, since a model's name may hold half a surrogate pair, which UTF-8 can't.
    return Response(json.dumps(body, separators=(",", ":")), status, _HEADERS, "application/json")


@cache
def _read(file: Path) -> bytes:
    return file.read_bytes()
