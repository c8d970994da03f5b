"""Cuts that are made and prefilled between two turns."""

import asyncio

import pytest

from proxy.budget.reserve import Budget, Policy
from proxy.pipeline import early_cuts
from proxy.pipeline.conversations import Turn
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import eventually, kinds, soon
from tests.support.wires import CHAT, TEXT, words

STEP = 500
LAST_WHOLE = 11  # steps that fit a window of 8192


@pytest.fixture(autouse=True)
def short_pause(monkeypatch):
    monkeypatch.setattr(early_cuts, "_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(early_cuts, "_LOOK_AGAIN_SECONDS", 0.001)


async def work_until_a_cut_is_due(proxy, wire, upstream, *then):
    """Only the last two turns stay in the upstream's record. Those before them calibrate the estimate."""
    for steps in (LAST_WHOLE - 3, LAST_WHOLE - 2):
        await proxy.ask(wire, wire.work(steps, STEP))
    upstream.received.clear()
    upstream.will(acts.reply(), acts.reply(), *then)
    for steps in (LAST_WHOLE - 1, LAST_WHOLE):
        assert "cut" not in kinds(await proxy.ask(wire, wire.work(steps, STEP)))


@pytest.mark.parametrize(
    ("sizes", "growth"),
    [([900], 0), ([900, 1200, 1300], 300), ([6000, 2000, 2100], 100), ([6000, 2000], 0), ([10, 5000], 1536)],
)
def test_the_next_turn_is_expected_to_add_as_much_as_a_recent_one(sizes, growth):
    budget = Budget.of(Policy(2048, 1), 8192, fixed=0, cap=None)
    assert early_cuts.expected_growth([Turn(size, None, False) for size in sizes], budget) == growth


async def test_the_next_turn_extends_the_prefilled_prompt_and_names_the_cut(wire, upstream, serve):
    upstream.as_llama(8192)
    proxy = await serve()
    await work_until_a_cut_is_due(proxy, wire, upstream)
    await eventually(lambda: len(upstream.asked) == 3)

    answer = await proxy.ask(wire, wire.work(LAST_WHOLE + 1, STEP))

    _, whole, prefill, turn = upstream.asked
    assert (prefill.cap, prefill.wire.streams) == (1, True)
    assert prefill.tokens < whole.tokens
    assert turn.history[:-2] == prefill.history
    assert "compact" in kinds(answer)
    assert "compact" not in kinds(await proxy.ask(wire, wire.work(LAST_WHOLE + 1, STEP)))


async def test_a_cut_that_can_save_little_is_made_early_too(upstream, serve):
    upstream.as_llama(8192)
    proxy = await serve()
    for steps in range(1, 6):
        history = [{"role": "system", "content": words(6800)}, *CHAT.work(steps, 250)]
        assert "compact" not in kinds(await proxy.ask(CHAT, history, cap=16))
    await eventually(lambda: upstream.asked[-1].cap == 1)


async def test_the_summary_is_written_in_the_same_pause(whole, upstream, serve):
    upstream.as_llama(8192)
    proxy = await serve(summarize=True)
    await work_until_a_cut_is_due(proxy, whole, upstream, acts.reply("The bug is in the lexer."))
    await eventually(lambda: len(upstream.asked) == 4)

    answer = await proxy.ask(whole, whole.work(LAST_WHOLE + 1, STEP))

    assert len(upstream.asked) == 5
    assert "The bug is in the lexer." in upstream.asked[-1].prompt
    assert "summary" in kinds(answer)


@pytest.mark.parametrize("summarize", [False, True], ids=["prefill", "summary"])
async def test_it_gives_way_to_another_request(summarize, upstream, serve):
    upstream.as_llama(8192)
    proxy = await serve(summarize=summarize)
    await work_until_a_cut_is_due(proxy, CHAT, upstream, [gate := Gate()])
    await soon(gate.reached.wait())

    assert CHAT.text(await proxy.ask(CHAT, [{"role": "user", "content": "Another agent."}])) == TEXT
    await soon(gate.abandoned.wait())


async def test_an_agent_that_is_back_early_lets_its_own_prefill_end(upstream, serve):
    upstream.as_llama(8192, slots=4)
    proxy = await serve()
    await work_until_a_cut_is_due(proxy, CHAT, upstream, acts.after(gate := Gate()))
    await soon(gate.reached.wait())

    asking = proxy.begin(CHAT, CHAT.work(LAST_WHOLE + 1, STEP))
    await eventually(lambda: proxy.serving)
    await proxy.get("/v1/models")  # a round trip, in which the turn would have been sent
    assert len(upstream.asked) == 3
    gate.open()

    assert CHAT.text(await asking) == TEXT
    assert not gate.abandoned.is_set()


async def test_it_waits_until_the_server_is_idle(upstream, serve):
    upstream.as_llama(8192, slots=2)
    upstream.will(acts.after(gate := Gate()))
    proxy = await serve()
    other = proxy.begin(CHAT, [{"role": "user", "content": "Another agent."}])
    await soon(gate.reached.wait())
    await work_until_a_cut_is_due(proxy, CHAT, upstream)
    await asyncio.sleep(0.1)
    assert len(upstream.asked) == 2

    gate.open()
    await other
    await eventually(lambda: len(upstream.asked) == 3)


@pytest.mark.parametrize("is_dry_run", [False, True], ids=["a provider", "a dry run"])
async def test_nothing_is_sent_unasked_to(is_dry_run, upstream, serve):
    upstream.as_llama(8192, slots=1 if is_dry_run else None)
    proxy = await serve(dry_run=is_dry_run)
    await work_until_a_cut_is_due(proxy, CHAT, upstream)
    await asyncio.sleep(0.1)
    assert len(upstream.asked) == 2
