"""`uv run -m lab clients faults`: run real agents on the faulty task, directly and through the proxy.

A step counts if the model committed its fault, the agent got through it unattended, each of its moves ran
once, and its files are right. When an agent stops early, it is started again at the next step, so that every
fault is tried. The command exits with 1 unless every step counts through the proxy.

The agents run in a network namespace that has only loopback. The default template is GLM's, because Qwen's
refuses Codex and Claude Code with no proxy.
"""

import argparse
import asyncio
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from lab import llama
from lab.bench.overhead.table import table
from lab.clients.catalogue import CLIENTS, Client, with_all_tools
from lab.clients.faulty.model import Model
from lab.clients.faulty.steps import TASK, TICKETS, Step, lay_out, steps_for
from lab.clients.install import install
from lab.clients.tools import TOOLS
from lab.clients.workplace import Workplace
from lab.markup import MARKUPS
from lab.processes import elbowroom, loopback_only, scratch_folder
from lab.puppet import prepare, puppet

# Each window leaves about 11,000 to 16,000 tokens beside the agent's own prompt and tools.
WINDOWS = {"pi": 16384, "opencode": 24576, "claude-code": 24576, "codex": 16384}
_RUNS = {"direct": "directly", "proxy": "proxy"}
_TIMEOUT = 400


@dataclass(frozen=True)
class Job:
    """The steps that one agent does on one template."""

    client: Client
    template: str
    steps: Sequence[Step]
    folder: Path

    @property
    def starts(self) -> list[int]:
        """The number of each step's first move, and then the number of moves."""
        return [0, *accumulate(len(step.moves) for step in self.steps)]


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    clients = [client for name in args.clients for client in CLIENTS if client.name == name]
    for client in clients:
        install(client)
    prepare(args.template)
    count = llama.token_counter()
    loopback_only("clients", "faults", *argv)

    columns: dict[tuple[str, str], dict[str, bool]] = {}
    with scratch_folder(args.keep) as scratch:
        for client, run in ((client, run) for client in clients for run in args.run):
            print(f"lab: running {client.name}, {_RUNS[run]}", file=sys.stderr, flush=True)
            column = columns[client.name, run] = {}
            for job in _jobs(client, args.template, args.only, scratch / f"{client.name}-{run}"):
                for step, fault in zip(job.steps, _perform(job, count, proxied=run == "proxy"), strict=True):
                    column[step.name] = fault is None
                    if fault and (run == "proxy" or args.keep):
                        print(f"lab: {client.name}: {step.name}: {fault}", file=sys.stderr)
    print(_table(columns))
    return int(not all(all(column.values()) for (_, run), column in columns.items() if run == "proxy"))


def _jobs(client: Client, usual_template: str, only: str, folder: Path) -> Iterator[Job]:
    every_step = steps_for(TOOLS[client.name], has_codex_tools=client.name == "codex")
    by_template: dict[str, list[Step]] = {}
    for step in (step for step in every_step if only in step.name.lower()):
        by_template.setdefault(step.template or usual_template, []).append(step)
    return (Job(client, template, steps, folder / template) for template, steps in by_template.items())


def _perform(job: Job, count: Callable[[str], int], *, proxied: bool) -> list[str | None]:
    """Run the job, and return what went wrong in each step, or None for a step that counts."""
    window, moves = WINDOWS[job.client.name], [move for step in job.steps for move in step.moves]
    model = Model(moves, TOOLS[job.client.name], MARKUPS[job.template], window, count)
    found: list[str | None] = []
    with (
        puppet(model, job.template, "-c", str(window), "-np", "1") as server,
        elbowroom("--upstream", server.url) if proxied else nullcontext(server) as front,
    ):
        while (first := len(found)) < len(job.steps):
            repository = asyncio.run(_session(job, first, front.url))
            found += _faults(job, first, repository, model.committed)
        (job.folder / "front.log").write_text(front.log())
        (job.folder / "prompts.txt").write_text("\n\f\n".join(server.prompts))
    return found


async def _session(job: Job, first_step: int, url: str) -> Path:
    """Run the agent from this step until it stops, and give the folder that it worked in."""
    client, folder = job.client, job.folder / f"from-step-{first_step + 1}"
    if client.name == "codex":
        client = with_all_tools(client, str(folder / "repository" / TICKETS))
    place = Workplace(client, folder)
    lay_out(place.repository, job.starts[first_step])
    await place.connect(url)
    await place.work(TASK, _TIMEOUT)
    return place.repository


def _faults(job: Job, first_step: int, repository: Path, committed: set[int]) -> Iterator[str | None]:
    """Yield what went wrong in each step of one run of the agent, up to the step in which it stopped."""

    def text_of(name: str) -> str:
        return (repository / name).read_text() if (repository / name).exists() else ""

    log = [int(line) for line in text_of("log.txt").split()]
    for step, start in zip(job.steps[first_step:], job.starts[first_step:], strict=False):
        moves = dict(enumerate(step.moves, start))
        if any(number not in log for number in moves):
            said = (repository.parent / "output.txt").read_text(errors="replace")[-200:]
            yield f"the agent stopped, after printing {said!r}"
            return
        if any(log.count(number) > 1 for number in moves):
            yield "a move ran more than once"
        elif wrong := [name for name, text in step.files.items() if text_of(name).rstrip() != text.rstrip()]:
            yield f"{wrong[0]} is wrong"
        elif any((move.slip or move.habit) and number not in committed for number, move in moves.items()):
            yield "the model did not commit the fault"
        else:
            yield None


def _table(columns: dict[tuple[str, str], dict[str, bool]]) -> str:
    marks = {True: "yes", False: "no", None: ""}
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [[name, *(marks[column.get(name)] for column in columns.values())] for name in names]
    rows.append(["**All**", *(f"{sum(column.values())} of {len(column)}" for column in columns.values())])
    return table(["Step", *(f"{client}, {_RUNS[run]}" for client, run in columns)], rows)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lab clients faults", description=__doc__)
    parser.add_argument("--clients", nargs="+", choices=WINDOWS, default=list(WINDOWS), help="default: all")
    parser.add_argument("--run", nargs="+", choices=_RUNS, default=list(_RUNS), help="default: both")
    parser.add_argument("--template", choices=("glm4_7", "qwen3_8"), default="glm4_7")
    parser.add_argument("--only", type=str.lower, default="", metavar="WORDS", help="of the steps' names")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="keep files, prompts and logs in a new folder"
    )
    return parser
