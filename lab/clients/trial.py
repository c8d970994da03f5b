"""One run: clients, configured by `elbowroom connect`, do the task against a fresh llama-server.

Each client gets a scratch home and a scratch repository, and none of this process's environment.
"""

import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import ClientSession, ClientTimeout, TCPConnector

from lab.cache import LabError
from lab.clients import task, wire
from lab.clients.catalogue import PROMPT, Client
from lab.clients.install import install
from lab.clients.servers import Exchange, StandIn, Tap, serving
from lab.llama import llama_server
from lab.processes import ROOT, elbowroom
from proxy.connect.shell import START

WINDOW = 32768


@dataclass(frozen=True)
class Setup:
    template: str
    parts: Sequence[str]
    timeout: float


@dataclass(frozen=True)
class Run:
    title: str
    proxied: bool = True
    at_once: bool = False
    server_flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    client: Client
    exit_code: int | None
    """None when it ran out of time."""
    exchanges: Sequence[Exchange]
    history_tokens: int | None
    """The real size of the longest request that the client sent, if the template renders it."""

    @property
    def finished(self) -> bool:
        return any(task.DONE.encode() in each.answer for each in self.exchanges)

    @property
    def failures(self) -> list[Exchange]:
        return [each for each in self.exchanges if each.failed]

    @property
    def flawless(self) -> bool:
        return self.finished and self.exit_code == 0 and not self.failures


@dataclass(frozen=True)
class Trial:
    outcomes: Sequence[Outcome]
    rejected: int
    """Prompts that the server refused, whether or not a client saw that."""
    largest_prompt: int
    prefilled: int
    seconds: float


async def perform(run: Run, clients: Sequence[Client], setup: Setup, folder: Path) -> Trial:
    """Run `clients` at once. Their output and their requests stay in `folder`."""
    folder.mkdir()
    async with AsyncExitStack() as stack:
        llama = stack.enter_context(
            llama_server("noise", setup.template, "-c", str(WINDOW), *run.server_flags)
        )
        # llama-server closes idle connections without warning.
        session = ClientSession(connector=TCPConnector(force_close=True), timeout=ClientTimeout())
        await stack.enter_async_context(session)
        stand_in = StandIn(session, llama.url)
        url = await stack.enter_async_context(serving(stand_in.handle))
        if run.proxied:
            settings = {name: value for client in clients for name, value in client.proxy_settings.items()}
            # In a thread, because the proxy may ask the stand-in for its window as it starts.
            proxy = await asyncio.to_thread(stack.enter_context, elbowroom("--upstream", url, env=settings))
            stack.callback(lambda: (folder / "proxy.log").write_text(proxy.log()))
            url = proxy.url

        async def outcome(client: Client) -> Outcome:
            tap = Tap(session, url)
            async with serving(tap.handle) as tap_url:
                exit_code = await _work(client, tap_url, setup, folder / client.name)
                settled = list(tap.exchanges)
            # A request that our time-out cut off has not failed.
            exchanges = settled if exit_code is None else tap.exchanges
            _save(exchanges, folder / client.name / "requests")
            return Outcome(client, exit_code, exchanges, await _longest(exchanges, stand_in))

        started = time.monotonic()
        outcomes = await asyncio.gather(*map(outcome, clients))
        seconds = time.monotonic() - started
    taken = [wire.prompt_tokens(each.answer) for each in stand_in.verdicts if each.status == 200]
    largest = max((size for size, _ in taken), default=0)
    return Trial(
        outcomes, len(stand_in.verdicts) - len(taken), largest, sum(new for _, new in taken), seconds
    )


async def _work(client: Client, url: str, setup: Setup, folder: Path) -> int | None:
    home, repository, temporary = folder / "home", folder / "repository", folder / "tmp"
    for each in (home, repository, temporary):
        each.mkdir(parents=True)
    subprocess.run(["git", "init", "--quiet", repository], check=True)
    paths = task.write(setup.parts, repository)
    configuration = await asyncio.to_thread(_connect, client, url)
    (folder / "run.sh").write_text(_launcher(client, configuration, task.prompt(paths)))
    (folder / "input.txt").write_text("" if client.has_tools else task.typed_session(paths))
    env = {
        "PATH": os.pathsep.join([*map(str, install(client)), os.defpath]),
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "LANG": "C.UTF-8",
        "DO_NOT_TRACK": "1",
        **client.variables,
    }
    with (folder / "input.txt").open() as typed, (folder / "output.txt").open("w") as output:
        process = await asyncio.create_subprocess_exec(
            *("sh", "-e", folder / "run.sh"),
            cwd=repository,
            env=env,
            stdin=typed,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        return await asyncio.wait_for(process.wait(), setup.timeout)
    except TimeoutError:
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


def _connect(client: Client, url: str) -> str:
    command = [sys.executable, "-m", "proxy", "connect", client.name, "--url", url]
    env = {name: value for name, value in os.environ.items() if not name.upper().startswith("ELBOWROOM_")}
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    if result.returncode:
        raise LabError(f"`elbowroom connect {client.name}` failed: {result.stderr.strip()}")
    return result.stdout.strip()


def _launcher(client: Client, configuration: str, prompt: str) -> str:
    """What `connect` printed, then the offline switches, then the command that it named."""
    lines = [configuration]
    for path, text in client.files.items():
        lines.append(f'mkdir -p "$HOME/{Path(path).parent}"')
        # Appended, because hermes-agent keeps its switches in the file that `connect` writes.
        lines.append(f'printf %s {shlex.quote(text)} >> "$HOME/{path}"')
    command = configuration.partition(START)[2] or "python"
    arguments = [prompt if argument == PROMPT else argument for argument in client.arguments]
    return "\n".join([*lines, f"exec {command} {shlex.join(arguments)}\n"])


async def _longest(exchanges: Sequence[Exchange], stand_in: StandIn) -> int | None:
    if not exchanges:
        return None
    longest = max(exchanges, key=lambda each: len(each.request))
    verdict = await stand_in.judge(longest.path, json.loads(longest.request))
    return wire.prompt_tokens(verdict.answer)[0] or None


def _save(exchanges: Sequence[Exchange], folder: Path) -> None:
    folder.mkdir()
    for number, each in enumerate(exchanges, 1):
        (folder / f"{number:03}.json").write_bytes(each.request)
        if each.failed:
            (folder / f"{number:03}.error").write_bytes(b"%d\n%s" % (each.status, each.answer))
