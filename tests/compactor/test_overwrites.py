"""A call is a danger only if it would replace a file with less than the history holds of it."""

import json
import random

import pytest

from proxy.compactor.overwrites import Danger, danger
from proxy.dialects import CHAT, DIALECTS
from tests.agents import Offline, assistant, code, step, user, work

TEXT = code(random.Random(1), 80)
LARGE = code(random.Random(2), 900)
READ = step(900, "read", {"path": "/repo/src/a.py"}, TEXT)
WRITE = ("write", {"path": "src/a.py", "content": "x = 1\n"})
AT_RISK = Danger(frozenset({"src/a.py"}))


async def danger_after(messages, tool, arguments, dialect=CHAT):
    prompt = await Offline(4096).send([user("Go."), *messages], dialect)
    return danger(prompt.uncut, prompt.cut, tool, json.dumps(arguments))


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
@pytest.mark.parametrize(
    "shown",
    [
        READ,
        step(900, "bash", {"command": "cd src && cat a.py"}, TEXT),
        step(900, "write", {"path": "src/a.py", "content": TEXT}, "Written."),
        step(900, "read", {"path": "src/a.py"}, json.dumps({"content": TEXT})),
        [assistant("Yes?"), user(f'See this.\n<file name="src/a.py">\n{LARGE}\n</file>')],
    ],
    ids=["read", "cat", "written", "json", "attached"],
)
async def test_a_file_that_was_cut_is_not_replaced(shown, dialect):
    assert await danger_after([*shown, *work(60)], *WRITE, dialect) == AT_RISK


async def test_a_file_that_is_shown_in_part_is_not_replaced():
    assert await danger_after(step(0, "read", {"path": "src/a.py"}, LARGE), *WRITE) == AT_RISK


@pytest.mark.parametrize(
    "later",
    [
        step(901, "read", {"path": "src/a.py", "limit": 5}, "\n".join(LARGE.split("\n")[:5])),
        step(901, "read", {"path": "src/a.py"}, "Unchanged since you last read it."),
        step(901, "write", WRITE[1], "Error: the file has changed since it was read."),
    ],
    ids=["a part", "a stub", "a refused write"],
)
async def test_what_does_not_show_the_file_does_not_make_it_safe(later):
    messages = [*step(900, "read", {"path": "src/a.py"}, LARGE), *work(30), *later]
    assert await danger_after(messages, *WRITE) == AT_RISK


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write", {"path": "tests/a.py", "content": "x = 1\n"}),
        ("write", {"path": "src/a.py", "content": f"{TEXT}\nx = 1\n"}),
        ("edit", {"path": "src/a.py", "old": "a", "new": "b\nc"}),
        ("bash", {"command": "echo 'x = 1' >> src/a.py"}),
        ("bash", {"command": "python generate.py > src/a.py"}),
        ("write", {"path": "b.py", "content": "rows[...] = 0\n"}),
    ],
)
async def test_other_calls_are_safe(tool, arguments):
    assert not await danger_after([*READ, *work(60)], tool, arguments)


@pytest.mark.parametrize(
    "messages",
    [
        READ,
        [*work(60), *READ],
        [*READ, *work(60), *step(901, "read", {"path": "src/a.py"}, TEXT)],
        [*READ, *work(60), *step(901, "write", {"path": "src/a.py", "content": "y = 2\n"}, "Written.")],
        [*step(900, "read", {"path": "src/a.py"}, "Datei nicht gefunden."), *work(60)],
    ],
    ids=["never cut", "read last", "read again", "rewritten", "not there"],
)
async def test_a_file_that_is_seen_whole_may_be_replaced(messages):
    assert not await danger_after(messages, *WRITE)


async def test_parts_that_add_up_to_the_file_are_the_whole():
    proxy, messages = Offline(4096), [user("Go."), *READ, *work(60)]
    for first in (0, 40):
        prompt = await proxy.send(messages)
        assert danger(prompt.uncut, prompt.cut, WRITE[0], json.dumps(WRITE[1]))
        part = "\n".join(
            f"{n + 1}: {line}" for n, line in list(enumerate(TEXT.split("\n")))[first : first + 40]
        )
        messages += step(901 + first, "read", {"path": "src/a.py", "offset": first + 1, "limit": 40}, part)
    prompt = await proxy.send(messages)
    assert not danger(prompt.uncut, prompt.cut, WRITE[0], json.dumps(WRITE[1]))


@pytest.mark.parametrize("is_in_a_file", [False, True])
async def test_a_marker_is_written_only_if_the_client_has_shown_it(is_in_a_file):
    marker = "[elbowroom: lines 3-9 are left out here.]"
    messages = [*step(900, "bash", {"command": "grep -r left"}, marker * is_in_a_file), *work(60)]
    found = await danger_after(messages, "edit", {"path": "b.py", "old": "a", "new": f"a\n{marker}\nb"})
    assert found == Danger(has_marker=not is_in_a_file)
