"""A change that was refused has not happened."""

import json
import random

import pytest

from proxy.compactor.overwrites import danger
from proxy.dialects import CHAT, MESSAGES
from tests.agents import Offline, code, spoken_in, step, user, work

LARGE = code(random.Random(2), 900)
WRITE = {"path": "a.py", "content": "x = 1\n"}
READ = [user("Go."), *step(800, "read", {"path": "a.py"}, LARGE), *work(30)]


async def at_risk(body, tool, arguments, dialect=CHAT):
    prompt = await Offline(4096).send(body, dialect)
    return danger(prompt.uncut, prompt.cut, tool, json.dumps(arguments)).paths


async def record_of(tool, arguments, output):
    prompt = await Offline(4096).send([user("Go."), *step(900, tool, arguments, output), *work(14)])
    return "".join(kept.record for kept in prompt.cut.steps)


@pytest.mark.parametrize(
    "output",
    [
        "The user rejected permission to use this specific tool call.",
        "File /r/a.py has been modified since it was last read.",
        "Tool execution aborted",
    ],
)
async def test_the_file_is_still_guarded(output):
    assert await at_risk([*READ, *step(900, "write", WRITE, output)], "write", WRITE)


async def test_the_file_is_still_guarded_in_claude_code():
    refusal = "The user doesn't want to proceed with this tool use. The tool use was rejected."
    body = spoken_in(MESSAGES, [*READ, *step(900, "Write", WRITE, refusal)])
    body["messages"][-1]["content"][0]["is_error"] = True
    assert await at_risk(body, "Write", WRITE, MESSAGES)


@pytest.mark.parametrize(
    "output",
    [
        "Could not find the exact text in a.py.",
        "Found 2 occurrences of the text in a.py.",
        "apply_patch verification failed: Failed to find expected lines",
    ],
)
async def test_the_record_says_so(output):
    assert "tried to edit a.py" in await record_of(
        "edit", {"path": "a.py", "oldText": "a", "newText": "b"}, output
    )
