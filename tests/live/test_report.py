"""What the report says of replies that go wrong on a real llama-server."""

import pytest

from lab import faults
from lab.bench.replies.cases import TOOLS
from lab.markup import Turn
from lab.sdk import Call, Question, Step
from tests.live.qwen import saying
from tests.live.test_mending import FILLER, RATES, READ, ask, rewriting
from tests.support.proxy import eventually

LONG_WRITE = Call("write", {"path": "new.py", "content": faults.code(6500, 40_000)})
SHORT_WRITE = Call("write", {"path": "big.py", "content": "# Title"})
CASES = {
    "continued": (Turn("Hm.", calls=[LONG_WRITE]), FILLER[:6], "1 cut, 1 continued reply", []),
    "text back": (
        rewriting,
        [Step(Call("read", {"path": "rates.py"}), RATES), *FILLER],
        "1 stopped write, 1 cut",
        [],
    ),
    "damage": (
        Turn("Hm.", calls=[SHORT_WRITE]),
        [Step(Call("read", {"path": "big.py"}), faults.code(30_000))],
        "1 stopped write, 1 cut",
        ["Stopped after a write that would have damaged a file, and so was not run."],
    ),
    "loop": (
        Turn("Hm.", calls=[READ]),
        [Step(READ, "It is empty.")] * 4,
        "1 loop",
        ["The turn ended in a call that goes on with a loop, although the model was told of it."],
    ),
}


@pytest.mark.parametrize(("turn", "steps", "summary", "trouble"), CASES.values(), ids=CASES)
async def test_a_reply_that_goes_wrong_is_reported(turn, steps, summary, trouble, server, proxy):
    server.play(saying(turn))
    await ask(proxy, Question("Go.", steps, TOOLS))
    await eventually(lambda: proxy.is_at_rest)
    report = (await proxy.get("/elbowroom/report.json")).json()
    assert [day["summary"] for day in report["conversations"]] == [summary]
    assert [event["text"] for event in report["trouble"]] == trouble
