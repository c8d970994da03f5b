"""The steps of a run, in order."""

import hashlib
import os
import secrets
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from proxy.connect.clients import AGENTS, Agent, client_called
from proxy.connect.endpoint import Endpoint, UpstreamNotReady, checked_key, discover, root_of
from proxy.doctor.capacity import Room
from proxy.errors import CommandError
from proxy.run.finding import Running, Wish, find, is_loading, meet, servers_of
from proxy.run.guard import Guard
from proxy.run.messages import Progress, say
from proxy.run.model import no_such_model
from proxy.run.protocol import LINGER_MINUTES
from proxy.run.tenancy import Tenancy, start_host
from proxy.run.terminal import ENDING, handling, run_agent
from proxy.settings import Settings
from proxy.settings.overruled import overruled


@dataclass(frozen=True)
class Options:
    agent: str
    arguments: Sequence[str]
    model: str | None
    llama_args: str
    url: str | None
    key: str | None


class _Interrupted(BaseException):
    """A signal that came while there was no agent to pass it to."""


def run(options: Options, settings: Settings) -> int:
    """Give the agent's exit code, or 128 plus the number of the signal that ended it."""

    def interrupt(number: int, _: object) -> None:
        raise _Interrupted(number)

    try:
        with handling(ENDING, interrupt):
            code = _run(options, settings)
    except _Interrupted as interrupted:
        code = -int(interrupted.args[0])
    if code == -signal.SIGINT:  # a shell ends its loop only for a command that died of Ctrl-C
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return code if code >= 0 else 128 - code


def _run(options: Options, settings: Settings) -> int:
    name = client_called(options.agent, AGENTS)
    agent, run_name = AGENTS[name], f"{name}-{secrets.token_hex(3)}"
    if not (program := shutil.which(agent.program)):
        raise CommandError(f"{agent.program} is not on PATH. Get it with `{agent.how_to_install}`")
    wish = Wish(settings, checked_key(options.key) or _key_in(settings, name), options.model)
    with _tenancy(options, wish, run_name) as tenancy:
        endpoint = _endpoint(tenancy, wish)
        _introduce(name, endpoint, tenancy, settings)
        code = _start(agent, [program, *options.arguments], endpoint)
        _conclude(name, code, tenancy, wish.key, run_name)
    return code


def _key_in(settings: Settings, agent: str) -> str | None:
    """The client key that bears the agent's name, or else the only one."""
    keys = settings.client_keys
    key = keys.get(agent) or (next(iter(keys.values())) if len(keys) == 1 else None)
    return key.get_secret_value() if key else None


@contextmanager
def _tenancy(options: Options, wish: Wish, run_name: str) -> Iterator[Tenancy]:
    choices = _choices(options, wish.settings)
    while True:
        found = _at_url(options.url, wish.key) if options.url else find(wish)
        if isinstance(found, Running):
            tenancy = Tenancy(found, run_name, wish.key)
        elif found:
            with found:
                tenancy = _found_host(found, options, wish, run_name, choices)
        else:
            time.sleep(0.2)
            continue
        with ExitStack() as stack:
            stack.callback(_leave, tenancy)
            if tenancy.hold():
                if not tenancy.is_founder:
                    _say_what_is_shared(tenancy, choices)
                yield tenancy
                return


def _at_url(url: str, key: str | None) -> Running:
    if running := meet(root := root_of(url), key):
        return running
    raise CommandError(f"--url: no Elbowroom answers at {root}; for a model's server, use --upstream")


def _found_host(
    listener: socket.socket, options: Options, wish: Wish, run_name: str, choices: dict[str, str]
) -> Tenancy:
    model = None if wish.has_upstream else wish.model
    if wish.typed and not (model or wish.has_upstream):
        raise no_such_model(wish.typed)
    if options.llama_args and not model:
        raise CommandError("--llama-args: no llama-server is started without --model, or with an upstream")
    keys = [key.get_secret_value() for key in wish.settings.client_keys.values()]
    if keys and wish.key not in keys:
        raise CommandError("client_keys: give the one that this agent is to use in ELBOWROOM_KEY")
    running, host = start_host(wish.settings, listener, model, options.llama_args, choices)
    return Tenancy(running, run_name, wish.key, host)


def _choices(options: Options, settings: Settings) -> dict[str, str]:
    """A digest of each choice that only the run which starts a host can make. Keys are left out of it."""
    names = settings.model_fields_set - {"host", "port", "upstream"}
    chosen = {name: repr(getattr(settings, name)) for name in names}
    chosen |= {"--llama-args": options.llama_args} if options.llama_args else {}
    return {name: hashlib.sha256(ascii(text).encode()).hexdigest()[:8] for name, text in chosen.items()}


