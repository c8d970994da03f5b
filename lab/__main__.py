"""`uv run -m lab COMMAND`: finds the command's module and hands it the remaining arguments.

A module is imported only when its command runs, and exposes `main(argv: list[str]) -> int`.
"""

import argparse
import signal
import sys
from importlib import import_module

from lab.cache import LabError

COMMANDS = {
    "demo": ("lab.demo", "watch a conversation die without Elbowroom and live through it"),
    "llama": ("lab.llama", "run a real llama-server with a test model"),
    "bench compaction": ("lab.bench.compaction", "replay transcripts through Elbowroom and its peers"),
    "bench tasks": ("lab.bench.tasks", "finish tasks on real files that do not fit the window"),
    "bench replies": ("lab.bench.replies", "finish tasks in which the model's replies go wrong"),
    "bench agents": ("lab.bench.agents", "time many agents behind Elbowroom and other routers"),
    "bench cache": ("lab.bench.prompt_cache", "find the llama-server flags that keep each agent's cache"),
    "bench sharing": ("lab.bench.sharing", "measure waits and cache hits of agents on one llama-server"),
    "bench overhead": ("lab.bench.overhead", "measure the proxy's CPU time and added latency"),
    "launch": ("lab.launch", "start each real agent with `elbowroom run`, from a wheel"),
    "clients faults": ("lab.clients.faulty", "run real agents on a task whose model commits every fault"),
    "clients": ("lab.clients", "run real agents, directly and through the proxy"),
    "fleet": ("lab.fleet", "run agents on two servers, alone and behind SMG or nginx, and kill one"),
    "templates": ("lab.templates", "send real clients' first turns to real chat templates"),
    "soak interruptions": ("lab.soak.interruptions", "pause, kill and check replies on real servers"),
    "soak": ("lab.soak", "mix faults into a long run and watch the proxy's memory"),
    "fuzz": ("lab.fuzz", "fuzz the proxy's parsers"),
}


def main(argv: list[str]) -> int:
    for command, (module, _) in COMMANDS.items():
        words = command.split()
        if argv[: len(words)] == words:
            return int(import_module(module).main(argv[len(words) :]))

    parser = argparse.ArgumentParser(
        prog="lab",
        usage="uv run -m lab COMMAND [--help] ...",
        description="\n".join(f"  {command:20}{purpose}" for command, (_, purpose) in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.parse_known_args(argv or ["--help"])
    raise LabError(f"no such command: {' '.join(argv[:2])}; choose from {', '.join(COMMANDS)}")


if __name__ == "__main__":
    # SIGTERM unwinds the stack as Ctrl-C does, so that no server outlives the command.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(main(sys.argv[1:]))
    except LabError as error:
        sys.exit(f"lab: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
