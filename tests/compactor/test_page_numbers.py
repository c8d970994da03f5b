"""A page's marker counts the file's lines, and not the agent's header."""

import re

import pytest

from tests.agents import Offline, step, text_of, user
from tests.compactor.outputs import CODEX, MINI


@pytest.mark.parametrize("wrapper", [CODEX, MINI], ids=["codex", "mini"])
async def test_the_numbers_are_the_files_own(wrapper):
    output = wrapper.format(0, "\n".join(f"v_{n} = compute({n})" for n in range(1, 901)))
    proxy, messages = Offline(4096), [user("Go.")]
    for number in range(2):
        messages += step(number, "bash", {"command": "cat a.py"}, output)
        text = text_of((await proxy.send(messages)).request)
        gaps = re.findall(r"(?:\((\d+)\)\n)?\[elbowroom: lines (\d+)-(\d+) of a.py.*\nv_(\d+)", text)
        assert gaps
        for before, first, last, after in gaps:
            assert (int(first), int(last)) == (int(before or 0) + 1, int(after) - 1)
