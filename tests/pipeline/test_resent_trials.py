"""A trial that is sent again is a replay, and its second wait is time in the queue."""

import asyncio

from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import changes, eventually, soon
from tests.support.wires import CHAT_STREAM, TEXT, user


async def test_a_trial_that_is_sent_again_shows_in_the_header_and_the_log(wire, upstream, serve, log):
    upstream.as_llama(8192, slots=4)
    upstream.slot_states = [{"is_processing": True, "next_token": [{"n_decoded": 1000}]}]
    upstream.will(acts.after(gate := Gate()), acts.cut_off(8192))
    proxy = await serve()
    long = proxy.begin(CHAT_STREAM, [user("Write at length.")])
    await soon(gate.reached.wait())
    asking = proxy.begin(wire)
    await eventually(lambda: len(upstream.asked) == 2 and proxy.waiting)
    await asyncio.sleep(0.1)
    gate.open()
    answer, _ = await asyncio.gather(asking, long)
    assert (wire.text(answer), changes(answer)) == (TEXT, ["replay:1"])
    await eventually(lambda: len(log.requests) == 2)
    (line,) = [line for line in log.requests if line["replays"]]
    assert (line["replays"], line["after"]) == (1, ["Outgrown"])
    assert 0.1 <= line["queued"] <= line["seconds"] + 0.01
