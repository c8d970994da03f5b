"""A record tells a failed read from a good one."""

import random

import pytest

from tests.agents import Offline, code, step, user, work

CODEX = (
    "Chunk ID: 1a\nWall time: 0.05 seconds\nProcess exited with code {}\nOriginal token count: 9\nOutput:\n{}"
)
MINI = "<returncode>{}</returncode>\n<output>\n{}\n</output>"


async def record_of(tool, arguments, output):
    prompt = await Offline(4096).send([user("Go."), *step(900, tool, arguments, output), *work(14)])
    return "".join(kept.record for kept in prompt.cut.steps)


@pytest.mark.parametrize("wrapper", [CODEX, MINI], ids=["codex", "mini"])
async def test_a_missing_file_was_not_read(wrapper):
    output = wrapper.format(1, "cat: a.py: No such file or directory")
    assert "tried to read a.py" in await record_of("bash", {"command": "cat a.py"}, output)


@pytest.mark.parametrize("first", ['"""Error types."""', "// Error handling", "//! Error types"])
async def test_a_file_about_errors_was_read(first):
    assert "You read a.py" in await record_of(
        "read", {"path": "a.py"}, f"{first}\n{code(random.Random(1), 80)}"
    )
