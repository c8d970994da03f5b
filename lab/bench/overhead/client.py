"""Timed requests and streams. Anything but a whole 200 stops the run, so that no failure counts as speed."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from http.client import HTTPConnection

import aiohttp

from lab.bench.overhead.mock import paced_request
from lab.cache import LabError
from lab.processes import Server
from lab.wire import client as streaming

PATH = "/v1/chat/completions"
KEY = f"sk-{secrets.token_hex(32)}"
"""LiteLLM does not start without a key of its own. Every contender is sent it."""
_HEADERS = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
_TIMEOUT = 120
_ENDING = re.compile(rb'"finish_reason": ?"(stop|tool_calls)|response\.completed|message_stop')


@dataclass(frozen=True, slots=True)
class Timing:
    first_byte: float
    """Seconds to the first byte of the answer's body."""
    seconds: float
    changes: str


def post_all(server: Server, bodies: Iterable[bytes]) -> list[Timing]:
    """Time one request after another, on one connection for as long as the server keeps it.

    These use a blocking socket, so that no event loop adds to latencies of a fraction of a millisecond.
    """
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=_TIMEOUT)) as connection:
        connection.connect()
        return [_post(connection, body) for body in bodies]


def post(server: Server, body: bytes) -> Timing:
    return post_all(server, [body])[0]


def _post(connection: HTTPConnection, body: bytes) -> Timing:
    began = time.perf_counter()
    connection.request("POST", PATH, body, _HEADERS)
    response = connection.getresponse()
    answer = response.read(1)
    first_byte = time.perf_counter() - began
    answer += response.read()
    seconds = time.perf_counter() - began
    if response.status != 200 or not re.search(rb'"finish_reason": ?"', answer):
        raise LabError(f"a request got {response.status}: {answer[-500:]!r}")
    return Timing(first_byte, seconds, response.getheader("x-elbowroom-changes", ""))


async def post_together(server: Server, path: str, bodies: Iterable[bytes]) -> list[bytes]:
    """The whole answers to requests that are all sent at once."""

    async def answer(body: bytes) -> bytes:
        got = await streaming.post(session, server.url + path, body, _HEADERS)
        if got.status != 200 or got.is_broken_off or not _ENDING.search(got.body):
            raise LabError(f"a stream through {server.process.args!r} ended with {got.body[-500:]!r}")
        return got.body

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT)) as session:
        return await asyncio.gather(*map(answer, bodies))


@dataclass(frozen=True)
class Arrivals:
    """When each stream's events came."""

    streams: list[list[float]]

    def counts(self, start: float, end: float) -> list[int]:
        return [sum(start <= moment < end for moment in stream) for stream in self.streams]

    def longest_gap(self, start: float, end: float) -> float:
        edges = ([start, *(at for at in stream if start <= at < end), end] for stream in self.streams)
        return max(times[at] - times[at - 1] for times in edges for at in range(1, len(times)))


@asynccontextmanager
async def open_streams(server: Server, count: int, pace: int, seed: object) -> AsyncIterator[Arrivals]:
    """Streams of a chunk every `pace` ms. All are flowing when the block starts, and its end hangs up."""
    arrivals = Arrivals([[] for _ in range(count)])
    flowing = asyncio.Semaphore(0)

    async def follow(number: int, times: list[float]) -> None:
        def note_arrival(_: bytes) -> None:
            times.append(time.perf_counter())
            if len(times) == 5:
                flowing.release()

        body = paced_request((seed, number), count, pace)
        answer = await streaming.post(session, server.url + PATH, body, _HEADERS, on_event=note_arrival)
        raise LabError(f"a stream ended after {len(times)} events, with status {answer.status}")

    try:
        async with (
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
            asyncio.TaskGroup() as group,
        ):
            tasks = [group.create_task(follow(*stream)) for stream in enumerate(arrivals.streams)]
            async with asyncio.timeout(_TIMEOUT):
                for _ in tasks:
                    await flowing.acquire()
            yield arrivals
            for task in tasks:
                task.cancel()
    except ExceptionGroup as failures:
        advice = "A proxy that can't keep up starves some streams."
        raise LabError(
            f"streams through {server.process.args!r}: {failures.exceptions[0]!r}. {advice}"
        ) from None
