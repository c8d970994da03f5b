"""How the log and the status page say that a turn ended."""

from tests.status.seeing import the_row
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import eventually, posting
from tests.support.wires import CHAT, CHAT_STREAM, Said


async def test_a_client_that_hangs_up_after_the_ending_has_had_a_good_turn(streamed, serve, upstream, log):
    proxy, gate = await serve(mend_replies=False), Gate()
    upstream.will(lambda request: acts.stream(*streamed.events(Said(prompt=40), request.json), gate))
    line = await proxy.dial(posting(streamed.path, streamed.body()))
    await line.until(streamed.ending)
    line.leave()
    await eventually(lambda: not proxy.connections)
    gate.open()
    await eventually(lambda: log.requests)
    assert (log.requests[0].get("error"), log.requests[0]["actual"]) == (None, 40)
    assert (await the_row(proxy))["turn_count"] == 1


async def test_the_counts_that_follow_the_finish_reason_are_still_read(serve, upstream, log):
    proxy, gate = await serve(mend_replies=False), Gate()

    def act(request):
        *reply, usage, done = CHAT_STREAM.events(Said(prompt=40), request.json)
        return acts.stream(*reply, gate, usage, done)

    upstream.will(act)
    line = await proxy.dial(posting(CHAT_STREAM.path, CHAT_STREAM.body()))
    await line.until(b'"finish_reason": "stop"')
    line.leave()
    await eventually(lambda: not proxy.connections)
    gate.open()
    await eventually(lambda: log.requests)
    assert (log.requests[0].get("error"), log.requests[0]["actual"]) == (None, 40)


async def test_a_reply_that_is_whole_in_the_end_was_not_cut_off(serve, upstream, log):
    upstream.as_llama(4096)
    proxy = await serve()
    upstream.will(acts.cut_off(4096))
    await proxy.ask(CHAT, CHAT.work(12))
    assert "mend:window" in log.requests[0]["changes"] and "cut_off" not in log.requests[0]
