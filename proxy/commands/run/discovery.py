"""Finding an Elbowroom that serves what a run wants, or else a port for a new one.

A run never gets a model that it did not ask for. Nor does it load a second model unasked, since two may not
fit in memory together.
"""

import errno
import socket
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx
from pydantic import ValidationError

from proxy.commands.connect.endpoint import ConnectError, ask, discover
from proxy.commands.run.model import Model
from proxy.commands.run.protocol import PATH, State
from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, at, text_at, try_parse
from proxy.errors import CommandError
from proxy.settings import Settings
from proxy.upstream.health import LOADING
from proxy.upstream.link import links_to

_PORTS = 5  # the default one and those after it, for when another program has taken that
_ANSWER_SECONDS = 15  # a host that another run is starting has its port before it can answer


@dataclass(frozen=True)
class Running:
    """An Elbowroom that answers."""

    url: str
    state: State | None
    """It is None if `elbowroom serve` started it."""

    @property
    def model(self) -> Model | None:
        return self.state.model if self.state else None


@dataclass(frozen=True)
class Wish:
    """What a run asks of an Elbowroom."""

    settings: Settings
    key: str | None
    typed: str | None
    """The value of `--model`."""
    llama_args: str = ""
    url: str | None = None

    @property
    def has_upstream(self) -> bool:
        return bool(self.settings.model_fields_set & {"upstream", "routes"})

    @property
    def model(self) -> Model | None:
        return Model.named(self.typed) if self.typed else None

    def name_among(self, listed: list[str]) -> str | None:
        """What a server that lists these names calls the model."""
        if self.typed in listed:
            return self.typed
        return self.model.among(listed) if self.model else None

    def is_met_by(self, running: Running) -> bool:
        if self.has_upstream:
            routes = self.settings.all_routes.values()
            wanted = {link.root for route in routes for link in links_to(route.upstream)}
            return wanted == servers_of(running.url, self.key)
        if not self.typed:
            return True
        if running.model and self.model:
            return running.model == self.model
        return bool(self.name_among(_models_of(running.url, self.key)))


def find(wish: Wish) -> Running | socket.socket | None:
    """An Elbowroom to share, or a new one's socket. None means that one is coming or going: look again."""
    settings = wish.settings
    ports = _ports(settings)
    others: list[Running] = []
    unused: list[int] = []
    for port in ports:
        url = settings.model_copy(update={"port": port}).url
        if not _is_listening(url):
            unused.append(port)
        elif running := meet(url, wish.key):
            if running.state and running.state.phase == "stopping":
                return None
            if wish.is_met_by(running):
                return running
            others.append(running)
        elif not _is_listening(url):
            return None
    if others and not (wish.has_upstream and unused):
        raise _serves_another(others[0], wish, unused[0] if unused else ports[-1] + 1)
    for port in unused:
        if listener := _bound(settings.host, port):
            return listener
        if _is_listening(settings.model_copy(update={"port": port}).url):
            return None  # another run took it just now
    raise CommandError(f"port: another program is using port {settings.port}; choose another with --port")


def _ports(settings: Settings) -> list[int]:
    return [settings.port + step for step in range(1 if "port" in settings.model_fields_set else _PORTS)]


def meet(url: str, key: str | None) -> Running | None:
    """None if what listens there is not Elbowroom. Only then is the key kept from it."""
    try:
        answer = ask("GET", url + PATH, None, _ANSWER_SECONDS)
        if "Elbowroom" not in answer.headers.get("www-authenticate", ""):
            key = None
        elif (answer := ask("GET", url + PATH, key)).status_code == 401:
            problem = "refused the key" if key else "needs a client key"
            raise CommandError(
                f"the Elbowroom at {url} {problem}; give one in ELBOWROOM_KEY, or start another with --port"
            )
    except httpx.HTTPError:
        return None
    with suppress(ValidationError):
        return Running(url, State.model_validate_json(answer.content))
    return Running(url, None) if servers_of(url, key) else None


def servers_of(url: str, key: str | None) -> set[str]:
    return {text_at(server, "url") for server in _server_states(url, key)}


def is_loading(url: str, key: str | None) -> bool:
    return any(LOADING in text_at(server, "fault") for server in _server_states(url, key))


def _server_states(url: str, key: str | None) -> list[Json]:
    try:
        status = try_parse(ask("GET", f"{url}/elbowroom/status.json", key).content)
    except httpx.HTTPError:
        return []
    return [server for route in objects(at(status, "upstreams")) for server in objects(route.get("servers"))]


def _models_of(url: str, key: str | None) -> list[str]:
    try:
        return [model.name for model in discover(url, key, None).models]
    except ConnectError:
        return []


def _serves_another(running: Running, wish: Wish, free_port: int) -> CommandError:
    if wish.has_upstream:
        served, flag = ", ".join(sorted(servers_of(running.url, wish.key))), "--upstream"
    else:
        own = running.model.identity if running.model else None
        served, flag = own or ", ".join(_models_of(running.url, wish.key)[:5]) or "no model now", "--model"
    return CommandError(
        f"the Elbowroom at {running.url} serves {served}. Leave out {flag} to share it, or add "
        f"--port {free_port} to start another beside it"
    )


def _is_listening(url: str) -> bool:
    parts = urlsplit(url)
    with suppress(OSError), socket.create_connection((parts.hostname, parts.port or 80), timeout=2):
        return True
    return False


def _bound(host: str, port: int) -> socket.socket | None:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return None
        reason = (error.strerror or "").partition(" (")[0]
        raise CommandError(f"host, port: cannot listen on {host}:{port}: {reason}") from None
