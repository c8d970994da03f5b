"""`uv run -m lab bench tasks`: run the tasks with each contender, and print the tables.

A cell gives the turns that a finished task took. A file is damaged if it has lost lines. Extra turns and the
ratios are against an endless window, over the tasks that the contender finished. With no proxy, a real agent
uses its own compaction when a prompt overflows, and the model gives it as good a summary as there can be.
Peers and real agents run in a network namespace that has only loopback.

The command exits with 1 if a file is damaged behind Elbowroom, or if it leaves a task undone.
"""

import argparse
import asyncio
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab.bench.compaction import baselines, tap
from lab.bench.compaction.contenders import PEERS
from lab.bench.overhead.table import table
from lab.bench.tasks import agents
from lab.bench.tasks.agents import LOOP, PROMPT_TOKENS, Loop
from lab.bench.tasks.files import path_of
from lab.bench.tasks.model import TEMPLATE, Model
from lab.bench.tasks.tasks import Task, tasks_for
from lab.clients.install import install
from lab.clients.tools import TOOLS
from lab.clients.workplace import Workplace
from lab.processes import elbowroom, loopback_only, scratch_folder
from lab.puppet import Puppet, prepare, puppet
from lab.wire import Json

_CLIFF = PEERS["cliffcompaction"]
TITLES = {
    "endless": "Endless window",
    "none": "No proxy",
    "sliding": "Sliding window",
    "cliffcompaction": f"cliffcompaction {_CLIFF.version}",
    "elbowroom": "Elbowroom",
}
_FOR_REAL_AGENTS = ("endless", "none", "elbowroom")
_ENDLESS = 131072


@dataclass(frozen=True)
class Outcome:
    is_done: bool
    damaged_files: int
    turns: int
    read: int
    written: int

    def __str__(self) -> str:
        return "**damaged**" if self.damaged_files else str(self.turns) if self.is_done else "not done"


@dataclass(frozen=True)
class Setting:
    agent: str
    window: int
    loop: Loop | None
    """The loop that stands in for the agent, or None for a real agent."""


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    prepare(TEMPLATE)
    _CLIFF.install()
    for agent in args.agents:
        install(agents.client_of(agent))
    loopback_only("bench", "tasks", *argv)

    ours: list[Outcome] = []
    with scratch_folder(args.keep) as scratch:
        for agent, window in ((agent, window) for agent in args.agents for window in args.windows):
            setting = Setting(agent, window, agents.loop_like_opencode() if agent == LOOP else None)
            tasks = [
                task for task in tasks_for(window - PROMPT_TOKENS[agent]) if args.only in task.name.lower()
            ]
            names = [name for name in ("endless", *args.run) if setting.loop or name in _FOR_REAL_AGENTS]
            columns = {
                name: run(setting, name, tasks, scratch / f"{agent}-{window}-{name}")
                for name in dict.fromkeys(names)
            }
            print(f"\n{_table(setting, tasks, columns)}", flush=True)
            ours += columns.get("elbowroom", [])
    return int(not all(outcome.is_done for outcome in ours))


def run(setting: Setting, contender: str, tasks: Sequence[Task], folder: Path) -> list[Outcome]:
    """Run the tasks behind one contender.

    Each gets a new server and proxy, so that none gains from another.
    """
    print(f"lab: running {setting.agent} on {setting.window}: {contender}", file=sys.stderr, flush=True)
    window = _ENDLESS if contender == "endless" else setting.window
    outcomes = []
    for number, task in enumerate(tasks, 1):
        place = folder / str(number)
        repository = place / "repository"
        model = Model(task, TOOLS[agents.client_of(setting.agent).name], repository)
        with (
            puppet(model, TEMPLATE, "-c", str(window), "-np", "1") as server,
            _serving(contender, server, window, place) as url,
        ):
            if setting.loop:
                _lay_out(task, repository)
                with _fitting(contender, server) as fit:
                    setting.loop.work(url, task.words, repository, fit)
            else:
                workplace = Workplace(agents.client_of(setting.agent), place)
                _lay_out(task, repository)
                asyncio.run(agents.work(workplace, url, task.words))
            costs = (model.turns, server.tokens_read(), server.tokens_written())
            (place / "prompts.txt").write_text("\n\f\n".join(server.prompts))
        outcomes.append(Outcome(*_judged(task, repository), *costs))
    return outcomes


