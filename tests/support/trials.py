"""A request that starts as a trial beside a long reply, and outgrows it."""

from tests.support import acts
from tests.support.proxy import eventually, soon
from tests.support.wires import CHAT_STREAM, user


async def outgrown_trial(upstream, serve, wire):
    """Gives the proxy, the gate that ends the long reply, that request, and the trial, which now waits."""
    upstream.as_llama(8192, slots=4)
    upstream.slot_states = [{"is_processing": True, "next_token": [{"n_decoded": 1000}]}]
    upstream.will(acts.after(gate := acts.Gate()), acts.cut_off(8192))
    proxy = await serve()
    long = proxy.begin(CHAT_STREAM, [user("Write at length.")])
    await soon(gate.reached.wait())
    trial = proxy.begin(wire)
    await eventually(lambda: len(upstream.asked) == 2 and proxy.waiting)
    return proxy, gate, long, trial
