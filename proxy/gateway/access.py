"""Who may call: clients that hold a key, if there are keys, and never a web page that the user visits."""

import base64
import binascii
import hashlib
import re

from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.errors import Failure
from proxy.pipeline.caller import Caller, dialect_at
from proxy.settings import Settings
from proxy.status import routes
from proxy.status.activity import Activity
from proxy.status.failures import FailedRequest
from proxy.upstream.link import Headers
from proxy.upstream.route import CREDENTIALS

# Names that nobody on the internet can point at this machine.
_LOCAL_HOST = re.compile(
    rb"(?:[\d.]+|\[[\da-f:.]+\]|[\w-]+|[\w.-]+\.(?:localhost|local|internal|home\.arpa))(?::\d+)?"
)
_PRODUCT = re.compile(rb"[\w.-]{1,32}")
# `elbowroom run` names its agent in the base URL, which is the one thing that every client can be given.
_RUN = re.compile(rb"/run/([\w-]{1,32})(?=/)")


class Access:
    """Middleware that names the caller, and takes our own keys and the name of a run out of the request.

    `scope["key_name"]` says whose client key it is, and `scope["run"]` which run of `elbowroom run`. Either
    may be None. `scope["agent"]` joins the two, as in `alice/pi-3f9a2c`, or else is the client's product.
    """

    def __init__(self, app: ASGIApp, settings: Settings, activity: Activity) -> None:
        self._app, self._activity = app, activity
        self._agents = {
            _digest(key.get_secret_value().encode()): name for name, key in settings.client_keys.items()
        }
        self._origins = {origin.rstrip("/").lower().encode() for origin in settings.allowed_origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["run"] = _take_run(scope)
        if scope["type"] == "http" and scope["path"] != "/health":
            headers = dict(scope["headers"])
            is_status = scope["path"] == "/metrics" or scope["path"].startswith(routes.ROOT)
            try:
                if not self._is_allowed(headers.get(b"origin", b"")):
                    self._refuse_pages(headers, is_status)
                if scope["path"] == "/favicon.ico":
                    # A browser asks for it unbidden, and a 401 here would make it forget the page's key.
                    return await routes.icon()(scope, receive, send)
                scope["key_name"] = self._key_name(scope, is_status)
                scope["agent"] = "/".join(filter(None, (scope["key_name"], scope["run"]))) or _product(
                    headers
                )
            except Failure as failure:
                if failure.status == 401 and is_status and b"text/html" in headers.get(b"accept", b""):
                    return await routes.key_needed()(scope, receive, send)
                if scope["method"] == "POST":  # an agent's request, rather than a browser's
                    self._activity.refuse(scope["run"] or _product(headers), FailedRequest.by(failure))
                caller = Caller(receive, send, dialect_at(scope["path"]))
                if failure.status == 401:
                    # Basic makes a browser ask for the key.
                    challenge = (
                        routes.CHALLENGE.encode() if is_status and not _is_poll(headers) else b"Bearer"
                    )
                    caller.own_headers = lambda: [(b"www-authenticate", challenge)]
                return await caller.fail(failure)
        return await self._app(scope, receive, send)

    def _is_allowed(self, origin: bytes) -> bool:
        return bool(origin) and (origin.lower() in self._origins or b"*" in self._origins)

    def _refuse_pages(self, headers: dict[bytes, bytes], is_status: bool) -> None:
        host, origin = headers.get(b"host", b"").lower(), headers.get(b"origin")
        is_foreign = origin is not None and origin.lower().partition(b"://")[2] != host
        # An image or a form sends no Origin with a GET. A link to the status page is harmless.
        is_link = is_status and headers.get(b"sec-fetch-mode") == b"navigate"
        is_foreign |= headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and not is_link
        # A page can point its own name at this machine, and then it is of the same origin.
        is_browser = origin is not None or headers.get(b"user-agent", b"").startswith(b"Mozilla/")
        if is_browser and not self._agents and not _LOCAL_HOST.fullmatch(host):
            is_foreign |= not (self._is_allowed(b"http://" + host) or self._is_allowed(b"https://" + host))
        if is_foreign:
            message = "Web pages may not call this proxy. See allowed_origins."
            raise Failure(403, "origin_not_allowed", message)

    def _key_name(self, scope: Scope, is_status: bool) -> str | None:
        if not self._agents:
            return None
        agent = None
        others: Headers = []
        for name, value in scope["headers"]:
            if name in CREDENTIALS and (known := self._agents.get(_digest(_key_in(value, is_status)))):
                agent = known
            else:
                others.append((name, value))
        if agent is None:
            raise Failure(401, "invalid_api_key", "This proxy needs one of its client keys.")
        scope["headers"] = others
        return agent


def _take_run(scope: Scope) -> str | None:
    if not (found := _RUN.match(scope["raw_path"])):
        return None
    scope["path"], scope["raw_path"] = scope["path"][found.end() :], scope["raw_path"][found.end() :]
    return found[1].decode()


def _is_poll(headers: dict[bytes, bytes]) -> bool:
    """The open page asks with a key. A browser's prompt for another would hide the refusal from it."""
    return b"authorization" in headers and headers.get(b"accept") == b"application/json"


def _product(headers: dict[bytes, bytes]) -> str:
    product = _PRODUCT.match(headers.get(b"user-agent", b""))
    return product[0].decode() if product else "unknown"


def _key_in(value: bytes, is_status: bool) -> bytes:
    scheme, _, rest = value.strip().partition(b" ")
    if scheme.lower() == b"basic" and is_status:  # nowhere else, since a browser sends it unasked
        try:
            return base64.b64decode(rest).partition(b":")[2]
        except binascii.Error:
            return b""
    return rest.strip() if scheme.lower() == b"bearer" else value.strip()


def _digest(key: bytes) -> bytes:
    """Keys are compared by digest, so that the time taken tells nothing about them."""
    return hashlib.sha256(key).digest()