@contextmanager
def _serving(contender: str, server: Puppet, window: int, place: Path) -> Iterator[str]:
    if contender == "elbowroom":
        with elbowroom("--upstream", server.url) as proxy:
            yield proxy.url
            (place / "proxy.log").write_text(proxy.log())
    elif contender == "cliffcompaction":
        with _CLIFF.serving(server.url, window) as url:
            yield url
    else:
        yield server.url


@contextmanager
def _fitting(contender: str, server: Puppet) -> Iterator[Callable[[Json], Json]]:
    """Yield the function that shortens the loop's requests. Only the sliding window changes them."""
    with tap.client_of(server.url) as client:
        model = tap.Model(client)
        sliding = baselines.Baseline("sliding", model.window - tap.reserve_for(model.window), model.count)
        yield sliding.fit if contender == "sliding" else lambda request: request


def _lay_out(task: Task, repository: Path) -> None:
    (repository / "src").mkdir(parents=True)
    for path, text in task.layout.items():
        (repository / path).write_text(text)


def _judged(task: Task, repository: Path) -> tuple[bool, int]:
    """Return whether every file is as it should be, and how many files have lost lines."""
    # Lines are compared, because the server drops the newline at the end of an argument.
    wanted = {path: text.splitlines() for path, text in (task.layout | dict(task.outcome)).items()}
    found = {
        path: (repository / path).read_text().splitlines() for path in wanted if (repository / path).exists()
    }
    damaged = sum(len(found[path_of(name)]) < len(lines) for name, lines in task.files.items())
    return found == wanted, damaged


def _totals(outcomes: Sequence[Outcome], endless: Sequence[Outcome]) -> list[str]:
    """Return the cells under a contender's column. Costs are compared over the tasks that it finished."""
    done = [(own, base) for own, base in zip(outcomes, endless, strict=True) if own.is_done]
    cells = [f"{len(done)} of {len(outcomes)}", str(sum(each.damaged_files for each in outcomes))]
    if not done:
        return [*cells, "", "", "", ""]
    cells.append(str(sum(own.turns - base.turns for own, base in done)))
    for cost in ("turns", "read", "written"):
        own_total = sum(getattr(own, cost) for own, _ in done)
        endless_total = sum(getattr(base, cost) for _, base in done)
        cells.append(f"{own_total / endless_total:.2f}")
    return cells


def _table(setting: Setting, tasks: Sequence[Task], columns: Mapping[str, Sequence[Outcome]]) -> str:
    titles = TITLES | ({} if setting.loop else {"none": "Its own compaction"})
    names = (
        "**Done**",
        "**Files damaged**",
        "Extra turns",
        "Turns, ratio",
        "Tokens read, ratio",
        "Tokens written, ratio",
    )
    cells = [[*map(str, outcomes), *_totals(outcomes, columns["endless"])] for outcomes in columns.values()]
    rows = zip([*(task.name for task in tasks), *names], *cells, strict=True)
    return table([f"{setting.agent}, {setting.window // 1024}K", *(titles[name] for name in columns)], rows)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lab bench tasks", description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=PROMPT_TOKENS, default=[LOOP], help="default: loop")
    parser.add_argument("--windows", nargs="+", type=int, default=[16384, 32768], help="default: 16384 32768")
    parser.add_argument("--run", nargs="+", choices=TITLES, default=list(TITLES), help="default: all")
    parser.add_argument("--only", type=str.lower, default="", metavar="WORDS", help="of the tasks' names")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="keep files, prompts and logs in a new folder"
    )
    return parser
