"""A record tells a failed read from a good one."""

import random

import pytest

from tests.agents import code
from tests.compactor.outputs import CODEX, MINI, record_of


@pytest.mark.parametrize("wrapper", [CODEX, MINI], ids=["codex", "mini"])
async def test_a_missing_file_was_not_read(wrapper):
    output = wrapper.format(1, "cat: a.py: No such file or directory")
    assert "tried to read a.py" in await record_of("bash", {"command": "cat a.py"}, output)


@pytest.mark.parametrize("first", ['"""Error types."""', "// Error handling", "//! Error types"])
async def test_a_file_about_errors_was_read(first):
    assert "You read a.py" in await record_of(
        "read", {"path": "a.py"}, f"{first}\n{code(random.Random(1), 80)}"
    )
