"""Everything under `/elbowroom`: the page, its few files, and its JSON. No path here reaches an upstream."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fastapi import Response

from proxy.dialects import CHAT
from proxy.dialects.jsontree import Json
from proxy.errors import Failure

ROOT = "/elbowroom"

_FILES = {
    "": ("index.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "figures.js": ("figures.js", "text/javascript"),
    "page.js": ("page.js", "text/javascript"),
    "icon.svg": ("icon.svg", "image/svg+xml"),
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
    status: Callable[[], Json]

    def __call__(self, path: str) -> Response:
        if path == ROOT:
            # Relative, so that it holds behind a reverse proxy's prefix.
            return Response(status_code=307, headers={"location": f".{ROOT}/"})
        name = path.removeprefix(f"{ROOT}/")
        if name == "status.json":
            return _json(200, self.status())
        if name in _FILES:
            file, media_type = _FILES[name]
            return Response(_read(file), media_type=media_type, headers=_HEADERS)
        return _json(404, CHAT.error_body(Failure(404, "not_found", f"The status page is at {ROOT}/.")))


def _json(status: int, body: Json) -> Response:
    # ASCII, since a model's name may hold half a surrogate pair, which UTF-8 can't.
    return Response(json.dumps(body, separators=(",", ":")), status, _HEADERS, "application/json")


@cache
def _read(file: str) -> bytes:
    return (Path(__file__).with_name("assets") / file).read_bytes()
