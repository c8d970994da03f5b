"""Several agents on one KV cache, in every API."""

import pytest

from proxy.pipeline import decision
from proxy.pipeline.decision import MAX_ATTEMPTS
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import eventually, soon
from tests.support.wires import CHAT, TEXT, Said, user, words

EXHAUSTED = {"code": 500, "message": "Context size has been exceeded.", "type": "server_error"}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(decision, "_FIRST_PAUSE", 0.0001)


def prompt(name, tokens):
    return [user(f"{name} {words(tokens)}")]


async def test_a_request_waits_until_it_fits_beside_those_running(wire, upstream, serve, log):
    upstream.as_llama(8192, slots=4)
    upstream.will(acts.after(gate := Gate()))
    proxy = await serve()

    first = proxy.begin(wire, prompt("one", 3500), cap=1000)
    await soon(gate.reached.wait())
    second = proxy.begin(wire, prompt("two", 3500), cap=1000)
    await eventually(lambda: proxy.waiting)
    assert len(upstream.asked) == 1
    gate.open()

    assert wire.text(await first) == wire.text(await second) == TEXT


@pytest.mark.parametrize(("slots", "tokens"), [(4, 500), (2, 5000)], ids=["small", "split cache"])
async def test_requests_that_cannot_hurt_each_other_run_at_once(slots, tokens, upstream, serve):
    upstream.as_llama(8192, slots)
    upstream.usually = acts.after(gate := Gate())
    proxy = await serve()

    asking = [proxy.begin(CHAT, prompt(name, tokens), cap=200) for name in "abcd"]
    await eventually(lambda: len(upstream.asked) == 4)
    gate.open()

    assert [CHAT.text(await answer) for answer in asking] == [TEXT] * 4


async def test_beside_another_agent_a_reply_gets_a_fair_share(wire, upstream, serve):
    upstream.as_llama(8192, slots=4)
    proxy = await serve()

    await proxy.ask(wire, prompt("one", 100))
    await proxy.ask(wire, prompt("two", 100))

    alone, beside = upstream.asked
    assert alone.cap is None
    assert 2048 <= beside.cap <= 4096 - beside.tokens


async def test_a_full_queue_answers_429(wire, upstream, serve):
    upstream.as_llama(8192, slots=4)
    upstream.will(acts.after(gate := Gate()))
    proxy = await serve(max_queue=1)
    admitted = [proxy.begin(wire, prompt(name, 5000)) for name in "ab"]
    await eventually(lambda: proxy.waiting)

    refused = await proxy.ask(wire, prompt("c", 5000))
    gate.open()

    assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
    assert "waiting for room" in wire.error(refused)["message"]
    assert [wire.text(await answer) for answer in admitted] == [TEXT] * 2


async def test_an_exhausted_cache_means_wait_and_replay_and_teaches_no_window(wire, upstream, serve, log):
    upstream.as_llama(8192, slots=2)
    upstream.will(acts.answer({"error": EXHAUSTED}, 500))
    proxy = await serve()

    answer = await proxy.ask(wire, wire.work(20))

    assert wire.text(answer) == TEXT
    assert [asked.history for asked in upstream.asked] == [wire.work(20)] * 2
    assert (log.requests[0]["window"], log.requests[0]["after"]) == (8192, ["PoolExhausted"])


async def test_a_cache_that_stays_exhausted_ends_in_the_upstreams_error(upstream, serve):
    upstream.as_llama(8192, slots=2)
    upstream.usually = acts.answer({"error": EXHAUSTED}, 500)
    proxy = await serve()
    assert (await proxy.ask(CHAT)).json() == {"error": EXHAUSTED}
    assert len(upstream.asked) == MAX_ATTEMPTS


async def test_a_cache_that_ran_out_in_mid_stream_counts_as_shared(streamed, upstream, serve):
    upstream.as_llama(8192, slots=2)
    upstream.will(acts.stream(*streamed.events(Said())[:3], streamed.error_event(EXHAUSTED)))
    upstream.usually = acts.after(gate := Gate())
    proxy = await serve()
    assert streamed.error(await proxy.ask(streamed)) == EXHAUSTED

    asking = [proxy.begin(streamed, prompt(name, 5000)) for name in "ab"]
    await eventually(lambda: proxy.waiting)
    gate.open()

    assert [streamed.text(await answer) for answer in asking] == [TEXT] * 2


@pytest.mark.parametrize("cap", [None, 7000])
async def test_choices_that_share_a_cache_each_get_room(cap, upstream, serve):
    upstream.as_llama(8192, slots=4)
    proxy = await serve()
    await proxy.ask(CHAT, prompt("one", 1000), n=2, cap=cap)
    (asked,) = upstream.asked
    assert 8000 < asked.tokens + 2 * asked.cap <= 8192


async def test_choices_that_fill_a_cache_taken_for_split_are_replayed_once_with_room(upstream, serve):
    def fills(request):
        fits = request.cap and request.tokens + 2 * request.cap <= 8192
        return acts.reply() if fits else acts.answer({"error": EXHAUSTED}, 500)

    upstream.as_llama(8192, slots=2)
    upstream.usually = fills
    proxy = await serve()
    assert CHAT.text(await proxy.ask(CHAT, n=2)) == TEXT
    assert len(upstream.asked) == 2


async def test_choices_that_fill_the_cache_are_not_replayed_as_they_were(upstream, serve):
    upstream.as_llama(8192, slots=2)
    upstream.usually = acts.answer({"error": EXHAUSTED}, 500)
    proxy = await serve(kv_cache="split")
    assert (await proxy.ask(CHAT, n=2)).json() == {"error": EXHAUSTED}
    assert len(upstream.asked) == 1


async def test_a_cache_that_ran_out_is_as_large_as_the_configured_window(upstream, serve):
    upstream.will(acts.answer({"error": EXHAUSTED}, 500), acts.reply(), acts.after(gate := Gate()))
    proxy = await serve(context_window=8192)
    await proxy.ask(CHAT)

    asking = [proxy.begin(CHAT, prompt(name, 5000)) for name in "ab"]
    await eventually(lambda: proxy.waiting)
    gate.open()

    assert [CHAT.text(await answer) for answer in asking] == [TEXT] * 2
