"""A record gives a command's own outcome."""

import pytest

from tests.agents import Offline, step, text_of, user, work
from tests.compactor.outputs import CODEX, MINI, record_of


@pytest.mark.parametrize("wrapper", [CODEX, MINI, "Exit code {}\n{}"], ids=["codex", "mini", "claude"])
async def test_an_exit_code_in_the_output_is_not_the_commands(wrapper):
    output = wrapper.format(2, "worker exited with code 0\nsetup is broken")
    later = step(901, "bash", {"command": "./run.sh"}, output)
    again = step(902, "bash", {"command": "./run.sh"}, "fine")
    prompt = await Offline(4096).send([user("Go."), *later, *work(14), *again])
    assert "`./run.sh` (exit code 2)" in text_of(prompt.request)


async def test_empty_doc_tests_are_not_the_tally():
    output = "test result: ok. 42 passed; 0 failed\n\nDoc-tests app\n\ntest result: ok. 0 passed; 0 failed\n"
    assert "(42 passed, 0 failed)" in await record_of("bash", {"command": "cargo test"}, output)
