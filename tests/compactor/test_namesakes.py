"""Files of one name in two folders are two files."""

import json
import random

import pytest

from proxy.compactor.overwrites import danger
from proxy.dialects import CHAT, MESSAGES
from tests.agents import Offline, code, step, system, user, work

LARGE = code(random.Random(2), 900)
START = [system("Working directory: /r"), user("Go.")]
CAT = step(800, "Bash", {"command": "cat README.md"}, LARGE)
READ = step(800, "Read", {"file_path": "/r/README.md"}, LARGE)
OTHER = [*work(30), *step(900, "Read", {"file_path": "/r/docs/README.md"}, code(random.Random(1), 40))]


async def at_risk(body, tool, arguments, dialect=CHAT):
    prompt = await Offline(4096).send(body, dialect)
    return danger(prompt.uncut, prompt.cut, tool, json.dumps(arguments)).paths


def write(path):
    return "Write", {"file_path": path, "content": "x\n"}


@pytest.mark.parametrize("dialect", [CHAT, MESSAGES], ids=lambda dialect: dialect.name)
async def test_a_namesake_does_not_lift_the_guard(dialect):
    assert await at_risk([*START, *CAT, *OTHER], *write("/r/README.md"), dialect)
    assert await at_risk([*START, *READ, *OTHER], "Bash", {"command": "cat > README.md <<E\nx\nE"}, dialect)


async def test_a_new_namesake_may_be_written():
    assert not await at_risk([*START, *CAT], *write("/r/docs/README.md"))


async def test_after_a_cd_the_folder_is_unknown():
    assert await at_risk(
        [*START, *step(1, "Bash", {"command": "cd docs"}, ""), *CAT], *write("/r/docs/README.md")
    )
