"""From what the user has asked for to a proxy whose model is ready."""

import hashlib
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from proxy.commands.connect.endpoint import Endpoint, UpstreamNotReady, discover, root_of
from proxy.commands.run.discovery import Running, Wish, find, is_loading, meet, servers_of
from proxy.commands.run.lease import Tenancy, start_host
from proxy.commands.run.messages import Progress, say
from proxy.commands.run.model import no_such_model
from proxy.commands.run.protocol import LINGER_MINUTES
from proxy.errors import CommandError


@contextmanager
def tenancy_for(wish: Wish, run_name: str) -> Iterator[Tenancy]:
    """An Elbowroom that is shared or started for this run, and is left when the block ends."""
    choices = _choices(wish)
    while True:
        found = _at_url(wish.url, wish.key) if wish.url else find(wish)
        if isinstance(found, Running):
            tenancy = Tenancy(found, run_name, wish.key)
        elif found:
            with found:
                tenancy = _new_host(found, wish, run_name, choices)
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


def _new_host(listener: socket.socket, wish: Wish, run_name: str, choices: dict[str, str]) -> Tenancy:
    model = None if wish.has_upstream else wish.model
    if wish.typed and not (model or wish.has_upstream):
        raise no_such_model(wish.typed)
    if wish.llama_args and not model:
        raise CommandError("--llama-args: no llama-server is started without --model, or with an upstream")
    keys = [key.get_secret_value() for key in wish.settings.client_keys.values()]
    if keys and wish.key not in keys:
        raise CommandError("client_keys: give the one that this agent is to use in ELBOWROOM_KEY")
    running, host = start_host(wish.settings, listener, model, wish.llama_args, choices)
    return Tenancy(running, run_name, wish.key, host)


def _choices(wish: Wish) -> dict[str, str]:
    """A digest of each choice that only the run which starts a host can make."""
    settings = wish.settings
    names = settings.model_fields_set - {"host", "port", "upstream"}
    chosen = {name: repr(getattr(settings, name)) for name in names}
    chosen |= {"--llama-args": wish.llama_args} if wish.llama_args else {}
    if secrets := [secret for route in settings.all_routes.values() for secret in route.secrets]:
        chosen["the upstream's key"] = repr(secrets)  # which the settings' own text leaves out
    return {name: hashlib.sha256(ascii(text).encode()).hexdigest()[:8] for name, text in chosen.items()}


def _say_what_is_shared(tenancy: Tenancy, choices: dict[str, str]) -> None:
    say(f"sharing the Elbowroom that is running at {tenancy.url}")
    theirs = tenancy.state.choices if tenancy.state else {}
    if unheeded := sorted(name for name, digest in choices.items() if theirs.get(name) != digest):
        say(f"it keeps the settings that it started with, so these are not applied: {', '.join(unheeded)}")


def ready_endpoint(tenancy: Tenancy, wish: Wish) -> Endpoint:
    """Wait for the model, and give what the agent must be told about it."""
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


def _leave(tenancy: Tenancy) -> None:
    parting, state = tenancy.leave(), tenancy.state
    if parting and parting.runs:
        say(f"the server keeps running for {parting.runs} other agent{'s' * (parting.runs > 1)}")
    elif parting and state:
        say(
            f"another client has used the server, so it stays until that has been quiet for {LINGER_MINUTES} "
            f"minutes; `kill {state.pid}` stops it now"
        )
