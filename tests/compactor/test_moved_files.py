"""A file's text goes where the file goes."""

import json
import random

import pytest

from proxy.compactor.overwrites import danger
from proxy.dialects import CHAT
from tests.agents import Offline, code, step, user

LARGE = code(random.Random(2), 900)


async def at_risk(body, tool, arguments, dialect=CHAT):
    prompt = await Offline(4096).send(body, dialect)
    return danger(prompt.uncut, prompt.cut, tool, json.dumps(arguments)).paths


async def after(command, path, output=""):
    messages = [
        user("Go."),
        *step(1, "read", {"path": "a.py"}, LARGE),
        *step(2, "bash", {"command": command}, output),
    ]
    return await at_risk(messages, "write", {"path": path, "content": "from core import *\n"})


@pytest.mark.parametrize("command", ["rm a.py", "git mv a.py core.py", "mkdir old && mv a.py old/"])
async def test_the_old_path_is_free(command):
    assert not await after(command, "a.py")


async def test_the_new_path_is_guarded():
    assert await after("mv a.py core.py", "core.py")


async def test_a_file_that_has_stayed_is_guarded():
    assert await after("rm a.py", "a.py", "rm: cannot remove 'a.py': Permission denied")
    assert await after("pytest && rm a.py", "a.py", "1 failed")
    assert await after("git rm --cached a.py", "a.py", "rm 'a.py'")
