"""`uv run -m lab clients`: run real agents directly and through the proxy, and print the tables.

It exits with 1 unless every run through the proxy finishes with no failed request.
"""

import argparse
import asyncio
import sys
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from tokenizers import Tokenizer

from lab import llama
from lab.cache import LabError
from lab.clients import task, trial
from lab.clients.catalogue import CLIENTS, Client
from lab.clients.install import install
from lab.clients.trial import WINDOW, Outcome, Setup, Trial
from lab.processes import loopback_only

RUNS = ("direct", "proxy", "together")
# One client for each dialect.
TOGETHER = ("pi", "codex", "claude-code")
_TITLES = {"direct": "Directly", "proxy": "Through the proxy", "together": "At once, through the proxy"}
_COLUMNS = (
    *("Client", "Version", "Finished", "Requests", "Failed", "Longest request"),
    *("Largest prompt", "Refused by the server", "Prefilled", "Seconds"),
)


def main(argv: list[str]) -> int:
    args = _parse(argv)
    clients = [client for client in CLIENTS if not args.clients or client.name in args.clients]
    for client in clients:
        install(client)
    llama.server_binary()
    llama.template_path(args.template)
    tokenizer = Tokenizer.from_file(str(llama.tokenizer_path())).compile()
    loopback_only("clients", *argv)

    parts = task.source_parts(3 * WINDOW, lambda text: len(tokenizer.encode(text)))
    setup = Setup(args.template, parts, args.timeout)
    print(f"{len(parts)} parts to read, a window of {WINDOW}, the {args.template} template")
    passed = True
    with nullcontext(args.keep) if args.keep else tempfile.TemporaryDirectory() as scratch:
        for run in args.run or RUNS:
            print(f"\n{_TITLES[run]}\n\n{_line(_COLUMNS)}\n{_line(['---'] * len(_COLUMNS))}", flush=True)
            for number, group in enumerate(_groups(run, clients), 1):
                folder = Path(scratch).resolve() / f"{run}-{number}"
                result = asyncio.run(trial.run(group, setup, folder, proxied=run != "direct"))
                for outcome in result.outcomes:
                    print(_row(outcome, result), flush=True)
                    if run != "direct" and (outcome.failures or not outcome.finished):
                        passed = False
                        _explain(outcome, folder)
    return 0 if passed else 1


def _parse(argv: list[str]) -> argparse.Namespace:
    names = [client.name for client in CLIENTS]
    parser = argparse.ArgumentParser(prog="lab clients", description=__doc__)
    parser.add_argument("clients", nargs="*", metavar="CLIENT", help=f"default: {', '.join(names)}")
    parser.add_argument("--run", choices=RUNS, action="append", help="only this run; may be repeated")
    parser.add_argument("--template", default="qwen3", help="the chat template (default: %(default)s)")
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


def _groups(run: str, clients: Sequence[Client]) -> list[list[Client]]:
    if run != "together":
        return [[client] for client in clients]
    three = sorted(clients, key=lambda client: client.name not in TOGETHER)[:3]
    return [three] if len(three) > 1 else []


def _row(outcome: Outcome, result: Trial) -> str:
    finished = "yes" if outcome.finished else "timed out" if outcome.exit_code is None else "no"
    own = (len(outcome.exchanges), len(outcome.failures), outcome.history_tokens)
    shared = (result.largest_prompt, result.rejected, result.prefilled, round(result.seconds))
    return _line([outcome.client.name, outcome.client.version, finished, *(f"{n:,}" for n in own + shared)])


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _explain(outcome: Outcome, folder: Path) -> None:
    name = outcome.client.name
    if outcome.failures:
        first = outcome.failures[0]
        reason = f"{first.status} {first.answer[-500:].decode(errors='replace')}"
    else:
        reason = (folder / name / "output.txt").read_text(errors="replace")[-500:]
    print(f"lab: {name} failed through the proxy: {reason}", file=sys.stderr)
