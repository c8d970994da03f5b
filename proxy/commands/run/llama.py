"""The daemon's llama-server. If it dies, it is started again while the proxy keeps requests waiting."""

import asyncio
import logging
import os
import re
import shlex
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from proxy.commands.run.messages import exit_in_words
from proxy.commands.run.model import llama_environment
from proxy.commands.run.protocol import DaemonState
from proxy.commands.run.watchdog import Watchdog

log = logging.getLogger("elbowroom")

_POLL_SECONDS = 0.1
_RESTART_PAUSES = (0, 5, 30)  # a GPU may take a while to give its memory back
_PROGRESS = re.compile(r"Downloading (\S+)[^\r%]*?(\d+)%")
_ERROR = re.compile(r"^[\d.]+ E |error|failed", re.IGNORECASE)
_LOG_PREFIX = re.compile(r"^[\d.]+ [A-Z] ")
_LINES_SHOWN = 8


async def keep_running(command: Sequence[str], url: str, state: DaemonState, log_path: Path) -> None:
    """Run the server and keep `state` up to date, until cancelled or until the server fails to start."""
    pauses: Iterator[int] = iter(())
    while True:
        state.phase = "loading"
        log.info("starting %s", shlex.join(command))
        start = log_path.stat().st_size
        try:
            code, was_ready = await _run_once(command, url, state, log_path)
        except OSError as error:
            state.phase, state.failure = "failed", f"cannot run {command[0]}: {error.strerror}"
            return
        ending = exit_in_words(code)
        log.error("llama-server %s; see %s", ending, log_path)
        if was_ready:
            pauses = iter(_RESTART_PAUSES)
        if (pause := next(pauses, None)) is None:
            lines = [f"llama-server {ending} before it was ready.", *_error_lines(log_path, start)]
            if code == -signal.SIGKILL:
                lines.append("The system may have run out of memory.")
            state.phase, state.failure = "failed", "\n".join(lines)
            return
        state.phase = "loading"
        await asyncio.sleep(pause)


async def _run_once(command: Sequence[str], url: str, state: DaemonState, log_path: Path) -> tuple[int, bool]:
    """Run the server to its end. Give its exit code, and whether it was ever ready."""
    watchdog, process = Watchdog(), None
    try:
        with log_path.open("ab") as errors, _progress_into(state) as screen:
            process = await asyncio.create_subprocess_exec(
                *command,
                env=llama_environment(),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=screen,
                stderr=errors,
                start_new_session=True,
            )
            watchdog.watch(process.pid)
            if was_ready := await _becomes_ready(process, url):
                state.phase, state.downloads = "ready", {}
            return await process.wait(), was_ready
    finally:
        await asyncio.to_thread(watchdog.finish)
        if process:
            await process.wait()


async def _becomes_ready(process: asyncio.subprocess.Process, url: str) -> bool:
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:  # plain HTTP on loopback
        while process.returncode is None:
            with suppress(httpx.HTTPError):
                if (await client.get(f"{url}/health")).status_code == 200:
                    return True
            await asyncio.sleep(_POLL_SECONDS)
    return False


@contextmanager
def _progress_into(state: DaemonState) -> Iterator[int]:
    """Yield a pseudo-terminal for the server's output, since it shows downloads only on a terminal."""
    ours, theirs = os.openpty()

    def read() -> None:
        drawn = os.read(ours, 1 << 16).decode(errors="replace")
        state.downloads |= {name: int(percent) for name, percent in _PROGRESS.findall(drawn)}

    loop = asyncio.get_running_loop()
    loop.add_reader(ours, read)
    try:
        yield theirs
    finally:
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)


def _error_lines(log_path: Path, start: int) -> list[str]:
    """Give the log's first errors after `start`, which caused any later ones, or else its last lines."""
    with log_path.open("rb") as file:
        file.seek(start)
        lines = [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]
    errors = [_LOG_PREFIX.sub("", line) for line in lines if _ERROR.search(line)]
    return [f"  {line}" for line in list(dict.fromkeys(errors))[:_LINES_SHOWN] or lines[-_LINES_SHOWN:]]
