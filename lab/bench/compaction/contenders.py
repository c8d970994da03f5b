"""The proxies under test. Elbowroom gets only the upstream's URL; each peer is told the window and reserve.

A peer runs from its own environment, with an empty home folder and every upstream it has set to the tap.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from lab.bench.compaction.replay import reserve_for
from lab.processes import elbowroom, free_port, pypi_environment, running


@dataclass(frozen=True)
class Launch:
    program: str
    flags: dict[str, object] = field(default_factory=dict)
    env: dict[str, object] = field(default_factory=dict)


def _cliff(upstream: str, port: int, window: int) -> Launch:
    # It counts four characters as a token, and code takes about three.
    threshold = (window - reserve_for(window)) * 3 // 4
    upstreams = {"--openai-upstream": upstream, "--anthropic-upstream": upstream}
    return Launch("cliff serve", {"--port": port, "--threshold": threshold, **upstreams})


def _ctxkeeper(upstream: str, port: int, window: int) -> Launch:
    budget = {"--budget": window, "--reply-reserve": reserve_for(window)}
    return Launch("ctxkeeper", {"--port": port, "--upstream": upstream, "--recipe": "agent", **budget})


def _guardian(upstream: str, port: int, window: int) -> Launch:
    env = {
        "GUARDIAN_PORT": port,
        "GUARDIAN_UPSTREAM_URL": f"{upstream}/v1",
        "GUARDIAN_NUM_CTX": window,
        "GUARDIAN_RESERVE_OUTPUT": reserve_for(window),
        "GUARDIAN_VERSION_CHECK": 0,
    }
    return Launch("context-guardian", env=env)


@dataclass(frozen=True)
class Peer:
    package: str
    version: str
    launch: Callable[[str, int, int], Launch]

    def install(self) -> Path:
        return pypi_environment(self.package, f"{self.package}=={self.version}")

    @contextmanager
    def serving(self, upstream: str, window: int) -> Iterator[str]:
        port = free_port()
        launch = self.launch(upstream, port, window)
        program, *words = launch.program.split()
        words += [str(word) for pair in launch.flags.items() for word in pair]
        with tempfile.TemporaryDirectory() as home:
            folders = dict.fromkeys(("HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"), home)
            env = folders | {name: str(value) for name, value in launch.env.items()}
            ready = f"http://127.0.0.1:{port}/v1/models"
            with running([self.install() / program, *words], ready, env=env, cwd=Path(home)) as server:
                yield server.url


PEERS = {
    peer.package: peer
    for peer in (
        Peer("cliffcompaction", "0.1.0", _cliff),
        Peer("ctxkeeper", "1.2.0", _ctxkeeper),
        Peer("context-guardian", "0.12.0", _guardian),
    )
}
TITLES = {"elbowroom": "Elbowroom", "none": "no proxy"} | {n: f"{n} {p.version}" for n, p in PEERS.items()}


@contextmanager
def serving(contender: str, upstream: str, window: int) -> Iterator[str]:
    """The URL at which `contender` stands in front of `upstream`."""
    if contender == "none":
        yield upstream
    elif contender == "elbowroom":
        with elbowroom("--upstream", upstream) as server:
            yield server.url
    else:
        with PEERS[contender].serving(upstream, window) as url:
            yield url
