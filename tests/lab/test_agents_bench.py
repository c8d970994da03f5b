"""The figures of the agents benchmark, and its simulated server."""

import math
from dataclasses import replace

import pytest

from lab.bench.agents.agent import Agent, Turn
from lab.bench.agents.client import Reply
from lab.bench.agents.command import run
from lab.bench.agents.contenders import CONTENDERS
from lab.bench.agents.jobs import ONE_SLOT, Job
from lab.bench.agents.scores import Score, limit, score

JOB = Job(agents=2, turns=2)


def agent(*turns, job=JOB, failures=0):
    """Return an agent with these turns, each given as its start time, prompt size and cached tokens.

    A turn adds 100 tokens, waits 1 s, and ends after 3 s.
    """
    done = [
        Turn(Reply("", prompt, cached, 10, at, at + 1, at + 3, reading=1, writing=1, changes=""), at, new=100)
        for at, prompt, cached in turns
    ]
    return Agent(job, 0, "", {}, trims_itself=False, turns=done, failures=failures)


def test_a_job_ends_with_its_last_agent_and_only_earlier_text_counts_as_read_again():
    kept, lost = agent((0, 1000, 0), (3, 1100, 1000)), agent((1, 1000, 0), (7, 1100, 500), failures=2)
    assert score([kept, lost]) == Score(10, 1, 1, 0.25, 2)


def test_text_that_a_cut_took_away_is_not_read_again():
    assert score([agent((0, 5000, 0), (3, 1100, 1000))]).read_again == 0


def test_a_job_that_an_agent_gave_up_has_no_time():
    assert score([agent((0, 1000, 0), (3, 1100, 1000)), agent(failures=5)]).seconds == math.inf


@pytest.mark.parametrize(
    ("servers", "flags", "seconds"), [(1, ONE_SLOT, 16), (2, ONE_SLOT, 8), (1, (), 10), (8, (), 4)]
)
def test_the_limit_is_the_servers_share_of_the_work_or_the_slowest_agent(servers, flags, seconds):
    job = replace(JOB, agents=4, servers=servers, flags=flags)
    assert limit([agent((0, 1000, 0), (3, 1100, 1000), job=job)] * 4).seconds == seconds


@pytest.mark.parametrize("is_simulated", [False, True], ids=["real", "simulated"])
def test_agents_on_two_servers_keep_their_cache_behind_elbowroom(is_simulated):
    job = Job(
        4, 3, 2, flags=ONE_SLOT, system=300, task=300, step=50, are_alike=True, is_simulated=is_simulated
    )
    result = run(job, CONTENDERS["elbowroom"], {})
    assert (result.has_finished, result.failures) == (True, 0)
    assert result.read_again < 0.15  # if one server finishes well before the other, an agent moves to it


def test_agents_that_trim_their_own_history_stay_within_the_window():
    job = Job(agents=1, turns=10, window=2048, system=300, task=100)
    assert run(job, CONTENDERS["direct"], {}).failures == 0
