"""`uv run -m lab clients`: run real agents directly and through the proxy, and print the tables.

It exits with 1 unless every run through the proxy finishes with no failed request, and no prompt of a working
day lacks any of the working state.

The clients come from PyPI and npm, about 3 GB in all, and run in a network namespace that has only loopback,
so this needs Linux. The proxy has its default settings. A request has failed if its status is not 200 or its
body holds an error. The longest request is the history as the client sent it, and Prefilled is what the
server's cache did not hold.

In the direct runs a client is not told the window either, and one that is told may compact before it
overflows. The scripted summary is tiny, instant and right, which flatters the clients that compact by
themselves.
"""

import argparse
import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path

from lab import llama
from lab.cache import LabError
from lab.clients import task, trial
from lab.clients.catalogue import CLIENTS, Client, with_mcp_tools
from lab.clients.day.agents import AGENTS
from lab.clients.install import install
from lab.clients.trial import WINDOW, Outcome, Run, Setup, Trial
from lab.processes import loopback_only, scratch_folder

RUNS = {
    "direct": Run("Directly", proxied=False),
    "proxy": Run("Through the proxy"),
    "day": Run("A working day, through the proxy", working_day=True),
    "mcp": Run("With 100 more MCP tools, through the proxy", adds_mcp_tools=True),
    "together": Run(
        "At once, through the proxy, with the flags of docker-compose.yml",
        at_once=True,
        server_flags=("--parallel", "1", "--slot-prompt-similarity", "0.9"),
    ),
    "shared": Run("At once, through the proxy, with default slots", at_once=True),
}
# On default slots the agents evict each other's cache, so `shared` takes far longer than the rest.
DEFAULT_RUNS = ("direct", "proxy", "day", "mcp", "together")
# The clients that run at once by default, one for each API.
TOGETHER = ("pi", "codex", "claude-code")
_COLUMNS = (
    *("Client", "Version", "Finished", "Requests", "Failed", "Longest request"),
    *("Largest prompt", "Refused by the server", "Prefilled", "Cuts", "Seconds"),
)


def main(argv: list[str]) -> int:
    args = _parse(argv)
    clients = [client for client in CLIENTS if not args.clients or client.name in args.clients]
    for client in clients:
        install(client)
    llama.fetch("noise", args.template)
    count = llama.token_counter()
    loopback_only("clients", *argv)

    parts = task.source_parts(3 * WINDOW, count)
    setup = Setup(args.template, parts, args.timeout, args.window)
    print(f"{len(parts)} parts to read, a window of {setup.window}, the {args.template} template")
    passed = True
    with scratch_folder(args.keep) as scratch:
        for name in dict.fromkeys(args.run or DEFAULT_RUNS):
            run = RUNS[name]
            print(f"\n{run.title}\n\n{_line(_COLUMNS)}\n{_line(['---'] * len(_COLUMNS))}", flush=True)
            for number, group in enumerate(_groups(run, clients), 1):
                folder = scratch / f"{name}-{number}"
                result = asyncio.run(trial.perform(run, group, setup, folder))
                for outcome in result.outcomes:
                    print(_row(outcome, result), flush=True)
                    if run.proxied and not outcome.flawless:
                        passed = False
                        _explain(outcome, folder)
    return 0 if passed else 1


def _parse(argv: list[str]) -> argparse.Namespace:
    names = [client.name for client in CLIENTS]
    parser = argparse.ArgumentParser(prog="lab clients", description=__doc__)
    parser.add_argument("clients", nargs="*", metavar="CLIENT", help=f"default: {', '.join(names)}")
    parser.add_argument(
        "--run", choices=RUNS, action="append", help=f"may be repeated (default: {', '.join(DEFAULT_RUNS)})"
    )
    parser.add_argument("--template", default="qwen3", help="the chat template (default: %(default)s)")
    parser.add_argument(
        "--window", type=int, default=WINDOW, help="the task stays as it is (default: %(default)s)"
    )
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for each client")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep requests, output and logs here")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.clients if name not in names]:
        parser.error(f"unknown client {unknown[0]!r}; choose from {', '.join(names)}")
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)
        if any(args.keep.iterdir()):
            raise LabError(f"{args.keep} is not empty")
    return args


def _groups(run: Run, clients: Sequence[Client]) -> list[list[Client]]:
    if run.adds_mcp_tools:
        return [[with_mcp_tools(client)] for client in clients if client.name == "claude-code"]
    if not run.at_once:
        return [[client] for client in clients if client.name in AGENTS or not run.working_day]
    three = sorted(clients, key=lambda client: client.name not in TOGETHER)[:3]
    return [three] if len(three) > 1 else []


def _row(outcome: Outcome, result: Trial) -> str:
    finished = "yes" if outcome.finished else "timed out" if outcome.exit_code is None else "no"
    if outcome.finished and outcome.exit_code != 0:
        finished += f", exit code {outcome.exit_code}"
    own = (len(outcome.exchanges), len(outcome.failures), outcome.history_tokens)
    shared = (result.largest_prompt, result.rejected, result.prefilled, result.cuts, round(result.seconds))
    numbers = ["" if number is None else f"{number:,}" for number in own + shared]
    return _line([outcome.client.name, outcome.client.version, finished, *numbers])


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _explain(outcome: Outcome, folder: Path) -> None:
    name = outcome.client.name
    for fault in outcome.faults:
        print(f"lab: {name}: {fault}", file=sys.stderr)
    if outcome.failures:
        first = outcome.failures[0]
        reason = f"{first.status} {first.answer[-500:].decode(errors='replace')}"
    elif outcome.exit_code is None:
        reason = "it ran out of time; raise --timeout"
    elif outcome.faults:
        reason = "its working day did not go as it should"
    else:
        reason = (folder / name / "output.txt").read_text(errors="replace")[-500:]
    print(f"lab: {name} failed through the proxy: {reason}", file=sys.stderr)
