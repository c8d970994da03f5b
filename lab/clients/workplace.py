"""Where one client runs: a scratch home and repository, and none of this process's environment.

`elbowroom connect` alone tells the client where the model is.
"""

import asyncio
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from lab.cache import LabError
from lab.clients.catalogue import PROMPT, Client
from lab.clients.install import install
from lab.clients.tools import TOOLS
from lab.processes import ROOT
from proxy.commands.connect.shell import START


def environment(client: Client, home: Path, temporary: Path) -> dict[str, str]:
    """Return all the variables that a client runs with. Its telemetry and update checks are off."""
    return {
        "PATH": os.pathsep.join([*map(str, install(client)), os.defpath]),
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "LANG": "C.UTF-8",
        "DO_NOT_TRACK": "1",
        **client.variables,
    }


class Workplace:
    def __init__(self, client: Client, folder: Path) -> None:
        self.client = client
        self.folder = folder
        self.home, self.repository, temporary = folder / "home", folder / "repository", folder / "tmp"
        self.output = folder / "output.txt"
        for each in (self.home, self.repository, temporary):
            each.mkdir(parents=True)
        subprocess.run(["git", "init", "--quiet", self.repository], check=True)
        self._env = environment(client, self.home, temporary)

    async def connect(self, url: str) -> None:
        """Write `run.sh`, which configures the client as `elbowroom connect` says, and starts it offline."""
        configuration = await asyncio.to_thread(_connect, self.client, url)
        lines = [configuration]
        for path, text in self.client.files.items():
            lines.append(f'mkdir -p "$HOME/{Path(path).parent}"')
            # The text is appended, because hermes-agent keeps its switches in the file that `connect` writes.
            lines.append(f'printf %s {shlex.quote(text)} >> "$HOME/{path}"')
        command = configuration.partition(START)[2] or "python"
        (self.folder / "run.sh").write_text("\n".join([*lines, f'exec {command} "$@"\n']))

    @asynccontextmanager
    async def started(self, *arguments: str) -> AsyncIterator[asyncio.subprocess.Process]:
        """Start the client with a pipe for its input. It is killed with its children when the block ends."""
        with self.output.open("a") as output:
            process = await asyncio.create_subprocess_exec(
                *("sh", str(self.folder / "run.sh"), *arguments),
                cwd=self.repository,
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    async def run(self, *arguments: str, typed: str = "") -> int:
        async with self.started(*arguments) as process:
            await process.communicate(typed.encode())
            return await process.wait()

    async def work(self, words: str, timeout: float) -> int | None:
        """Have a coding agent do a task unattended. Return its exit code, or None if time runs out."""
        arguments = [words if argument == PROMPT else argument for argument in self.client.arguments]
        try:
            return await asyncio.wait_for(self.run(*arguments, *TOOLS[self.client.name].permissions), timeout)
        except TimeoutError:
            return None

    async def printed(self, text: str, process: asyncio.subprocess.Process) -> None:
        """Wait until the client has printed `text`, or has ended."""
        while process.returncode is None and text not in self.output.read_text(errors="replace"):
            await asyncio.sleep(0.1)


def _connect(client: Client, url: str) -> str:
    command = [sys.executable, "-m", "proxy", "connect", client.name, "--url", url]
    env = {name: value for name, value in os.environ.items() if not name.upper().startswith("ELBOWROOM_")}
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    if result.returncode:
        raise LabError(f"`elbowroom connect {client.name}` failed: {result.stderr.strip()}")
    return result.stdout.strip()
