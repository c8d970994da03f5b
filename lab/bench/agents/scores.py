"""The figures of one contender on one job."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from lab.bench.agents.agent import Agent


@dataclass(frozen=True, order=True)
class Score:
    seconds: float
    """Until the last agent has finished. It is infinite if one gave up."""
    median_wait: float
    worst_wait: float
    """To the first token, from a turn's first try."""
    read_again: float
    """The share of earlier prompts that the server read while an agent waited."""
    failures: int

    @property
    def has_finished(self) -> bool:
        return self.seconds < math.inf


def score(agents: Sequence[Agent]) -> Score:
    turns = [turn for agent in agents for turn in agent.turns]
    waits = [turn.reply.first_token - turn.asked for turn in turns] or [math.inf]
    seconds = math.inf
    if all(agent.has_finished for agent in agents):
        seconds = max(turn.reply.ended for turn in turns) - min(turn.asked for turn in turns)
    earlier = again = 0
    for agent in agents:
        for before, after in pairwise(agent.turns):
            known = min(before.reply.prompt, after.reply.prompt - after.new)  # a cut keeps less than all
            earlier += known
            again += max(known - after.reply.cached, 0)
    failures = sum(agent.failures for agent in agents)
    return Score(seconds, median(waits), max(waits), again / max(earlier, 1), failures)


def limit(agents: Sequence[Agent]) -> Score:
    """From agents that each worked alone, so that only a cut had the server read anything again.

    The job takes at least as long as its slowest agent, and as the servers' even share of the work, in which
    replies are written in all the slots at once for the price of one.
    """
    job = agents[0].job
    reading = [sum(turn.reply.reading for turn in agent.turns) for agent in agents]
    writing = [sum(turn.reply.writing for turn in agent.turns) for agent in agents]
    slowest = max(map(sum, zip(reading, writing, (sum(agent.pauses) for agent in agents), strict=True)))
    work = sum(reading) / job.servers + sum(writing) / min(job.servers * job.slots, job.agents)
    return replace(score(agents), seconds=max(work, slowest))
