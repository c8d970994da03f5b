"""Getting a proxy for a run, and waiting until its model is ready."""

import hashlib
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from proxy.commands.connect.endpoint import Endpoint, UpstreamNotReady, discover, root_of
from proxy.commands.run.discovery import (
    ProxyNeeds,
    RunningProxy,
    find,
    identify_proxy,
    is_loading,
    servers_of,
)
from proxy.commands.run.lease import Lease, start_daemon
from proxy.commands.run.messages import Progress, say
from proxy.commands.run.model import no_such_model
from proxy.commands.run.protocol import LINGER_MINUTES
from proxy.errors import CommandError


@contextmanager
def leased_proxy(needs: ProxyNeeds, run_name: str) -> Iterator[Lease]:
    """Share a running proxy or start one, and release it when the block ends."""
    option_digests = _option_digests(needs)
    while True:
        found = _at_url(needs.url, needs.key) if needs.url else find(needs)
        if isinstance(found, RunningProxy):
            lease = Lease(found, run_name, needs.key)
        elif found:
            with found:
                lease = _start_daemon(found, needs, run_name, option_digests)
        else:
            time.sleep(0.2)  # a daemon is starting or stopping
            continue
        with ExitStack() as stack:
            stack.callback(_release, lease)
            if lease.acquire():
                if not lease.started_daemon:
                    _say_what_is_shared(lease, option_digests)
                yield lease
                return


def _at_url(url: str, key: str | None) -> RunningProxy:
    if proxy := identify_proxy(root := root_of(url), key):
        return proxy
    raise CommandError(f"--url: no Elbowroom answers at {root}; for a model's server, use --upstream")


def _start_daemon(
    listener: socket.socket, needs: ProxyNeeds, run_name: str, option_digests: dict[str, str]
) -> Lease:
    model = None if needs.has_upstream else needs.model
    if needs.model_option and not (model or needs.has_upstream):
        raise no_such_model(needs.model_option)
    if needs.llama_args and not model:
        raise CommandError("--llama-args: no llama-server is started without --model, or with an upstream")
    keys = [key.get_secret_value() for key in needs.settings.client_keys.values()]
    if keys and needs.key not in keys:
        raise CommandError("client_keys: give the one that this agent is to use in ELBOWROOM_KEY")
    proxy, process = start_daemon(needs.settings, listener, model, needs.llama_args, option_digests)
    return Lease(proxy, run_name, needs.key, process)


def _option_digests(needs: ProxyNeeds) -> dict[str, str]:
    """Give a digest of each option that takes effect only if this run starts the daemon."""
    settings = needs.settings
    names = settings.model_fields_set - {"host", "port", "upstream"}
    chosen = {name: repr(getattr(settings, name)) for name in names}
    if needs.llama_args:
        chosen["--llama-args"] = needs.llama_args
    if secrets := [secret for route in settings.all_routes.values() for secret in route.secrets]:
        chosen["the upstream's key"] = repr(secrets)  # a setting's repr hides its keys
    return {name: hashlib.sha256(ascii(text).encode()).hexdigest()[:8] for name, text in chosen.items()}


def _say_what_is_shared(lease: Lease, option_digests: dict[str, str]) -> None:
    say(f"sharing the Elbowroom that is running at {lease.url}")
    theirs = lease.state.option_digests if lease.state else {}
    if ignored := sorted(name for name, digest in option_digests.items() if theirs.get(name) != digest):
        say(f"it keeps the settings that it started with, so these are not applied: {', '.join(ignored)}")


def wait_for_model(lease: Lease, needs: ProxyNeeds) -> Endpoint:
    """Wait for the model, and give what the agent must be told about it."""
    with closing(Progress()) as progress:
        lease.wait_until_ready(progress.show)
        while not (endpoint := _listed(lease, needs)):
            progress.tell("waiting for the upstream to load its model")
            time.sleep(0.5)
    if not needs.model_option or (lease.state and needs.model and lease.state.model == needs.model):
        return endpoint
    name = needs.name_among([model.name for model in endpoint.models]) or needs.model_option
    return discover(lease.run_url, needs.key, name)


def _listed(lease: Lease, needs: ProxyNeeds) -> Endpoint | None:
    """Ask the proxy for its models. Give None while its upstream says that it is loading."""
    with suppress(UpstreamNotReady):
        return discover(lease.run_url, needs.key, None)
    if is_loading(lease.url, needs.key):
        return None
    with suppress(UpstreamNotReady):  # the model may have finished loading between the two questions
        return discover(lease.run_url, needs.key, None)
    if not lease.started_daemon:
        raise CommandError(f"the Elbowroom at {lease.url} is running, but its upstream is not")
    advice = "check --upstream" if needs.has_upstream else "name a model to load with --model"
    servers = ", ".join(sorted(servers_of(lease.url, needs.key)))
    raise CommandError(f"no model's server answers at {servers}; {advice}")


def _release(lease: Lease) -> None:
    remaining, state = lease.release(), lease.state
    if remaining and remaining.runs:
        say(f"the server keeps running for {remaining.runs} other agent{'s' if remaining.runs > 1 else ''}")
    elif remaining and state:
        say(
            f"another client has used the server, so it stays until that has been quiet for {LINGER_MINUTES} "
            f"minutes; `kill {state.pid}` stops it now"
        )
