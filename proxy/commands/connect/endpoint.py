"""What a client must be told about the running proxy, read from its model list.

Every value in an `Endpoint` is one printable line that no client expands, so quoting alone keeps it text.
"""

import re
from dataclasses import dataclass

import httpx

from proxy.commands.connect.models import ListedModel, models_in
from proxy.errors import CommandError

# hermes-agent and Continue expand ${NAME} in their configuration, and opencode {env:NAME} and {file:PATH}.
_REFERENCE = re.compile(r"\$\{|\{(env|file):")
_MOST_MODELS = 500  # opencode gets them all in one variable, which Linux limits to 128 KiB


class ConnectError(CommandError):
    """A client can't be pointed at the proxy. The message is one line, for the user, and holds no key."""


class UpstreamNotReady(ConnectError):
    pass


@dataclass(frozen=True)
class Endpoint:
    root: str
    key: str | None
    models: tuple[ListedModel, ...]
    """The models to offer, with the chosen one first."""

    @property
    def model(self) -> str:
        return self.models[0].name

    @property
    def window(self) -> int | None:
        return self.models[0].window

    @property
    def base_url(self) -> str:
        return f"{self.root}/v1"

    @property
    def is_local(self) -> bool:
        return _is_local(self.root)

    @property
    def token(self) -> str:
        """The key to give a client. Most refuse to start without one, even where none is checked."""
        return self.key or "unused"


def discover(url: str, key: str | None, model: str | None) -> Endpoint:
    root = root_of(url)
    key = checked_key(key)
    listed = {each.name: each for each in models_in(ask_proxy(root, key, "/v1/models"))}
    if not listed:
        raise ConnectError(
            f"{root} lists no models; check that it is Elbowroom and that its upstream has one"
        )
    plain = [name for name in listed if _is_plain(name)]
    model = model or next(iter(plain or listed))
    if model not in listed:
        raise ConnectError(f"no model is called {model!r}; choose from {', '.join(map(repr, listed))}")
    if model not in plain:
        raise ConnectError(f"a client would not read the model name {model!r} as text; give it an alias")
    offered = list(dict.fromkeys([model, *plain]))[:_MOST_MODELS]
    return Endpoint(root, key, tuple(listed[name] for name in offered))


def checked_key(typed: str | None) -> str | None:
    key = (typed or "").strip() or None
    if key and not (key.isascii() and _is_plain(key)):
        raise ConnectError(
            "the key must be printable ASCII, with no ${NAME}, {env:NAME} or {file:PATH} in it"
        )
    return key


def client_for(url: str, key: str | None, seconds: float | None) -> httpx.Client:
    return httpx.Client(
        headers={"Authorization": f"Bearer {key}"} if key else {},
        timeout=seconds,
        # An HTTP_PROXY in the environment cannot reach this machine's loopback, and must not see the key.
        trust_env=not _is_local(url),
        # Plain HTTP on loopback needs no certificates, and loading them takes longer than the request.
        verify=httpx.URL(url).scheme == "https" or not _is_local(url),
    )


def ask(method: str, url: str, key: str | None, seconds: float = 30) -> httpx.Response:
    with client_for(url, key, seconds) as client:
        return client.request(method, url)


def _is_local(url: str) -> bool:
    return httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")


def _is_plain(text: str) -> bool:
    return text.isprintable() and not _REFERENCE.search(text)


def root_of(url: str) -> str:
    """Check a proxy's URL as the user typed it, and give it with a scheme and without `/v1`."""
    url = url.strip()
    root = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
    try:
        parts = httpx.URL(root)
    except httpx.InvalidURL:
        parts = httpx.URL()
    if parts.userinfo:
        raise ConnectError("the URL must not hold a password; pass the key with --key")
    if parts.scheme not in ("http", "https") or not parts.host or parts.query or not _is_plain(root):
        raise ConnectError(f"{url!r} is not a URL like http://127.0.0.1:8787")
    return root


def ask_proxy(root: str, key: str | None, path: str) -> object:
    """Fetch the JSON at this path of the proxy, or raise a ConnectError that says what to do."""
    try:
        response = ask("GET", f"{root}{path}", key)
    except httpx.HTTPError as error:
        raise ConnectError(
            f"no proxy answers at {root} ({type(error).__name__}); start `elbowroom serve`, or pass --url"
        ) from error
    if response.status_code in (401, 403):
        problem = "refused the key" if key else "needs a key"
        raise ConnectError(f"the proxy at {root} {problem}; pass one with --key or ELBOWROOM_KEY")
    if response.status_code in (502, 503, 504):
        raise UpstreamNotReady(f"the proxy at {root} is running, but its upstream is not ready")
    if response.status_code != 200:
        raise ConnectError(f"{root}{path} answered {response.status_code}; check --url")
    try:
        return response.json()
    except ValueError as error:
        raise ConnectError(f"{root}{path} did not answer with JSON; check --url") from error
