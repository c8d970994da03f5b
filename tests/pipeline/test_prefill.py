"""A prefill's progress. The slots are as a llama-server of October 2026 gives them."""

import asyncio

import pytest

from proxy.pipeline.send import progress as prefill
from proxy.pipeline.send import sending
from proxy.pipeline.send.progress import Prefill, own_slot, prefill_in
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import changes, eventually, soon
from tests.support.wires import CHAT, TEXT, user, words

READING = {
    "is_processing": True,
    "id_task": 5,
    "n_prompt_tokens": 3606,  # with the batch that is under way
    "n_prompt_tokens_processed": 2560,
    "n_prompt_tokens_cache": 534,
    "next_token": [{"has_next_token": False, "n_decoded": 0}],
}
WRITING = READING | {"next_token": [{"has_next_token": True, "n_decoded": 17}]}


@pytest.fixture
async def reading(upstream, serve, monkeypatch):
    """Starts a request that the server holds. Gives its watch, and a function that ends it."""
    watches = []

    def watch(*args):
        watches.append(prefill.PrefillWatch(*args))
        return watches[-1]

    async def start(wire, slots):
        upstream.slot_states = slots
        upstream.will(acts.after(gate := Gate()))
        asking = (await serve()).begin(wire, [user(words(5000))], cap=10)
        await soon(gate.reached.wait())
        return watches[0], lambda: gate.open() or asking

    upstream.as_llama(16384)
    monkeypatch.setattr(sending, "PrefillWatch", watch)
    monkeypatch.setattr(prefill, "_EVERY_SECONDS", 0)
    return start


async def test_the_server_is_asked_only_while_someone_looks_at_a_running_request(wire, reading, upstream):
    watch, end = await reading(wire, [READING, {"is_processing": False}])
    assert not upstream.at("/slots")
    await eventually(watch.look)
    assert watch.look() == Prefill(total=pytest.approx(5000, rel=0.1), read=3094, cached=534)
    answer = await end()
    assert (wire.text(answer), changes(answer)) == (TEXT, [])
    assert upstream.asked[0].json == wire.body([user(words(5000))], cap=10)
    await eventually(lambda: not upstream.busy)
    asked = len(upstream.at("/slots"))
    assert watch.look() is None
    await asyncio.sleep(0.02)
    assert len(upstream.at("/slots")) == asked


@pytest.mark.parametrize(
    "slots", [None, [{"is_processing": True, "id_task": 9}]], ids=["no slots", "build 9222"]
)
async def test_a_server_that_does_not_say_is_asked_once(slots, reading, upstream):
    watch, end = await reading(CHAT, slots)
    await eventually(lambda: watch.look() is None and upstream.at("/slots"))
    for _ in range(10):
        await asyncio.sleep(0.005)
        assert watch.look() is None
    await end()
    assert len(upstream.at("/slots")) == 1


def test_a_prefill_is_over_when_the_reply_begins_and_never_passes_its_total():
    assert prefill_in(WRITING, 5000) is None
    assert prefill_in(READING, 3000) == Prefill(3094, 3094, 534)


def test_a_request_gets_no_other_s_progress():
    later = READING | {"id_task": 40}
    assert own_slot([later, WRITING], 20, [10, 20]) is later
    assert own_slot([later, WRITING], 10, [10, 20]) is WRITING
    assert own_slot([later, WRITING], 10, [10, 10.1]) is None
    assert own_slot([later, WRITING], 10, [10]) is None


async def test_a_request_is_sent_as_it_came_while_the_page_is_watched(wire, upstream, serve):
    upstream.as_llama(16384, slots=2)
    proxy = await serve()
    await proxy.get("/elbowroom/status.json")
    answer = await proxy.ask(wire, [user(words(5000))], cap=10)
    assert (changes(answer), upstream.asked[0].json) == ([], wire.body([user(words(5000))], cap=10))


async def test_one_question_at_a_time_serves_every_request_and_every_watcher(upstream, serve):
    upstream.as_llama(16384, slots=3)
    upstream.usually = acts.after(gate := Gate())
    upstream.will([Gate()], at="/slots")
    proxy = await serve()
    answers = [proxy.begin(CHAT, [user(name)], cap=10) for name in "abc"]
    await eventually(lambda: len(upstream.asked) == 3)
    for _ in range(3):
        await proxy.get("/elbowroom/status.json")
    await eventually(lambda: upstream.at("/slots"))
    assert len(upstream.at("/slots")) == 1
    gate.open()
    await asyncio.gather(*answers)
