"""The lab's download cache: one folder per thing, built once.

A folder counts only when its builder has finished, so an interrupted build starts afresh, and a lock
makes a second process wait for the first. Deleting the cache is always safe.
"""

import asyncio
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock


class LabError(Exception):
    """Something that the lab needs is missing or did not start. The message is shown to the user."""


def cache_dir() -> Path:
    default = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or default) / "elbowroom-lab"


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """Return the cache's folder `name`, which `build` fills on first use. Put a version in the name."""
    folder = cache_dir() / name
    # The folder is marked when done, and not renamed, because a virtual environment holds its own path.
    complete = folder / ".complete"
    if complete.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    print(f"lab: preparing {folder}", file=sys.stderr, flush=True)
    with FileLock(f"{folder}.lock"):
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            complete.touch()
    return folder


def shared_library(source: Path, compiler: str, *flags: str) -> Path:
    """Compile a C or C++ file into a library for `LD_PRELOAD`, once for each version of it and its flags."""

    def build(folder: Path) -> None:
        if not shutil.which(compiler):
            raise LabError(f"compiling {source.name} needs {compiler}, which is not on PATH")
        output = folder / f"{source.stem}.so"
        command = [compiler, "-shared", "-fPIC", *flags, str(source), "-o", str(output), "-ldl"]
        if subprocess.run(command, check=False).returncode:
            raise LabError(f"could not compile {source}, for the reason above")

    version = hashlib.sha256(repr((flags, source.read_bytes())).encode()).hexdigest()[:8]
    return cached(f"{source.stem}-{version}", build) / f"{source.stem}.so"


def uv_program() -> str:
    program = os.environ.get("UV") or shutil.which("uv")
    if program is None:
        raise LabError("uv is not on PATH; see https://docs.astral.sh/uv/")
    return program


def uv(*args: str | Path) -> None:
    """Run uv, with its progress on stderr."""
    if subprocess.run([uv_program(), *args], stdout=sys.__stderr__, check=False).returncode:
        raise LabError(f"this failed, for the reason above: uv {' '.join(map(str, args))}")


def conda(spec: str, prefix: Path) -> None:
    """Install one package from conda-forge."""
    import rattler  # slow to import, and needed once

    async def install() -> None:
        machine = rattler.VirtualPackage.detect()
        await rattler.install(await rattler.solve(["conda-forge"], [spec], virtual_packages=machine), prefix)

    try:
        with ThreadPoolExecutor(1) as thread:  # An async test already runs a loop in this thread.
            thread.submit(asyncio.run, install()).result()
    except Exception as error:  # rattler's exceptions share no base class
        raise LabError(f"could not install {spec} from conda-forge: {error}") from error
