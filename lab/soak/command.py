"""`lab soak`: fills the proxy's stores, mixes in faults and restarts, and checks what is left.

A fault that can be survived must give a whole reply, and one that can't must give an error. Memory is flat if
its median in the last quarter of the faults is within 5% of that in the second. The exit code is 1 if a check
fails.
"""

import argparse
import asyncio
import math
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle
from statistics import median

import aiohttp
import uvloop

from lab.bench.overhead import meter
from lab.bench.overhead.table import amount, table
from lab.cache import LabError
from lab.processes import ROOT, Server, elbowroom, free_port, running
from lab.soak.client import DEFECTS, Call, Client, Ending
from lab.soak.traffic import FLOOD_MARK, WINDOWS, Traffic

_CLIENTS = 8
_PAUSE_SECONDS = 0.02
_RESTART_SECONDS = 45
_SETTLE_SECONDS = 8  # longer than the proxy keeps an idle connection to its upstream
_MOST_GROWTH = 0.05
_LEAST_SECONDS = 120  # A shorter run can't judge memory, so it skips filling the proxy's stores.
_FILL_SECONDS = 1200  # the longest that filling the stores may take
# These are short, so that each runs out many times in a run, and long before the client calls it a hang.
_TIMEOUTS = (
    *("--keep-alive-after", "2", "--stall-timeout", "4"),
    *("--answer-timeout", "8", "--restart-timeout", "6"),
)

Check = tuple[str, str, bool | None]
"""What was checked, what was found, and whether that passes; None if the run was too short to tell."""


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="lab soak", description="Mix faults into a long run.")
    parser.add_argument(
        "--minutes", type=float, default=10, help="of faults, after the filling (default: 10)"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if sys.platform != "linux":
        raise LabError("the soak reads memory and sockets in ways that only Linux has")
    with _Upstream() as upstream:
        upstream.restart()
        with elbowroom("--upstream", upstream.url, *_TIMEOUTS) as proxy:
            soak = _Soak(proxy, upstream)
            checks = uvloop.run(soak.run(Traffic(args.seed), 60 * args.minutes))
    words = {True: "passed", False: "**failed**", None: "too short to tell"}
    print(f"{args.minutes:g} minutes, {soak.sent.total()} requests of {len(soak.sent)} kinds, ", end="")
    print(f"{upstream.restarts - 1} restarts of the upstream.\n")
    print(table(["Check", "Found", "Result"], ([name, found, words[ok]] for name, found, ok in checks)))
    for (name, ending), times in soak.wrong.most_common():
        print(f"\n{name}: {ending.value}, {times} of {soak.sent[name]}: {soak.examples[name, ending]!r}")
    return any(ok is False for _, _, ok in checks)


class _Upstream(ExitStack):
    """The mock upstream's process. Each restart keeps the port, and changes the window and the model."""

    def __init__(self) -> None:
        super().__init__()
        self._port, self._windows = free_port(), cycle(WINDOWS)
        self.url = f"http://127.0.0.1:{self._port}"
        self.restarts = 0
        self.up_since = math.inf

    def restart(self) -> None:
        self.up_since = math.inf
        self.close()
        command = [sys.executable, "-m", "lab.soak.upstream", str(self._port), str(next(self._windows))]
        self.enter_context(running(command, f"{self.url}/props", cwd=ROOT))
        self.restarts += 1
        self.up_since = time.monotonic()


class _Soak:
    def __init__(self, proxy: Server, upstream: _Upstream) -> None:
        self._proxy, self._upstream = proxy, upstream
        self.sent: Counter[str] = Counter()
        self.wrong: Counter[tuple[str, Ending]] = Counter()
        self.examples: dict[tuple[str, Ending], bytes] = {}
        self._memory: list[int] = []

    async def run(self, traffic: Traffic, seconds: float) -> list[Check]:
        await asyncio.sleep(_SETTLE_SECONDS)
        sockets = meter.open_sockets(self._proxy)
        filling = traffic.filling()
        if seconds >= _LEAST_SECONDS:
            await self._drive(filling, time.monotonic() + _FILL_SECONDS, pause=0)
        is_full, end = next(filling, None) is None, time.monotonic() + seconds
        await asyncio.gather(
            self._drive(traffic.mixed(), end, _PAUSE_SECONDS), self._watch(end), self._restarts(end)
        )
        await asyncio.sleep(_SETTLE_SECONDS)
        if self._proxy.process.poll() is not None:
            raise LabError(f"the proxy died:\n{self._proxy.log()[-2000:]}")
        leaked = meter.open_sockets(self._proxy) - sockets
        async with aiohttp.request("GET", f"{self._proxy.url}/metrics", raise_for_status=True) as response:
            metrics = await response.text()
        return [
            *self._endings(),
            _none("Tracebacks in the log", len(re.findall("internal error|Traceback", self._proxy.log()))),
            _none("Sockets left open", leaked),
            *_leftovers(metrics),
            self._flatness(is_full),
        ]

    async def _drive(self, calls: Iterator[Call], end: float, pause: float) -> None:
        async def one_client(client: Client) -> None:
            while (began := time.monotonic()) < end and (call := next(calls, None)):
                ending, said = await client.send(call)
                self.sent[call.name] += 1
                is_excused = ending is Ending.FAILED and began < self._upstream.up_since
                if ending not in call.allowed and not is_excused:
                    self.wrong[call.name, ending] += 1
                    self.examples[call.name, ending] = said
                await asyncio.sleep(pause)

        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(one_client(Client(session, self._proxy.port)) for _ in range(_CLIENTS)))

    async def _watch(self, end: float) -> None:
        while time.monotonic() < end:
            self._memory.append(meter.resident_bytes(self._proxy))
            await asyncio.sleep(1)

    async def _restarts(self, end: float) -> None:
        while time.monotonic() + _RESTART_SECONDS < end:
            await asyncio.sleep(_RESTART_SECONDS)
            await asyncio.to_thread(self._upstream.restart)

    def _endings(self) -> Iterator[Check]:
        endings = Counter(ending for _, ending in self.wrong.elements())
        for defect in (ending for ending in Ending if ending in DEFECTS):
            yield _none(f"Requests that met {defect.value}", endings.pop(defect, 0))
        yield _none("Requests with another wrong ending", endings.total())

    def _flatness(self, is_full: bool) -> Check:
        """Check that memory is flat.

        The first quarter is left out, because the faults first allocate their working memory in it.
        """
        size = max(len(self._memory) // 4, 1)
        quarters = [median(self._memory[at * size :][:size] or [0]) for at in range(4)]
        is_flat = quarters[3] <= (1 + _MOST_GROWTH) * quarters[1]
        found = ", ".join(amount(quarter, "MiB") for quarter in quarters)
        return "Resident memory in each quarter of the faults", found, is_flat if is_full else None


def _none(name: str, found: int) -> Check:
    """Return a check that passes if nothing was found."""
    return name, str(found), found <= 0


def _leftovers(metrics: str) -> Iterator[Check]:
    """Check the proxy's metrics for requests, claims and labels that the run has left behind."""
    for gauge in ("running_requests", "waiting_requests", "claimed_tokens"):
        values = re.findall(rf"^elbowroom_{gauge}\S* (\S+)$", metrics, re.MULTILINE)
        yield (
            f"`elbowroom_{gauge}` at the end",
            " ".join(values),
            bool(values) and not any(map(float, values)),
        )
    yield _none("Metric labels that a client chose", metrics.count(FLOOD_MARK))
