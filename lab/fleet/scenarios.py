"""The fleet's scenarios.

Each starts its own servers, runs the agents, and returns the run and whether it went as the docs promise.
"""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import httpx

from lab import routers
from lab.bench.agents.client import MODEL
from lab.cache import LabError
from lab.fleet.agents import NAMES, Run, run_agents
from lab.llama import llama_server
from lab.processes import Server, elbowroom

Scenario = Callable[[], tuple[Run, bool]]

_TURNS = 8
_TURNS_WITH_CUTS = 16
_MOST_READ_AGAIN = 0.03
_PATIENCE = 60


def spread() -> tuple[Run, bool]:
    with _two_servers() as (_, proxy):
        run = run_agents(proxy.url, _TURNS)
    return run, _stayed(run) and run.read_again < _MOST_READ_AGAIN


def unequal_windows() -> tuple[Run, bool]:
    with _two_servers(first_window=2048) as (_, proxy):
        run = run_agents(proxy.url, _TURNS)
    cut_on = {turn.server for turns in run.turns.values() for turn in turns if "compact" in turn.changes}
    return run, _stayed(run) and cut_on == {"first"}


def killed_between_prefills() -> tuple[Run, bool]:
    with _two_servers() as (first, proxy):
        run = run_agents(proxy.url, _TURNS, at={3: first.process.kill})
    return run, not run.failed and run.split(-1) == [4]


def killed_in_a_prefill() -> tuple[Run, bool]:
    return _stopped_in_a_prefill(signal.SIGKILL)


def frozen_in_a_prefill() -> tuple[Run, bool]:
    return _stopped_in_a_prefill(signal.SIGSTOP)


def restarted() -> tuple[Run, bool]:
    with _two_servers() as (first, proxy), ExitStack() as later:
        run = run_agents(proxy.url, _TURNS, at={2: first.process.kill, 4: _restarting(first, proxy, later)})
    return run, not run.failed and (run.split(3), run.split(-1)) == ([4], [2, 2])


def fallback() -> tuple[Run, bool]:
    with _llama("first") as first, _llama("second") as second, ExitStack() as later:
        spare = {"ELBOWROOM_ROUTES__SPARE__UPSTREAM": second.url}
        proxy = later.enter_context(elbowroom("--upstream", first.url, "--fallback", "spare", env=spare))
        run = run_agents(proxy.url, _TURNS, at={2: first.process.kill, 4: _restarting(first, proxy, later)})
    expected = [("second", True) if number in (2, 3) else ("first", False) for number in range(_TURNS)]
    went = (
        [(turn.server, "fallback:spare" in turn.changes) for turn in turns] for turns in run.turns.values()
    )
    return run, all(each == expected for each in went)


def smg() -> tuple[Run, bool]:
    with _behind_smg() as (_, proxy):
        (listed,) = httpx.get(f"{proxy.url}/v1/models", trust_env=False).json()["data"]
        run = run_agents(proxy.url, _TURNS_WITH_CUTS)
    has_cuts = run.named("compact") >= len(NAMES) and not run.named("replay")
    return run, _stayed(run) and has_cuts and listed.get("context_length") == 2048


def smg_with_a_worker_killed() -> tuple[Run, bool]:
    with _behind_smg() as (first, proxy):
        run = run_agents(proxy.url, _TURNS, at={3: first.process.kill})
    return run, not run.failed and run.split(-1) == [4]


def nginx() -> tuple[Run, bool]:
    with _behind_nginx() as (_, front):
        run = run_agents(front.url, _TURNS_WITH_CUTS)
    return run, not (run.failed or run.moves) and len(run.split(0)) == 2


def nginx_with_an_elbowroom_killed() -> tuple[Run, bool]:
    with _behind_nginx() as (first, front):
        run = run_agents(front.url, _TURNS, at={3: first.process.kill})
    return run, not run.failed and (len(run.split(0)), run.split(-1)) == (2, [4])


SCENARIOS: dict[str, Scenario] = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        *(spread, unequal_windows, killed_between_prefills, killed_in_a_prefill, frozen_in_a_prefill),
        *(restarted, fallback, smg, smg_with_a_worker_killed, nginx, nginx_with_an_elbowroom_killed),
    )
}


def _stayed(run: Run) -> bool:
    """Return whether the agents were spread evenly, never moved, and had no failure."""
    return not (run.failed or run.moves) and run.split(0) == [2, 2]


def _stopped_in_a_prefill(how: signal.Signals) -> tuple[Run, bool]:
    with _two_servers() as (first, proxy):

        def stop() -> None:
            _until(lambda: "processing task" in first.log())
            first.process.send_signal(how)

        run = run_agents(proxy.url, _TURNS, meanwhile=stop)
        first.process.kill()
    return run, not run.failed and run.split(0) == [4] and run.named("replay") > 0


def _restarting(first: Server, proxy: Server, stack: ExitStack) -> Callable[[], None]:
    def restart() -> None:
        stack.enter_context(_llama("first", port=first.port))
        _until(lambda: "is well again" in proxy.log())

    return restart


def _until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise LabError("a line that the scenario waits for did not appear in the log")
        time.sleep(0.002)


def _llama(alias: str, window: int = 4096, port: int | None = None) -> AbstractContextManager[Server]:
    """Run a llama-server with the flags of the Compose files."""
    flags = ("-c", str(window), "-np", "1", "-sps", "0.9", "--alias", alias)
    return llama_server("noise", "qwen2_5", *flags, port=port)


@contextmanager
def _two_servers(first_window: int = 4096) -> Iterator[tuple[Server, Server]]:
    with (
        _llama("first", first_window) as first,
        _llama("second") as second,
        elbowroom("--upstream", f"{first.url},{second.url}") as proxy,
    ):
        yield first, proxy


@contextmanager
def _behind_smg() -> Iterator[tuple[Server, Server]]:
    with (
        _llama(MODEL, 2048) as first,
        _llama(MODEL) as second,
        routers.smg([first.url, second.url], routers.BY_ROUTING_KEY) as gateway,
        elbowroom("--upstream", gateway.url) as proxy,
    ):
        yield first, proxy


@contextmanager
def _behind_nginx() -> Iterator[tuple[Server, Server]]:
    keys = {"ELBOWROOM_CLIENT_KEYS": ",".join(f"{name}={name}" for name in NAMES)}
    with (
        _llama("first", 2048) as first,
        _llama("second", 2048) as second,
        elbowroom("--upstream", first.url, env=keys, port=8788) as one,
        elbowroom("--upstream", second.url, env=keys, port=8789),
        routers.nginx() as front,
    ):
        yield one, front
