"""The steps of a run, in order."""

import os
import secrets
import shutil
import signal
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from proxy.commands.connect.clients import AGENTS, Agent, client_called
from proxy.commands.connect.endpoint import Endpoint, checked_key
from proxy.commands.doctor.capacity import Room
from proxy.commands.page_link import page_link
from proxy.commands.report import fetch, layout, of_run
from proxy.commands.run.discovery import ProxyNeeds
from proxy.commands.run.lease import Lease
from proxy.commands.run.log_files import new_log
from proxy.commands.run.messages import exit_in_words, say
from proxy.commands.run.startup import leased_proxy, wait_for_model
from proxy.commands.run.terminal import ENDING_SIGNALS, handling, run_agent
from proxy.commands.run.watchdog import Watchdog
from proxy.errors import CommandError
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
    """Raised for a signal that arrives before the agent has started."""


def run(options: Options, settings: Settings) -> int:
    """Give the agent's exit code, or 128 plus the number of the signal that ended it."""

    def interrupt(number: int, _: object) -> None:
        raise _Interrupted(number)

    try:
        with handling(ENDING_SIGNALS, interrupt):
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
    key = checked_key(options.key) or _key_in(settings, name)
    needs = ProxyNeeds(settings, key, options.model, options.llama_args, options.url)
    with leased_proxy(needs, run_name) as lease:
        endpoint = wait_for_model(lease, needs)
        _announce(name, endpoint, lease, settings)
        code = _launch(agent, [program, *options.arguments], endpoint)
        say(f"{name} {exit_in_words(code)}")
        _report(lease.url, key, run_name)
    return code


def _key_in(settings: Settings, agent: str) -> str | None:
    """Give the client key that has the agent's name, or else the only one."""
    keys = settings.client_keys
    key = keys.get(agent) or (next(iter(keys.values())) if len(keys) == 1 else None)
    return key.get_secret_value() if key else None


def _announce(name: str, endpoint: Endpoint, lease: Lease, settings: Settings) -> None:
    route = settings.all_routes.get(settings.route_for(endpoint.model) or "")
    window = None if route and route.advertised_window else endpoint.window
    say(f"starting {name} on {endpoint.model}" + (f", with a window of {window:,} tokens" if window else ""))
    # A proxy on another machine must not be sent the secret of a recording on this one.
    link = page_link(lease.url, settings) if endpoint.is_local else f"{lease.url}/elbowroom/"
    say(f"the status page is {link}")
    if lease.state:
        say(f"the log is {lease.state.log}")
    if not (route and window):
        return
    if (room := Room(name, route, window)).is_too_little:
        say(
            f"warning: that leaves {name} about {room.tokens:,} tokens to work in, which is too little; "
            f"a window of {room.window_that_would_do} would do"
        )
    if lease.started_daemon:
        for sentence in overruled(route, window).values():
            say(f"warning: {sentence}")


def _launch(agent: Agent, command: Sequence[str], endpoint: Endpoint) -> int:
    folder = Path(tempfile.mkdtemp(prefix="elbowroom-"))
    watchdog = Watchdog(folder)
    try:
        launch = agent.launch(agent.recipe(endpoint), endpoint, folder)
        for path, text in launch.files.items():
            path.write_text(text, "utf-8")
        program, *arguments = command
        env = {**os.environ, **_no_web_proxy(endpoint), **launch.variables}
        return run_agent([program, *launch.with_arguments(arguments)], env, watchdog)
    except OSError as error:
        raise CommandError(f"cannot start {command[0]}: {error.strerror}") from None
    finally:
        watchdog.finish()


def _no_web_proxy(endpoint: Endpoint) -> dict[str, str]:
    """Exempt our address from any HTTP proxy, which can't reach loopback and must not see the prompts."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if not endpoint.is_local or listed == "*":
        return {}
    hosts = ",".join(filter(None, (listed, urlsplit(endpoint.root).hostname)))
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def _report(url: str, key: str | None, run_name: str) -> None:
    """Print the run's short report and save the full one, which the proxy keeps only in memory."""
    try:
        report = of_run(fetch(url, key), run_name)
        if not (lines := layout.brief_lines(report)):
            return say("it sent no request to the model")
        for line in lines:
            say(line)
        path = new_log(f"{run_name}-report.txt")
        path.write_text(layout.full_text(report, all_events=True) + "\n", "utf-8")
        return say(f"the whole report is {path}")
    except (CommandError, OSError) as error:  # a missing report must not replace the agent's exit code
        return say(f"no report: {error}")
