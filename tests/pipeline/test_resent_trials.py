"""A trial that is sent again is a replay, and its second wait is time in the queue."""

import asyncio

from tests.support.proxy import changes, eventually
from tests.support.trials import outgrown_trial
from tests.support.wires import TEXT


async def test_a_trial_that_is_sent_again_shows_in_the_header_and_the_log(wire, upstream, serve, log):
    _, gate, long, asking = await outgrown_trial(upstream, serve, wire)
    await asyncio.sleep(0.1)
    gate.open()
    answer, _ = await asyncio.gather(asking, long)
    assert (wire.text(answer), changes(answer)) == (TEXT, ["replay:1"])
    await eventually(lambda: len(log.requests) == 2)
    (line,) = [line for line in log.requests if line["replays"]]
    assert (line["replays"], line["after"]) == (1, ["Outgrown"])
    assert 0.1 <= line["queued"] <= line["seconds"] + 0.01
