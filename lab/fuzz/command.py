"""`lab fuzz TARGET`: runs one target for a time, and keeps the shortest input for each distinct failure."""

import argparse
import os
import sys
import time
import traceback
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from random import Random

from lab.cache import cache_dir, uv_program
from lab.fuzz.draw import Draw

ATHERIS_VERSION = "3.0.0"
TARGETS = ("framing", "diagnosis", "requests", "replies", "repair", "compaction")
_LONGEST_INPUT = 2048
_SEEDS = 64
_HANG_SECONDS = 30


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="lab fuzz", description="Fuzz one of the proxy's parsers.")
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=60, help="default: 60")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one saved input, without atheris")
    args = parser.parse_args(argv)
    if args.replay:
        _check_of(args.target)(Draw(args.replay.read_bytes()))
        return 0
    if find_spec("atheris") is None:
        _restart_with_atheris(argv)
    return _fuzz(args.target, args.seconds)


def _check_of(target: str) -> Callable[[Draw], None]:
    check: Callable[[Draw], None] = import_module(f"lab.fuzz.{target}").check
    return check


def _restart_with_atheris(argv: list[str]) -> None:
    """Run the command again with atheris, which has wheels for too few platforms to be a dependency."""
    uv = uv_program()
    os.execv(uv, [uv, "run", "--with", f"atheris=={ATHERIS_VERSION}", "-m", "lab", "fuzz", *argv])


def _fuzz(target: str, seconds: float) -> int:
    atheris = import_module("atheris")
    with atheris.instrument_imports(include=["proxy"]):
        check = _check_of(target)
    folder = cache_dir() / "fuzz" / target
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number in range(_SEEDS):  # Without long seeds, the fuzzer would be slow to reach a long history.
        (corpus / f"seed-{number}").write_bytes(Random(number).randbytes(_LONGEST_INPUT >> number % 4))
    flags = [f"-max_len={_LONGEST_INPUT}", f"-timeout={_HANG_SECONDS}", f"-artifact_prefix={folder}/"]
    run = _Run(target, check, folder, time.monotonic() + seconds)
    atheris.Setup([sys.argv[0], *flags, "-verbosity=0", str(corpus)], run.one)
    atheris.Fuzz()
    return 1


class _Run:
    """Runs the inputs and collects their failures. libFuzzer alone would stop at the first one."""

    def __init__(self, target: str, check: Callable[[Draw], None], folder: Path, deadline: float) -> None:
        self._target, self._check, self._folder, self._deadline = target, check, folder, deadline
        self._inputs = 0
        self._findings: dict[str, tuple[int, str]] = {}

    def one(self, data: bytes) -> None:
        self._inputs += 1
        try:
            self._check(Draw(data))
        except Exception as error:
            self._keep(data, error)
        if time.monotonic() > self._deadline:
            self._finish()

    def _keep(self, data: bytes, error: Exception) -> None:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        name = f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
        if name not in self._findings or len(data) < self._findings[name][0]:
            self._findings[name] = len(data), ascii(error)[:300]
            (self._folder / name).write_bytes(data)

    def _finish(self) -> None:
        print(f"{self._target}: {self._inputs} inputs, {len(self._findings)} distinct failures")
        for name, (_, error) in self._findings.items():
            print(f"\n{error}\n  uv run -m lab fuzz {self._target} --replay {self._folder / name}")
        sys.stdout.flush()
        os._exit(bool(self._findings))  # libFuzzer never returns, and takes any other exit for a crash
