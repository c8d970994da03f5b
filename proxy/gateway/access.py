"""Who may call the proxy. A client needs a key if there are keys, and a web page must be allowed by name."""

import base64
import binascii
import hashlib
import re

from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.errors import Failure
from proxy.gateway.caller import Caller, dialect_at
from proxy.settings import Settings
from proxy.status import routes
from proxy.status.activity import Activity
from proxy.status.failures import FailedRequest
from proxy.upstream.link import Headers
from proxy.upstream.route import CREDENTIALS

# Host names that nobody on the internet can point at this machine.
_LOCAL_HOST = re.compile(
    rb"(?:[\d.]+|\[[\da-f:.]+\]|[\w-]+|[\w.-]+\.(?:localhost|local|internal|home\.arpa))(?::\d+)?"
)
_PRODUCT = re.compile(rb"[\w.-]{1,32}")
# `elbowroom run` names its agent in the base URL, which is the one thing that every client can be given.
_RUN_PREFIX = re.compile(rb"/run/([\w-]{1,32})(?=/)")


class Access:
    """ASGI middleware that checks and names the caller.

    It removes the client key from the headers and the run's name from the path, and adds to the scope:

    - `key_name`: the name of the client key, or None
    - `run`: the name that `elbowroom run` gave its agent, or None
    - `agent`: both names, as in `alice/pi-3f9a2c`, or else the product in the User-Agent
    """

    def __init__(self, app: ASGIApp, settings: Settings, activity: Activity) -> None:
        self._app, self._activity = app, activity
        self._key_names = {
            _digest(key.get_secret_value().encode()): name for name, key in settings.client_keys.items()
        }
        self._origins = {origin.encode() for origin in settings.origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope["run"] = _strip_run_prefix(scope)
        if scope["path"] == "/health":
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])
        try:
            if not self._is_allowed(headers.get(b"origin", b"")):
                self._refuse_web_pages(headers, _is_status(scope))
            if scope["path"] == "/favicon.ico":
                # A browser asks for the icon by itself, and a 401 would make it forget the page's key.
                return await routes.file_response("icon.svg")(scope, receive, send)
            scope["key_name"] = self._take_key(scope)
        except Failure as failure:
            return await self._refuse(failure, scope, receive, send)
        scope["agent"] = "/".join(filter(None, (scope["key_name"], scope["run"]))) or _product(headers)
        return await self._app(scope, receive, send)

    async def _refuse(self, failure: Failure, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        # A Basic challenge makes a browser ask its user for the key.
        asks_user = failure.status == 401 and _is_status(scope) and not _is_page_poll(headers)
        if asks_user and b"text/html" in headers.get(b"accept", b""):
            response = routes.file_response("key.html", 401)  # shown if the user dismisses the question
            response.headers["www-authenticate"] = routes.CHALLENGE
            return await response(scope, receive, send)
        if scope["method"] == "POST":  # an agent's request, rather than a browser's
            self._activity.refuse(scope["run"] or _product(headers), FailedRequest.by(failure))
        caller = Caller(receive, send, dialect_at(scope["path"]))
        if failure.status == 401:
            challenge = routes.CHALLENGE.encode() if asks_user else b"Bearer"
            caller.own_headers = lambda: [(b"www-authenticate", challenge)]
        return await caller.fail(failure)

    def _is_allowed(self, origin: bytes) -> bool:
        return bool(origin) and (origin.lower() in self._origins or b"*" in self._origins)

    def _refuse_web_pages(self, headers: dict[bytes, bytes], is_status: bool) -> None:
        host, origin = headers.get(b"host", b"").lower(), headers.get(b"origin")
        is_foreign = origin is not None and origin.lower().partition(b"://")[2] != host
        # An image or a form sends no Origin with a GET. A link to the status page is harmless.
        is_link = is_status and headers.get(b"sec-fetch-mode") == b"navigate"
        is_foreign |= headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and not is_link
        # In DNS rebinding, a page points its own host name at this machine, and so has the same origin.
        is_browser = origin is not None or headers.get(b"user-agent", b"").startswith(b"Mozilla/")
        if is_browser and not self._key_names and not _LOCAL_HOST.fullmatch(host):
            is_foreign |= not (self._is_allowed(b"http://" + host) or self._is_allowed(b"https://" + host))
        if is_foreign:
            message = "Web pages may not call this proxy. See allowed_origins."
            raise Failure(403, "origin_not_allowed", message)

    def _take_key(self, scope: Scope) -> str | None:
        """Remove the client key from the headers and give its name, or None if the proxy has no keys."""
        if not self._key_names:
            return None
        key_name, is_status = None, _is_status(scope)
        others: Headers = []
        for name, value in scope["headers"]:
            if name in CREDENTIALS and (known := self._key_names.get(_digest(_key_in(value, is_status)))):
                key_name = known
            else:
                others.append((name, value))
        if key_name is None:
            raise Failure(401, "invalid_api_key", "This proxy needs one of its client keys.")
        scope["headers"] = others
        return key_name


def _is_status(scope: Scope) -> bool:
    path: str = scope["path"]
    return path == "/metrics" or path.startswith(routes.ROOT)


def _strip_run_prefix(scope: Scope) -> str | None:
    """Remove `/run/NAME` from the start of the path, and give the name."""
    if not (found := _RUN_PREFIX.match(scope["raw_path"])):
        return None
    scope["path"], scope["raw_path"] = scope["path"][found.end() :], scope["raw_path"][found.end() :]
    return found[1].decode()


def _is_page_poll(headers: dict[bytes, bytes]) -> bool:
    """Whether an open status page is asking. It must see a refusal, which a browser's prompt would hide."""
    return b"authorization" in headers and headers.get(b"accept") == b"application/json"


def _product(headers: dict[bytes, bytes]) -> str:
    product = _PRODUCT.match(headers.get(b"user-agent", b""))
    return product[0].decode() if product else "unknown"


def _key_in(value: bytes, is_status: bool) -> bytes:
    scheme, _, rest = value.strip().partition(b" ")
    # Basic opens only the status paths, because a browser sends it with requests that other pages cause.
    if scheme.lower() == b"basic" and is_status:
        try:
            return base64.b64decode(rest).partition(b":")[2]
        except binascii.Error:
            return b""
    return rest.strip() if scheme.lower() == b"bearer" else value.strip()


def _digest(key: bytes) -> bytes:
    """Keys are compared by digest, so that the time taken tells nothing about them."""
    return hashlib.sha256(key).digest()