def _say_what_is_shared(tenancy: Tenancy, choices: dict[str, str]) -> None:
    say(f"sharing the Elbowroom that is running at {tenancy.url}")
    theirs = tenancy.state.choices if tenancy.state else {}
    if unheeded := sorted(name for name, digest in choices.items() if theirs.get(name) != digest):
        say(f"it keeps the settings that it started with, so these are not applied: {', '.join(unheeded)}")


def _endpoint(tenancy: Tenancy, wish: Wish) -> Endpoint:
    with closing(Progress()) as progress:
        tenancy.wait_until_ready(progress.show)
        while not (endpoint := _listed(tenancy, wish)):
            progress.tell("waiting for the upstream to load its model")
            time.sleep(0.5)
    if not wish.typed or (tenancy.state and wish.model and tenancy.state.model == wish.model):
        return endpoint
    name = wish.name_among([model.name for model in endpoint.models]) or wish.typed
    return discover(tenancy.run_url, wish.key, name)


def _listed(tenancy: Tenancy, wish: Wish) -> Endpoint | None:
    """None while the upstream says that it is loading."""
    with suppress(UpstreamNotReady):
        return discover(tenancy.run_url, wish.key, None)
    if is_loading(tenancy.url, wish.key):
        return None
    with suppress(UpstreamNotReady):  # it may have finished just now
        return discover(tenancy.run_url, wish.key, None)
    if not tenancy.is_founder:
        raise CommandError(f"the Elbowroom at {tenancy.url} is running, but its upstream is not")
    advice = "check --upstream" if wish.has_upstream else "name a model to load with --model"
    servers = ", ".join(sorted(servers_of(tenancy.url, wish.key)))
    raise CommandError(f"no model's server answers at {servers}; {advice}")


def _introduce(name: str, endpoint: Endpoint, tenancy: Tenancy, settings: Settings) -> None:
    route = settings.all_routes.get(settings.route_for(endpoint.model) or "")
    window = None if route and route.advertised_window else endpoint.window
    say(f"starting {name} on {endpoint.model}" + (f", with a window of {window:,} tokens" if window else ""))
    log = f", and the log is {tenancy.state.log}" if tenancy.state else ""
    say(f"the status page is {tenancy.url}/elbowroom/{log}")
    if not (route and window):
        return
    if (room := Room(name, route, window)).is_too_little:
        say(
            f"warning: that leaves {name} about {room.tokens:,} tokens to work in, which is too little; "
            f"a window of {room.window_that_would_do} would do"
        )
    for sentence in overruled(route, window).values() if tenancy.is_founder else ():
        say(f"warning: {sentence}")


def _start(agent: Agent, command: Sequence[str], endpoint: Endpoint) -> int:
    folder = Path(tempfile.mkdtemp(prefix="elbowroom-"))
    guard = Guard(folder)
    try:
        launch = agent.launch(agent.recipe(endpoint), endpoint, folder)
        for path, text in launch.files.items():
            path.write_text(text, "utf-8")
        program, *arguments = command
        env = {**os.environ, **_no_web_proxy(endpoint), **launch.variables}
        return run_agent([program, *launch.with_arguments(arguments)], env, guard)
    except OSError as error:
        raise CommandError(f"cannot start {command[0]}: {error.strerror}") from None
    finally:
        guard.finish()


def _no_web_proxy(endpoint: Endpoint) -> dict[str, str]:
    """A web proxy in the environment can't reach this machine's loopback, and must not see the prompts."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if not endpoint.is_local or listed == "*":
        return {}
    hosts = ",".join(filter(None, (listed, urlsplit(endpoint.root).hostname)))
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def _conclude(name: str, code: int, tenancy: Tenancy, key: str | None, run_name: str) -> None:
    say(f"{name} was ended by signal {-code}" if code < 0 else f"{name} exited with code {code}")


def _leave(tenancy: Tenancy) -> None:
    parting, state = tenancy.leave(), tenancy.state
    if parting and parting.runs:
        say(f"the server keeps running for {parting.runs} other agent{'s' * (parting.runs > 1)}")
    elif parting and state:
        say(
            f"another client has used the server, so it stays until that has been quiet for {LINGER_MINUTES} "
            f"minutes; `kill {state.pid}` stops it now"
        )
