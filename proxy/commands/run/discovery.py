"""Finding a running proxy that serves what a run needs, or else a port for a new one.

A run never gets a model that it did not ask for. It also loads no second model unless the user chose another
port, since two models may not fit in memory together.
"""

import socket
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx
from pydantic import ValidationError

from proxy.commands.connect.endpoint import ConnectError, ask, discover
from proxy.commands.listening import CannotListen, listen
from proxy.commands.run.model import Model
from proxy.commands.run.protocol import PATH, DaemonState
from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, at, text_at, try_parse
from proxy.errors import CommandError
from proxy.settings import Settings
from proxy.upstream.health import LOADING
from proxy.upstream.link import links_to

_PORTS = 5  # the default port and the next ones, in case another program has taken it
_ANSWER_SECONDS = 15  # a daemon that is starting takes its port before it can answer


@dataclass(frozen=True)
class RunningProxy:
    url: str
    state: DaemonState | None
    """The daemon's state, or None for a proxy that `elbowroom serve` started."""

    @property
    def model(self) -> Model | None:
        return self.state.model if self.state else None


@dataclass(frozen=True)
class ProxyNeeds:
    """What a run needs of a proxy, from its options and settings."""

    settings: Settings
    key: str | None
    model_option: str | None
    """The value of `--model`."""
    llama_args: str = ""
    url: str | None = None

    @property
    def has_upstream(self) -> bool:
        return bool(self.settings.model_fields_set & {"upstream", "routes"})

    @property
    def model(self) -> Model | None:
        return Model.named(self.model_option) if self.model_option else None

    def name_among(self, listed: list[str]) -> str | None:
        """Find the model's name in a server's list."""
        if self.model_option in listed:
            return self.model_option
        return self.model.among(listed) if self.model else None

    def are_met_by(self, running: RunningProxy) -> bool:
        if self.has_upstream:
            routes = self.settings.all_routes.values()
            wanted = {link.root for route in routes for link in links_to(route.upstream)}
            return wanted == servers_of(running.url, self.key)
        if not self.model_option:
            return True
        if running.model and self.model:
            return running.model == self.model
        return bool(self.name_among(_models_of(running.url, self.key)))


def find(needs: ProxyNeeds) -> RunningProxy | socket.socket | None:
    """Give a proxy to share, or else the listening socket for a new one.

    None means that a daemon is starting or stopping just now, so the caller should try again.
    """
    settings = needs.settings
    ports = _ports(settings)
    others: list[RunningProxy] = []
    unused: list[int] = []
    for port in ports:
        url = _url_at(settings, port)
        if not _is_listening(url):
            unused.append(port)
        elif running := identify_proxy(url, needs.key):
            if running.state and running.state.phase == "stopping":
                return None
            if needs.are_met_by(running):
                return running
            others.append(running)
        elif not _is_listening(url):
            return None
    if others and not (needs.has_upstream and unused):
        raise _serves_another(others[0], needs, unused[0] if unused else ports[-1] + 1)
    for port in unused:
        try:
            return listen(settings.host, port)
        except CannotListen as error:
            if not error.is_port_taken:
                raise
        if _is_listening(_url_at(settings, port)):
            return None  # another run took the port just now
    raise CommandError(f"port: another program is using port {settings.port}; choose another with --port")


def _url_at(settings: Settings, port: int) -> str:
    return settings.model_copy(update={"port": port}).url


def _ports(settings: Settings) -> list[int]:
    return [settings.port + step for step in range(1 if "port" in settings.model_fields_set else _PORTS)]


def identify_proxy(url: str, key: str | None) -> RunningProxy | None:
    """Describe the proxy at `url`, or give None if another program listens there.

    The key is sent only after the answer to a request without it has named Elbowroom.
    """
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
        return RunningProxy(url, DaemonState.model_validate_json(answer.content))
    return RunningProxy(url, None) if servers_of(url, key) else None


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


def _serves_another(running: RunningProxy, needs: ProxyNeeds, free_port: int) -> CommandError:
    if needs.has_upstream:
        served, flag = ", ".join(sorted(servers_of(running.url, needs.key))), "--upstream"
    else:
        loaded = [running.model.identity] if running.model else _models_of(running.url, needs.key)[:5]
        served, flag = ", ".join(loaded) or "no model now", "--model"
    return CommandError(
        f"the Elbowroom at {running.url} serves {served}. Leave out {flag} to share it, or add "
        f"--port {free_port} to start another beside it"
    )


def _is_listening(url: str) -> bool:
    parts = urlsplit(url)
    with suppress(OSError), socket.create_connection((parts.hostname, parts.port or 80), timeout=2):
        return True
    return False
