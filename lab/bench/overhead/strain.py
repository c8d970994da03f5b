"""Elbowroom alone under strain: very long histories, a huge request beside streams, and many streams."""

import asyncio
import time
from statistics import median

import uvloop

from lab.bench.overhead import contenders, meter
from lab.bench.overhead.client import open_streams, post, post_all
from lab.bench.overhead.table import amount, table, verdict
from lab.bench.overhead.workload import Conversation
from lab.processes import Server

_MOST_GROWTH = 12
_WARM_TURNS = 8
_MANY_STREAMS = 256
_PACE = 20
_WATCH_SECONDS = 3
_SCALE_ROWS = (
    ("Time, first request after a restart", "ms"),
    ("CPU, first request after a restart", "ms"),
    ("Peak memory over idle, first request", "MiB"),
    ("Time, later turns", "ms"),
    ("CPU, later turns", "ms"),
    ("Peak memory over idle, all turns", "MiB"),
)


def scale(rounds: int) -> str:
    histories = [
        list(Conversation(size).grown_to(size).turns(1 + _WARM_TURNS)) for size in (300_000, 3_000_000)
    ]
    with contenders.mock() as upstream:
        runs = [[_from_a_restart(upstream, bodies) for bodies in histories] for _ in range(min(rounds, 3))]
    rows = []
    for number, (name, unit) in enumerate(_SCALE_ROWS):
        short, long = (median(run[size][number] for run in runs) for size in (0, 1))
        target = verdict(str(_MOST_GROWTH), long <= _MOST_GROWTH * short)
        rows.append([name, amount(short, unit), amount(long, unit), f"{long / short:.1f}", target])
    return table(["History", "300K tokens", "3M tokens", "Ratio", "Target"], rows)


def _from_a_restart(upstream: Server, bodies: list[bytes]) -> list[float]:
    figures: list[float] = []
    with contenders.ours(upstream) as server:
        post(
            server, Conversation("another agent", terse=True).body()
        )  # keeps one-time costs out of the ratio
        idle = meter.resident_bytes(server)
        for batch in (bodies[:1], bodies[1:]):
            before = meter.cpu_seconds(server)
            seconds = median(timing.seconds for timing in post_all(server, batch))
            cpu = (meter.cpu_seconds(server) - before) / len(batch)
            figures += seconds, cpu, meter.peak_bytes(server) - idle
    return figures


def stall(rounds: int) -> str:
    """What the other agents' streams feel. A gap includes the wait for the next token."""
    bodies: dict[str, bytes | None] = {"None": None}
    for name, tokens in (("300K", 300_000), ("3M", 3_000_000), ("15M", 15_000_000)):
        first, second = Conversation(name).grown_to(tokens).turns(2)
        size = amount(len(first), "MiB")
        bodies |= {f"{name} tokens ({size}), never seen": first, f"{name} tokens, next turn": second}
    runs = []
    with contenders.mock(slots=_MANY_STREAMS) as upstream:
        for _ in range(min(rounds, 2)):
            with contenders.ours(upstream, "split") as server:
                runs.append([uvloop.run(_beside_streams(server, body)) for body in bodies.values()])
    rows = [
        [name, amount(median(took for took, _ in seen), "s"), amount(max(gap for _, gap in seen), "ms")]
        for name, seen in zip(bodies, zip(*runs, strict=True), strict=True)
    ]
    return table(["Request beside 16 streams", "Lasts", "Longest gap in a stream"], rows)


async def _beside_streams(server: Server, body: bytes | None) -> tuple[float, float]:
    async with open_streams(server, 16, _PACE, "beside") as arrivals:
        start = time.perf_counter()
        await (asyncio.to_thread(post, server, body) if body else asyncio.sleep(1))
        took = time.perf_counter() - start
        await asyncio.sleep(0.2)  # freeing the request takes time too
        return took, arrivals.longest_gap(start, time.perf_counter())


def streams() -> str:
    with contenders.mock(slots=_MANY_STREAMS) as upstream, contenders.ours(upstream, "split") as server:
        rows = [
            [name, *uvloop.run(_many_streams(target))]
            for name, target in (("Direct", upstream), ("Through Elbowroom", server))
        ]
    title = f"{_MANY_STREAMS} streams, up to {1000 // _PACE} chunks a second each"
    return table([title, "Progressing", "Slowest stream", "Median stream", "Longest gap"], rows)


async def _many_streams(server: Server) -> list[str]:
    async with open_streams(server, _MANY_STREAMS, _PACE, "many") as arrivals:
        start = time.perf_counter()
        await asyncio.sleep(_WATCH_SECONDS)
        end = time.perf_counter()
    rates = [count / (end - start) for count in arrivals.counts(start, end)]
    return [
        f"{sum(rate > 0 for rate in rates)} of {len(rates)}",
        f"{min(rates):.0f} chunks/s",
        f"{median(rates):.0f} chunks/s",
        amount(arrivals.longest_gap(start, end), "ms"),
    ]
