"""Several agents on one KV cache, in every API."""

import asyncio

import pytest

from proxy.pipeline import rejections
from proxy.pipeline.decision import MAX_ATTEMPTS
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import changes, eventually, soon
from tests.support.wires import CHAT, CHAT_STREAM, TEXT, Said, user, words

EXHAUSTED = {"code": 500, "message": "Context size has been exceeded.", "type": "server_error"}
WRITING = {"is_processing": True, "speculative": False, "next_token": [{"n_decoded": 1000}]}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(rejections, "_FIRST_PAUSE", 0.0001)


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


@pytest.mark.parametrize(("slots", "tokens"), [(4, 500), (5, 5000)], ids=["small", "split cache"])
async def test_requests_that_cannot_hurt_each_other_run_at_once(slots, tokens, upstream, serve):
    upstream.as_llama(8192, slots)
    upstream.usually = acts.after(gate := Gate())
    proxy = await serve()

    asking = [proxy.begin(CHAT, prompt(name, tokens), cap=200) for name in "abcd"]
    await eventually(lambda: len(upstream.asked) == 4)
    gate.open()

    assert [CHAT.text(await answer) for answer in asking] == [TEXT] * 4


@pytest.fixture
async def beside_a_long_reply(upstream, serve):
    """A proxy whose server has written 1,000 tokens of an uncapped reply, and the gate that ends it."""
    upstream.as_llama(8192, slots=4)
    upstream.slot_states = [WRITING, {"is_processing": False}]
    upstream.will(acts.after(gate := Gate()))
    proxy = await serve()
    long = proxy.begin(CHAT_STREAM, prompt("long", 100))
    await soon(gate.reached.wait())
    yield proxy, gate
    gate.open()
    assert CHAT_STREAM.text(await long) == TEXT


async def test_other_agents_do_not_lower_a_cap(wire, upstream, serve):
    upstream.as_llama(8192, slots=4)
    proxy = await serve()
    for name, cap in zip("abc", (None, None, 7000), strict=True):
        await proxy.ask(wire, prompt(name, 100), cap=cap)
    assert [asked.cap for asked in upstream.asked] == [None, None, 7000]
    assert not upstream.at("/slots")


async def test_a_short_request_runs_beside_a_long_one(beside_a_long_reply, upstream):
    proxy, _ = beside_a_long_reply
    assert CHAT.text(await proxy.ask(CHAT, cap=4)) == TEXT
    assert upstream.asked[1].cap == 4


async def test_a_reply_that_ends_within_the_spare_room_is_passed_on(wire, beside_a_long_reply, upstream):
    proxy, _ = beside_a_long_reply
    answer = await proxy.ask(wire)
    assert (wire.text(answer), changes(answer)) == (TEXT, [])
    assert 2000 < upstream.asked[1].cap < 3500


async def test_a_reply_that_outgrows_the_spare_room_is_never_seen(wire, beside_a_long_reply, upstream):
    proxy, gate = beside_a_long_reply
    upstream.will(acts.cut_off(8192))
    asking = proxy.begin(wire)
    await eventually(lambda: len(upstream.asked) == 2 and proxy.waiting)
    gate.open()
    assert wire.text(await asking) == TEXT
    assert upstream.asked[2].json == wire.body(stream=True)


async def test_a_trial_that_breaks_off_is_replayed(beside_a_long_reply, upstream):
    proxy, _ = beside_a_long_reply
    upstream.will(acts.stream(*CHAT_STREAM.events(Said())[:4]))
    assert CHAT_STREAM.text(await proxy.ask(CHAT_STREAM)) == TEXT


@pytest.mark.parametrize(
    "states", [None, [WRITING | {"speculative": True}], [{"is_processing": True}], [WRITING, WRITING]]
)
async def test_no_room_is_spare_unless_the_slots_show_it(states, beside_a_long_reply, upstream, log):
    proxy, gate = beside_a_long_reply
    upstream.slot_states = states
    asking = proxy.begin(CHAT, cap=4)
    await eventually(lambda: upstream.at("/slots"))
    await proxy.get("/v1/models")  # a round trip, in which the answer from /slots is acted on
    assert (proxy.waiting, len(upstream.asked)) == (1, 1)
    gate.open()
    assert CHAT.text(await asking) == TEXT


@pytest.mark.parametrize(
    ("path", "body", "waits"),
    [
        ("/v1/completions", {"prompt": words(7500), "max_tokens": 4}, True),
        ("/completion", {"prompt": [7] * 7500, "n_predict": 4}, True),
        ("/completion", {"prompt": "a", "n_predict": -1}, True),
        ("/completions", {"prompt": ["a"] * 4, "n_predict": 4}, True),
        ("/infill", {"input_prefix": "a", "input_extra": [{"text": words(7500)}], "n_predict": 4}, True),
        ("/infill", {"input_prefix": words(3000), "input_suffix": "a", "n_predict": 4}, False),
    ],
)
async def test_completions_and_infills_are_admitted(path, body, waits, beside_a_long_reply, upstream):
    proxy, gate = beside_a_long_reply
    upstream.will(acts.answer({"content": "done"}), at=path)
    asking = asyncio.create_task(proxy.post(path, body))
    if waits:
        await eventually(lambda: proxy.waiting)
        await proxy.get("/v1/models")
        assert not upstream.at(path)
        gate.open()
    assert (await asking).json() == {"content": "done"}
    assert upstream.at(path)[0].json == body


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
    upstream.will(acts.stream(*streamed.events(Said())[:4], streamed.error_event(EXHAUSTED)))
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
