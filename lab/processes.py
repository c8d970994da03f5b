"""Servers that live for one `with` block, and the isolation that other people's programs run in.

A process started here is stopped, with its children, however the block ends.
"""

import fcntl
import hashlib
import os
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from socketserver import BaseServer
from urllib.parse import urlsplit

from lab.cache import LabError, cached, conda, uv

ROOT = Path(__file__).parent.parent
ISOLATED = "LAB_LOOPBACK_ONLY"
PYTHON = "3.11"


@dataclass(frozen=True)
class Server:
    port: int
    process: subprocess.Popen[bytes]
    log_path: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def pid(self) -> int:
        return self.process.pid

    def log(self) -> str:
        """Return the server's stdout and stderr so far. The log is removed when the server's block ends."""
        return self.log_path.read_text(errors="replace")


def free_port(preferred: int = 0) -> int:
    """Return a loopback port that nothing listens on. It is `preferred` if that port is free."""
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def running(
    command: Sequence[str | Path],
    ready_url: str,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float = 120,
) -> Iterator[Server]:
    """Run `command` until the block ends. The block starts when `ready_url` answers below 500.

    `env` is added to this process's environment, less the user's own Elbowroom and llama.cpp settings.
    """
    inherited = {k: v for k, v in os.environ.items() if not k.upper().startswith(("ELBOWROOM_", "LLAMA_"))}
    with tempfile.NamedTemporaryFile(prefix="elbowroom-lab-", suffix=".log") as log:
        process = subprocess.Popen(
            command,
            env={**inherited, **(env or {})},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        server = Server(urlsplit(ready_url).port or 80, process, Path(log.name))
        try:
            deadline = time.monotonic() + timeout
            while not _answers(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise LabError(f"{shlex.join(map(str, command))} did not start:\n{server.log()[-2000:]}")
                time.sleep(0.02)
            yield server
        finally:
            _stop(process)


@contextmanager
def elbowroom(*args: str, env: Mapping[str, str] | None = None, port: int | None = None) -> Iterator[Server]:
    """Run this checkout's `elbowroom serve` for the length of the block, with `args` as further flags."""
    port = port or free_port()
    command = [sys.executable, "-m", "proxy", "serve", "--port", str(port), *args]
    with running(command, f"http://127.0.0.1:{port}/health", env=env, cwd=ROOT) as server:
        yield server


@contextmanager
def serving_in_thread(server: BaseServer) -> Iterator[None]:
    """Run one of the standard library's servers in a thread, and close it when the block ends."""
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@contextmanager
def scratch_folder(keep: Path | None) -> Iterator[Path]:
    """Yield the folder for a run's files: the one that `--keep` names, or else a temporary one."""
    if keep:
        yield keep.resolve()
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder).resolve()


def _answers(url: str) -> bool:
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=5)
    try:
        connection.request("GET", parts.path or "/")
        return connection.getresponse().status < 500
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def pypi_environment(name: str, *requirements: str, python: str = PYTHON) -> Path:
    """Return the `bin` folder of a cached virtual environment that holds only `requirements`.

    A Python other than the project's comes from conda-forge.
    """

    def build(folder: Path) -> None:
        interpreter: str | Path = python
        if python != PYTHON:
            prefix = cached(f"python-{python}", lambda prefix: conda(f"python {python}.*", prefix))
            interpreter = prefix / "bin" / "python"
        uv("venv", "--quiet", "--no-project", "--python", interpreter, folder)
        uv("pip", "install", "--no-config", "--compile-bytecode", "--python", folder, *requirements)

    digest = hashlib.sha256(repr((python, requirements)).encode()).hexdigest()[:8]
    return cached(f"pypi/{name}-{digest}", build) / "bin"


def loopback_only(*lab_command: str) -> None:
    """Return only inside a network namespace that has nothing but loopback.

    Outside one, this process is replaced by `python -m lab *lab_command` in a fresh namespace, which
    runs up to this call again. So fetch everything first, and start nothing before it.
    """
    if os.environ.get(ISOLATED):
        _raise_loopback()
        return
    unshare = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], check=False).returncode:
        raise LabError(
            "other people's programs run here without a network, which needs Linux, `unshare` from "
            "util-linux, and either root or unprivileged user namespaces"
        )
    sys.stdout.flush()
    command = [*unshare, sys.executable, "-m", "lab", *lab_command]
    os.execvpe("unshare", command, os.environ | {ISOLATED: "1"})


def _raise_loopback() -> None:
    """Bring the loopback interface up, as `ip link set lo up` does, without needing iproute2."""
    set_interface_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_interface_flags, struct.pack("16sH22x", b"lo", up))
