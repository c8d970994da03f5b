"""The proxies side by side: in each round they get the same requests, in a shuffled order.

A figure is the median round.

CPU per request  user and system time of the proxy's process group. It is a mean, so it includes the exact
                 counts and cuts that fall among the requests.
under a cut      the run stops unless Elbowroom names a cut on every measured turn. The cost of a history
                 that it has never seen is in `strain.scale`.
added latency    the median time to the last byte, less that of the same requests sent to the mock. Under a
                 cut it can be below the CPU time, since less is sent on.
time to start    from launch to the first answered chat request, with compiled bytecode
"""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from random import Random
from statistics import median

from lab.bench.overhead import contenders, meter
from lab.bench.overhead.client import post, post_all
from lab.bench.overhead.contenders import LITELLM, OURS
from lab.bench.overhead.table import amount, table, verdict
from lab.bench.overhead.workload import Conversation
from lab.cache import LabError
from lab.processes import Server

_SETTLE_SECONDS = 0.1  # for the work that a proxy does after it has answered
_STARTS = 3
_DIRECT = "direct"


@dataclass(frozen=True)
class Batch:
    unmeasured: list[bytes]
    """The turn before, so that no measured request brings a long history that the proxy has never seen."""
    measured: list[bytes]


def _small(seed: object, *, stream: bool = False) -> Batch:
    conversations = (Conversation((seed, number), terse=True) for number in range(15))
    return Batch(
        [],
        [body for one in conversations for body in (one.body(stream=stream), *one.turns(3, stream=stream))],
    )


def _around(tokens: int, turns: int, seed: object, *, stream: bool = False) -> Batch:
    conversation = Conversation(seed).grown_to(tokens - 200 * turns)  # half of what the turns will add
    return Batch([conversation.body(stream=stream)], list(conversation.turns(turns, stream=stream)))


@dataclass(frozen=True)
class Work:
    name: str
    batch: Callable[[object], Batch]
    target: int | None = None
    is_cut: bool = False


_WORKS = (
    Work("1 KB", _small, 10),
    Work("30K tokens", partial(_around, 30_000, 30), 10),
    Work("300K tokens under a cut", partial(_around, 300_000, 30), 10, is_cut=True),
    Work("1 KB, streamed", partial(_small, stream=True)),
    Work("30K tokens, streamed", partial(_around, 30_000, 30, stream=True)),
)


@dataclass
class Row:
    name: str
    unit: str
    target: int | None = None
    """Elbowroom may cost one part in this many of what LiteLLM does."""
    samples: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def cells(self, names: list[str]) -> list[str]:
        values = {name: median(self.samples[name]) for name in names}
        share = values[OURS] / values[LITELLM]
        return [
            self.name,
            *(amount(value, self.unit) for value in values.values()),
            f"1/{1 / share:.1f}" if 0 < share < 1 else f"{share:.2f}",
            verdict(f"1/{self.target}", share * self.target <= 1) if self.target else "",
        ]


def run(rounds: int) -> str:
    starts = contenders.available()
    with contenders.mock() as upstream, ExitStack() as stack:
        servers = {name: stack.enter_context(start(upstream)) for name, start in starts.items()}
        bench = _Bench(upstream, servers, rounds)
        cpu, latency = zip(*map(bench.requests, _WORKS), strict=True)
        paused_cpu, paused_latency = bench.after_a_pause()
        rows = [*cpu, paused_cpu, *latency, paused_latency, bench.memory()]
        stack.close()
        rows += _starting(upstream, starts, min(rounds, _STARTS))  # last, so that no start is a first one
    return side_by_side("Work", list(starts), rows)


def side_by_side(title: str, names: list[str], rows: list[Row]) -> str:
    return table([title, *names, "Share of LiteLLM's", "Target"], (row.cells(names) for row in rows))


def _starting(upstream: Server, starts: dict[str, contenders.Start], rounds: int) -> list[Row]:
    _announce("time to start")
    memory, seconds = Row("Resident memory, after one request", "MiB", 4), Row("Time to start", "s", 8)
    body = Conversation("start", terse=True).body()
    for number in range(rounds):
        for name in Random(number).sample(list(starts), len(starts)):
            began = time.perf_counter()
            with starts[name](upstream) as server:
                post(server, body)  # a proxy that leaves work for its first request has not started yet
                seconds.samples[name].append(time.perf_counter() - began)
                memory.samples[name].append(meter.resident_bytes(server))
    return [memory, seconds]


class _Bench:
    def __init__(self, upstream: Server, servers: dict[str, Server], rounds: int) -> None:
        self._proxies, self._rounds = servers, rounds
        self._servers = servers | {_DIRECT: upstream}
        self._random = Random(0)

    def requests(self, work: Work) -> tuple[Row, Row]:
        _announce(work.name)
        rows = _request_rows(work.name, work.target)
        warm_up = work.batch((work.name, "warm-up")).measured[:10]
        for server in self._servers.values():
            post_all(server, warm_up)
        for number in range(self._rounds):
            self._round(work.batch((work.name, number)), *rows, is_cut=work.is_cut)
        return rows

    def after_a_pause(self) -> tuple[Row, Row]:
        """Real turns are seconds apart. By then connections have closed and the window is asked again."""
        _announce("requests after a pause")
        rows = _request_rows("30K tokens, streamed, after 5 s idle", None)
        conversation = Conversation("pause").grown_to(30_000)
        for server in self._servers.values():
            post(server, conversation.body(stream=True))
        for body in conversation.turns(self._rounds, stream=True):
            time.sleep(5)
            self._round(Batch([], [body]), *rows, is_cut=False)
        return rows

    def memory(self) -> Row:
        row = Row("Resident memory, after all this work", "MiB", 4)
        for name, server in self._proxies.items():
            row.samples[name].append(meter.resident_bytes(server))
        return row

    def _round(self, batch: Batch, cpu: Row, latency: Row, *, is_cut: bool) -> None:
        seconds = {}
        for name, server in self._shuffled(self._servers):
            if batch.unmeasured:
                post_all(server, batch.unmeasured)
                time.sleep(_SETTLE_SECONDS)
            before = meter.cpu_seconds(server)
            timings = post_all(server, batch.measured)
            time.sleep(_SETTLE_SECONDS)
            cpu.samples[name].append((meter.cpu_seconds(server) - before) / len(timings))
            seconds[name] = median(timing.seconds for timing in timings)
            if name == OURS and any(("cut:" in timing.changes) != is_cut for timing in timings):
                raise LabError(f"{cpu.name}: Elbowroom {'made no' if is_cut else 'made a'} cut")
        for name in self._proxies:
            latency.samples[name].append(seconds[name] - seconds[_DIRECT])

    def _shuffled(self, servers: dict[str, Server]) -> Iterator[tuple[str, Server]]:
        return iter(self._random.sample(list(servers.items()), len(servers)))


def _announce(what: str) -> None:
    print(f"lab: measuring {what}", file=sys.stderr, flush=True)


def _request_rows(name: str, target: int | None) -> tuple[Row, Row]:
    return Row(f"CPU per request, {name}", "ms", target), Row(f"Added latency, {name}", "ms")
