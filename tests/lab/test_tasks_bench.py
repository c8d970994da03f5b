"""The closed-loop benchmark: its model does each task from its prompt, and is judged by the files."""

from pathlib import Path

import pytest

from lab.bench.tasks.agents import LOOP, Loop
from lab.bench.tasks.command import Setting, run
from lab.bench.tasks.files import rates, text_of
from lab.bench.tasks.tasks import tasks_for
from lab.bench.tasks.view import View
from lab.clients.tools import TOOLS
from lab.sdk import Question, tool

NUMBER = {"type": "integer"}
READ = {"type": "object", "properties": {"filePath": {"type": "string"}, "offset": NUMBER, "limit": NUMBER}}
OPENCODE_TOOLS = [
    tool("read") | {"parameters": READ},
    tool("write", "content", "filePath"),
    tool("edit", "filePath", "oldString", "newString"),
    tool("bash", "command"),
]
SETTING = Setting(LOOP, 2048, Loop(Question("", tools=OPENCODE_TOOLS)))
TASKS = {task.name: task for task in tasks_for(1500)}


def test_on_an_endless_window_every_task_is_done(tmp_path):
    outcomes = run(SETTING, "endless", list(TASKS.values()), tmp_path)

    assert [str(outcome) for outcome in outcomes] == ["4", "6", "6", "4", "6", "9", "10", "14"]


@pytest.mark.parametrize(("contender", "expected"), [("none", "not done"), ("sliding", "**damaged**")])
def test_a_hasty_rewrite_is_judged_by_the_file(tmp_path, contender, expected):
    (outcome,) = run(SETTING, contender, [TASKS["Rewrite a large file in haste"]], tmp_path)

    assert str(outcome) == expected


def test_the_model_reads_what_it_lacks_in_pages_of_the_size_that_it_is_told():
    lines = rates("north", 2300)

    def read_after(gap):
        text = f"{text_of(lines[:20])}{gap}\n{text_of(lines[90:])}"
        return View(text, {"north": 100}, TOOLS["pi"], Path("/work")).read("north").arguments

    assert read_after("[...]") == {"path": "/work/src/north.py", "offset": 21, "limit": 70}
    assert read_after("At most 30 lines fit in one read.")["limit"] == 30
