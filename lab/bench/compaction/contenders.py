"""Starts the contenders.

Elbowroom gets only the upstream's URL, and the others are also told the window and the reserve.

A peer runs from its own environment, with an empty home folder and every upstream it has set to the tap.

The peers' settings are scaled from those that suit 16K, and not tuned for each window. context-guardian adds
a second system message, which the default template refuses, so it has failures that it would not have on a
laxer one.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from lab.bench.compaction import baselines
from lab.bench.compaction.tap import MODEL, Prompt, Tap, client_of, reserve_for
from lab.llama import fetch
from lab.processes import elbowroom, free_port, loopback_only, pypi_environment, running
from lab.wire import Json

Send = Callable[[Json], Prompt | None]
"""Sends one request, and gives the prompt that the model answered if the turn succeeded."""


@dataclass(frozen=True)
class Launch:
    program: str
    flags: dict[str, object] = field(default_factory=dict)
    env: dict[str, object] = field(default_factory=dict)


def _cliff(upstream: str, port: int, window: int) -> Launch:
    # cliffcompaction counts four characters as a token, and code takes about three.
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
TITLES = {
    "elbowroom": "Elbowroom",
    "none": "no proxy",
    **baselines.TITLES,
    **{name: f"{name} {peer.version}" for name, peer in PEERS.items()},
}


def isolate_peers(contenders: Sequence[str], template: str, *lab_command: str) -> None:
    """If a peer is to run, fetch all that the run needs and start the command again without a network."""
    if peers := [PEERS[name] for name in contenders if name in PEERS]:
        fetch(MODEL, template)
        for peer in peers:
            peer.install()
        loopback_only(*lab_command)


@contextmanager
def serving(contender: str, tap: Tap) -> Iterator[Callable[[], Send]]:
    """Put `contender` in front of the tap. Yield a function that returns a `Send` for a new conversation."""
    model = tap.model
    with _listening(contender, tap.url, model.window) as url, client_of(url) as client:

        def send(request: Json) -> Prompt | None:
            tap.last = None
            try:
                answer = client.post("/v1/chat/completions", json=request)
            except httpx.TransportError:
                return None
            return tap.last if answer.status_code == 200 else None

        def conversation() -> Send:
            if contender not in baselines.TITLES:
                return send
            baseline = baselines.Baseline(contender, model.window - reserve_for(model.window), model.count)
            return lambda request: send(baseline.fit(request))

        yield conversation


@contextmanager
def _listening(contender: str, upstream: str, window: int) -> Iterator[str]:
    if contender == "elbowroom":
        with elbowroom("--upstream", upstream) as server:
            yield server.url
    elif contender in PEERS:
        with PEERS[contender].serving(upstream, window) as url:
            yield url
    else:
        yield upstream
