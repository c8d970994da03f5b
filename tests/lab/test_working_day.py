"""The working day fails when a prompt lacks working state, and when the day proves nothing."""

import json

import pytest

from lab.clients.day import story
from lab.clients.day.check import faults
from lab.clients.servers import Exchange

STATE = [line for lines in story.WORKING_STATE.values() for line in lines]
LINES = [story.OLD_TASK, story.OLD_TASK_DONE, *STATE, "A long file. " * 1000]
COMPACTED = (STATE, STATE)


def request(lines):
    return {"messages": [{"role": "user", "content": line} for line in lines]}


def judged(*turns):
    """Return a day's faults. Each turn is the lines that the client sent and those that reached the model."""
    exchanges = [Exchange("/", json.dumps(request(sent)).encode(), 200, b"{}") for sent, _ in turns]
    return faults(exchanges, [request(forwarded) for _, forwarded in turns])


def without(*dropped):
    return [line for line in LINES if line not in dropped]


def test_a_day_passes_with_or_without_the_finished_task():
    assert judged((LINES, LINES), (LINES, without(story.OLD_TASK, story.OLD_TASK_DONE)), COMPACTED) == []


@pytest.mark.parametrize(
    ("piece", "line"),
    [
        *((piece, lines[-1]) for piece, lines in story.WORKING_STATE.items()),
        ("the end of the finished task", story.OLD_TASK_DONE),
    ],
)
def test_one_lost_line_fails_the_day(piece, line):
    whole, lossy = (LINES, LINES), (LINES, without(line))

    assert judged(lossy, whole, lossy, lossy, COMPACTED) == [f"3 prompts lack {piece}: 1, 3-4"]


def test_a_day_fails_if_the_summary_lost_some_state():
    summary = [line for line in STATE if line != story.TASK]

    assert judged((LINES, LINES), (summary, summary)) == ["the client ended the day without the task"]


def test_a_day_fails_if_the_history_was_not_compacted():
    assert judged((LINES, LINES), (LINES, LINES)) == ["the client did not compact its history"]
