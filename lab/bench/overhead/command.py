"""`lab bench overhead`: runs the chosen parts, and prints their tables.

Use an idle machine: on a busy one, CPU times rise as well as latencies. LiteLLM runs in a network namespace
that has only loopback, which needs `unshare`. nginx joins in if it is on PATH.

Not measured: TLS, a network, client keys, a configured tokenizer, images, and what LiteLLM does that
Elbowroom doesn't, such as translating between APIs. Only `chunks` and `features` have Responses, Messages and
calls, and only the rows for streams have concurrent requests.
"""

import argparse
import os
import platform
import re
import sys
from collections.abc import Callable
from pathlib import Path

from lab import llama, puppet
from lab.cache import LabError
from lab.processes import loopback_only

_PARTS = ("compare", "chunks", "first-token", "features", "scale", "stall", "streams")


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    if sys.platform != "linux":
        raise LabError("this benchmark reads CPU time and memory in ways that only Linux has")
    # The mock runs as a module of this package, so it can't be imported along with the package.
    from lab.bench.overhead import chunks, compare, contenders, features, first_token, strain

    parts = args.only or _PARTS
    if "first-token" in parts:
        llama.server_binary(), llama.model_path(args.model), llama.template_path(first_token.TEMPLATE)
    if "chunks" in parts:
        puppet.prepare(chunks.TEMPLATE)
    if "features" in parts:
        puppet.prepare(features.TEMPLATE)
    if "compare" in parts or "chunks" in parts:
        contenders.litellm_program()
        loopback_only("bench", "overhead", *argv)
    tables: dict[str, tuple[str, Callable[[], str]]] = {
        "compare": ("Beside other proxies", lambda: compare.run(args.rounds)),
        "chunks": ("CPU per streamed chunk", lambda: chunks.run(args.rounds, args.pace)),
        "first-token": ("Time to first token", lambda: first_token.run(args.model, args.turns)),
        "features": ("Each feature in each API", lambda: features.run(args.feature)),
        "scale": ("Ten times the history", lambda: strain.scale(args.rounds)),
        "stall": ("A huge request beside streams", lambda: strain.stall(args.rounds)),
        "streams": ("Many streams", strain.streams),
    }
    versions = f"LiteLLM {contenders.LITELLM_VERSION}, llama.cpp {llama.LLAMA_BUILD}"
    print(f"{_machine()}, {versions}. Rounds: {args.rounds}. Pace: {args.pace} ms.", flush=True)
    for title, measure in (tables[part] for part in parts):
        print(f"\n### {title}\n\n{measure()}", flush=True)
    return 0


def _machine() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    processor = named[1] if named else platform.machine()
    return f"{processor}, {cores} cores, load {load:.1f} at the start. Python {platform.python_version()}"


def _positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lab bench overhead", description="Measure what the proxy costs.")
    parser.add_argument("--only", nargs="+", choices=_PARTS, metavar="PART", help=", ".join(_PARTS))
    parser.add_argument("--rounds", type=_positive, default=3, help="a figure is their median (default: 3)")
    parser.add_argument(
        "--pace", type=_positive, default=10, help="ms between chunks, for chunks (default: 10)"
    )
    parser.add_argument("--model", choices=("noise", "smol"), default="noise", help="for first-token")
    parser.add_argument("--turns", type=_positive, default=150, help="for first-token (default: 150)")
    parser.add_argument("--feature", default="", help="for features: only those whose name holds this")
    return parser
