"""Several agents on one KV cache, in every API."""

import asyncio
import json

import pytest

from proxy.pipeline.admit import queueing
from proxy.pipeline.decide import rejections
from proxy.pipeline.decide.decision import MAX_ATTEMPTS
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import changes, eventually, kinds, posting, soon
from tests.support.wires import CHAT, CHAT_STREAM, TEXT, user, words

EXHAUSTED = {"code": 500, "message": "Context size has been exceeded.", "type": "server_error"}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(rejections, "_FIRST_DELAY", 0.0001)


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
    """A proxy whose server has begun an uncapped reply, and the gate that ends it."""
    upstream.as_llama(8192, slots=4)
    upstream.continues = True
    upstream.will(acts.interrupted(gate := Gate()))
    proxy = await serve(kv_cache="shared")
    long = proxy.begin(CHAT_STREAM, prompt("long", 1000))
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


async def test_a_second_uncapped_reply_starts_at_once_and_unchanged(wire, beside_a_long_reply, upstream):
    proxy, _ = beside_a_long_reply
    answer = await proxy.ask(wire)
    assert (wire.text(answer), changes(answer), upstream.asked[1].cap) == (TEXT, [], None)


async def test_replies_that_the_server_cannot_continue_run_together_only_if_they_must_fit(upstream, serve):
    upstream.as_llama(8192, slots=4)
    upstream.will(acts.interrupted(gate := Gate()))
    proxy = await serve()
    first = proxy.begin(CHAT_STREAM, prompt("one", 10))
    await soon(gate.reached.wait())
    second = proxy.begin(CHAT_STREAM, prompt("two", 10))
    await eventually(lambda: proxy.waiting)
    gate.open()
    assert CHAT_STREAM.text(await first) == CHAT_STREAM.text(await second) == TEXT


@pytest.mark.parametrize("mends", [True, False])
async def test_a_reply_is_paused_before_the_cache_fills_and_goes_on_afterwards(
    mends, wire, upstream, serve, log
):
    upstream.as_llama(2048, slots=4)
    upstream.continues = True
    upstream.will(
        acts.interrupted(older := Gate()), acts.begun("abcde " * 1000, Gate()), acts.reply("the end")
    )
    proxy = await serve(kv_cache="shared", mend_replies=mends)
    first = proxy.begin(CHAT_STREAM, prompt("one", 1000))
    await soon(older.reached.wait())
    second = proxy.begin(wire, prompt("two", 100), cap=1000)
    await eventually(lambda: proxy.waiting)
    assert len(upstream.at("/completion")) == 1  # which has the server save the paused reply
    older.open()

    assert CHAT_STREAM.text(await first) == TEXT
    begun = wire.text(answer := await second).removesuffix("the end")
    assert begun == "abcde " * (written := begun.count(" "))
    assert 400 < written < 700
    assert begun in json.dumps(upstream.asked[2].history[-1])
    assert 1000 - upstream.asked[2].cap == pytest.approx(written, abs=3)
    assert "mend" not in kinds(answer)
    await eventually(lambda: len(log.requests) == 2)
    assert log.requests[1]["after"] == ["Paused"]


async def test_an_answer_with_a_schema_that_nobody_has_seen_is_begun_again_after_a_pause(upstream, serve):
    upstream.as_llama(2048, slots=4)
    upstream.continues = True
    upstream.will(acts.interrupted(older := Gate()), acts.begun("abcde " * 700, Gate()), acts.reply("{}"))
    proxy = await serve(kv_cache="shared")
    first = proxy.begin(CHAT_STREAM, prompt("one", 700))
    await soon(older.reached.wait())
    second = proxy.begin(CHAT, prompt("two", 700), response_format={"type": "json_object"})
    await eventually(lambda: len(upstream.asked) == 3)
    older.open()
    assert (CHAT_STREAM.text(await first), CHAT.text(await second)) == (TEXT, "{}")
    assert upstream.asked[2].json == upstream.asked[1].json


async def test_a_client_that_left_during_its_prefill_keeps_its_room_until_the_server_stops(
    upstream, serve, monkeypatch
):
    monkeypatch.setattr(queueing, "_QUIET_SECONDS", 0.001)
    upstream.as_llama(8192, slots=4)
    upstream.slot_states = [{"is_processing": True}]
    upstream.will(acts.after(gate := Gate()))
    proxy = await serve()
    line = await proxy.dial(posting(CHAT_STREAM.path, CHAT_STREAM.body(prompt("one", 5000))))
    await soon(gate.reached.wait())
    line.leave()
    await soon(gate.abandoned.wait())

    asking = proxy.begin(CHAT_STREAM, prompt("two", 5000))
    await eventually(lambda: len(upstream.at("/slots")) > 2)
    assert len(upstream.asked) == 1
    upstream.slot_states = [{"is_processing": False}]
    assert CHAT_STREAM.text(await asking) == TEXT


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


async def test_a_stream_that_a_full_cache_aborts_goes_on_and_the_cache_counts_as_shared(
    streamed, upstream, serve
):
    upstream.as_llama(8192, slots=2)
    upstream.continues = True
    upstream.will(acts.begun("Begun ", streamed.error_event(EXHAUSTED)), acts.reply("and ended"))
    upstream.usually = acts.after(gate := Gate())
    proxy = await serve()
    assert streamed.text(await proxy.ask(streamed)) == "Begun and ended"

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


async def test_a_retry_keeps_its_place_in_line(upstream, serve):
    upstream.as_llama(8192)
    upstream.will(acts.after(gate := Gate(), acts.reply("")), acts.after(second := Gate()))
    proxy, asking = await serve(), []
    for waiting, name in enumerate("abc"):
        asking.append(proxy.begin(CHAT_STREAM, prompt(name, 10)))
        await eventually(lambda waiting=waiting: upstream.asked and proxy.waiting == waiting)
    gate.open()
    await eventually(lambda: second.reached.is_set() and proxy.waiting == 2)
    second.open()

    assert [CHAT_STREAM.text(await answer) for answer in asking] == [TEXT] * 3
    assert [asked.history[0]["content"][0] for asked in upstream.asked] == list("abac")


async def test_a_hang_up_during_a_retry_leaves_no_unmended_reply_in_the_log(upstream, serve, log):
    upstream.as_llama(8192)
    upstream.will(acts.reply(""), acts.after(gate := Gate()))
    asking = (await serve()).begin(CHAT_STREAM)
    await soon(gate.reached.wait())
    asking.cancel()
    await eventually(lambda: log.requests)
    assert (log.requests[0]["error"], log.requests[0].get("unmended")) == ("client_left", None)
