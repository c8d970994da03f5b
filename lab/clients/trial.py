"""One run: clients do the reading task, or a working day, against a fresh llama-server."""

import asyncio
import json
import time
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from aiohttp import ClientSession, ClientTimeout, TCPConnector

from lab.clients import task
from lab.clients.catalogue import PROMPT, Client
from lab.clients.day import check
from lab.clients.day.script import WorkingDay
from lab.clients.servers import Exchange, StandIn, Tap, serving
from lab.clients.workplace import Workplace
from lab.llama import llama_server
from lab.processes import elbowroom
from lab.wire import Json

WINDOW = 32768


@dataclass(frozen=True)
class Setup:
    template: str
    parts: Sequence[str]
    timeout: float
    window: int


@dataclass(frozen=True)
class Run:
    title: str
    proxied: bool = True
    at_once: bool = False
    working_day: bool = False
    adds_mcp_tools: bool = False
    server_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    client: Client
    exit_code: int | None
    """The client's exit code, or None if it ran out of time."""
    exchanges: Sequence[Exchange]
    history_tokens: int | None
    """The real size of the longest request that the client sent, if the template renders it."""
    faults: Sequence[str]
    """Descriptions of the working state that was lost in a working day."""

    @property
    def finished(self) -> bool:
        return any(task.DONE.encode() in each.answer for each in self.exchanges)

    @property
    def failures(self) -> list[Exchange]:
        return [each for each in self.exchanges if each.failed]

    @property
    def flawless(self) -> bool:
        return self.finished and self.exit_code == 0 and not self.failures and not self.faults


@dataclass(frozen=True)
class Trial:
    outcomes: Sequence[Outcome]
    rejected: int
    """The number of prompts that the server refused, whether or not a client saw that."""
    largest_prompt: int
    prefilled: int
    cuts: int
    seconds: float


async def perform(run: Run, clients: Sequence[Client], setup: Setup, folder: Path) -> Trial:
    """Run `clients` at once. Their output and their requests stay in `folder`."""
    folder.mkdir()
    async with AsyncExitStack() as stack:
        llama = stack.enter_context(
            llama_server("noise", setup.template, "-c", str(setup.window), *run.server_flags)
        )
        # llama-server closes idle connections without warning.
        session = ClientSession(connector=TCPConnector(force_close=True), timeout=ClientTimeout())
        await stack.enter_async_context(session)
        day = WorkingDay(setup.parts) if run.working_day else None
        stand_in = StandIn(session, llama.url, day.reply_to if day else task.reply_to)
        url = await stack.enter_async_context(serving(stand_in.handle))
        if run.proxied:
            # The proxy starts in a thread, because it may ask the stand-in for its window meanwhile.
            proxy = await asyncio.to_thread(stack.enter_context, elbowroom("--upstream", url))
            stack.callback(lambda: (folder / "proxy.log").write_text(proxy.log()))
            url = proxy.url

        async def outcome(client: Client) -> Outcome:
            tap = Tap(session, url)
            async with serving(tap.handle) as tap_url:
                place = Workplace(client, folder / client.name)
                await place.connect(tap_url)
                exit_code = await _within(
                    setup.timeout, day.work(place) if day else _read(setup.parts, place)
                )
                settled = list(tap.exchanges)
            # A request that our time-out cut off has not failed.
            exchanges = settled if exit_code is None else tap.exchanges
            prompts = [stand_in.prompt_behind(each) for each in exchanges]
            _save(exchanges, prompts, place.folder / "requests")
            faults = check.faults(exchanges, prompts) if day else []
            return Outcome(client, exit_code, exchanges, await _longest(exchanges, stand_in), faults)

        started = time.monotonic()
        outcomes = await asyncio.gather(*map(outcome, clients))
        seconds = time.monotonic() - started
    taken = [each.tokens for each in stand_in.verdicts if each.status == 200]
    largest = max((size for size, _ in taken), default=0)
    cuts = (folder / "proxy.log").read_text().count("compact:") if run.proxied else 0
    refused = len(stand_in.verdicts) - len(taken)
    prefilled = sum(size - cached for size, cached in taken)
    return Trial(outcomes, refused, largest, prefilled, cuts, seconds)


async def _read(parts: Sequence[str], place: Workplace) -> int:
    client, paths = place.client, task.write(parts, place.repository)
    arguments = [task.prompt(paths) if argument == PROMPT else argument for argument in client.arguments]
    return await place.run(*arguments, typed="" if client.has_tools else task.typed_session(paths))


async def _within(seconds: float, work: Awaitable[int]) -> int | None:
    try:
        return await asyncio.wait_for(work, seconds)
    except TimeoutError:
        return None


async def _longest(exchanges: Sequence[Exchange], stand_in: StandIn) -> int | None:
    if not exchanges:
        return None
    longest = max(exchanges, key=lambda each: len(each.request))
    verdict = await stand_in.judge(longest.path, json.loads(longest.request))
    return verdict.tokens[0] or None


def _save(exchanges: Sequence[Exchange], prompts: Sequence[Json], folder: Path) -> None:
    folder.mkdir()
    for number, (each, prompt) in enumerate(zip(exchanges, prompts, strict=True), 1):
        (folder / f"{number:03}.json").write_bytes(each.request)
        (folder / f"{number:03}.forwarded").write_text(json.dumps(prompt))
        if each.failed:
            (folder / f"{number:03}.error").write_bytes(b"%d\n%s" % (each.status, each.answer))
