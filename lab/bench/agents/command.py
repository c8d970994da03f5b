"""Runs agents to the end of each job, behind Elbowroom and its peers, and prints how long they took.

The servers are real llama-servers with the noise model, paced like a GPU, except in the last job. Agents
behind a peer that does not compact trim their own history. A round takes about 25 minutes, one job at a time.
"""

import argparse
import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import median_high

from lab.bench.agents.agent import Agent
from lab.bench.agents.client import session
from lab.bench.agents.contenders import CONTENDERS, Contender
from lab.bench.agents.jobs import JOBS, ONE_SLOT, Job
from lab.bench.agents.pace import paced_environment
from lab.bench.agents.scores import Score, limit, score
from lab.bench.agents.simulated import simulated_servers
from lab.bench.overhead.table import table
from lab.llama import llama_server, model_path, server_binary, template_path
from lab.processes import loopback_only

Environment = Mapping[str, str]

_LIMIT = "limit"
_FIGURES: dict[str, Callable[[Score], str]] = {
    "Seconds to finish": lambda one: f"{one.seconds:.1f}" if one.has_finished else "gave up",
    "Seconds to the first token, median/worst": lambda one: (
        f"{one.median_wait:.1f}/{one.worst_wait:.1f}" if one.has_finished else "-"
    ),
    "Read again": lambda one: f"{one.read_again:.0%}" if one.has_finished else "-",
    "Failed requests": lambda one: str(one.failures),
}


def main(argv: list[str]) -> int:
    names = [_LIMIT, *CONTENDERS]
    parser = argparse.ArgumentParser(prog="lab bench agents", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), help="these jobs")
    parser.add_argument("--run", nargs="+", choices=names, default=names, help="these contenders")
    parser.add_argument("--rounds", type=int, choices=(1, 3, 5), default=1, help="report the median run")
    parser.add_argument("--unpaced", action="store_true", help="let the servers run as fast as the CPU can")
    parser.add_argument(
        "--at-once", type=int, default=1, help="run so many jobs with real servers side by side"
    )
    args = parser.parse_args(argv)
    _fetch(args.run)
    paces = {job: {} if args.unpaced else paced_environment(JOBS[job].read_per_second) for job in args.only}
    loopback_only("bench", "agents", *argv)

    def row(job: str) -> dict[str, Score]:
        rounds = [{name: _measure(job, name, paces[job]) for name in args.run} for _ in range(args.rounds)]
        return {name: median_high([scores[name] for scores in rounds]) for name in args.run}

    # A paced server sleeps most of the time. The simulated ones keep the cores busy, so they run alone.
    real = [job for job in args.only if not JOBS[job].is_simulated]
    if args.at_once > 1:
        with ThreadPoolExecutor(args.at_once) as threads:
            results = dict(zip(real, threads.map(row, real), strict=True))
    else:
        results = {job: row(job) for job in real}
    results |= {job: row(job) for job in args.only if job not in results}
    print(_tables(results, args.run))
    return 0


def _fetch(names: Sequence[str]) -> None:
    server_binary()
    model_path("noise")
    template_path("qwen2_5")
    for name in CONTENDERS.keys() & names:
        CONTENDERS[name].fetch()


def _measure(job: str, name: str, pace: Environment) -> Score:
    result = _run_alone(JOBS[job], pace) if name == _LIMIT else run(JOBS[job], CONTENDERS[name], pace)
    print(f"{job}, {name}:", ", ".join(figure(result) for figure in _FIGURES.values()), flush=True)
    return result


def run(job: Job, contender: Contender, pace: Environment) -> Score:
    with _servers(job, pace) as servers, contender.start(servers, job) as urls:
        agents = [
            Agent(
                job,
                number,
                urls[number % len(urls)],
                {contender.routing_header: f"agent-{number}"} if contender.routing_header else {},
                trims_itself=not contender.compacts,
            )
            for number in range(job.agents)
        ]
        asyncio.run(_work([[agent] for agent in agents], is_alone=False))
    return score(agents)


def _run_alone(job: Job, pace: Environment) -> Score:
    """Each server takes its agents one after another."""
    with _servers(replace(job, flags=ONE_SLOT), pace) as urls:
        agents = [Agent(job, n, urls[n % len(urls)], {}, trims_itself=True) for n in range(job.agents)]
        asyncio.run(_work([agents[first :: len(urls)] for first in range(len(urls))], is_alone=True))
    return limit(agents)


async def _work(queues: Sequence[Sequence[Agent]], is_alone: bool) -> None:
    async def one_after_another(agents: Sequence[Agent]) -> None:
        for agent in agents:
            await agent.work(http, is_alone)

    async with session() as http:
        await asyncio.gather(*map(one_after_another, queues))


@contextmanager
def _servers(job: Job, pace: Environment) -> Iterator[list[str]]:
    with ExitStack() as stack:
        if job.is_simulated:
            yield stack.enter_context(simulated_servers(job.servers))
        else:
            flags = ("-c", str(job.window), *job.flags)
            yield [
                stack.enter_context(llama_server("noise", "qwen2_5", *flags, env=pace)).url
                for _ in range(job.servers)
            ]


def _tables(results: Mapping[str, Mapping[str, Score]], names: Sequence[str]) -> str:
    titles = [CONTENDERS[name].title if name in CONTENDERS else "Limit" for name in names]
    return "".join(
        "\n"
        + table([heading, *titles], ([job, *map(figure, row.values())] for job, row in results.items()))
        + "\n"
        for heading, figure in _FIGURES.items()
    )
