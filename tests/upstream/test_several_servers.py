"""A route with two servers: where each conversation goes, and what happens when one of them fails."""

import asyncio

import pytest

from proxy.upstream import checks
from tests.support import acts
from tests.support.acts import End, Gate
from tests.support.proxy import changes, eventually, soon
from tests.support.wires import CHAT, STREAMED, TEXT, Said, assistant, user, words

TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
LOADING = acts.reject("Loading model", 503, type="unavailable_error")


@pytest.fixture
async def proxy(upstream, second, serve, eager_checks):
    upstream.as_llama(4096)
    return await serve(upstream=f"{upstream.url},{second.url}")


def turn(agent, number=0):
    later = [message for step in range(number) for message in (assistant(f"{agent} {step}"), user("Go on."))]
    return [{"role": "system", "content": "You are an agent."}, user(f"Task {agent}"), *later]


def agents_on(server):
    return "".join(asked.history[1]["content"][-1] for asked in server.asked if len(asked.history) > 1)


def health_of(proxy):
    return proxy.server.router.routes["default"].servers[0].health


async def test_agents_are_spread_and_then_stay(proxy, upstream, second, log):
    for number, order in enumerate(["abcd", "dacb", "bbca"]):
        for agent in order:
            await proxy.ask(CHAT, turn(agent, number))

    assert (agents_on(upstream), agents_on(second)) == ("acacca", "bddbbb")
    assert [facts["server"] for facts in log.requests[:2]] == [upstream.url, second.url]


async def test_a_request_for_a_title_does_not_decide_an_agents_place(proxy, upstream, second):
    for agent in "abcd":
        await proxy.ask(CHAT, [user(f"A title for {agent}")])
        await proxy.ask(CHAT, turn(agent), tools=TOOLS)
    assert len(agents_on(upstream)) == len(agents_on(second)) == 2


async def test_agents_that_open_with_the_same_words_are_spread(proxy, upstream, second):
    gate = Gate()
    upstream.will(acts.after(gate))
    waiting = proxy.begin(CHAT, turn("a"))
    await soon(gate.reached.wait())
    await proxy.ask(CHAT, turn("a"))
    gate.open()
    await waiting
    assert (agents_on(upstream), agents_on(second)) == ("a", "a")


async def test_a_branch_stays_with_the_cache_that_it_shares(proxy, upstream):
    for number in range(3):
        await proxy.ask(CHAT, turn("a", number))
    await proxy.ask(CHAT, [*turn("a", 1), assistant("Another way."), user("Go on.")])
    assert agents_on(upstream) == "aaaa"


async def test_a_server_that_is_named_twice_counts_once(upstream, serve):
    proxy = await serve(upstream=[upstream.url, f"{upstream.url}/v1/"])
    assert len(proxy.server.router.routes["default"].servers) == 1


async def test_each_server_gets_prompts_that_fit_its_own_window(proxy, upstream, second):
    second.window = 16384
    for agent in "ab":
        await proxy.ask(CHAT, turn(agent))
    for agent in "ab":
        assert CHAT.text(await proxy.ask(CHAT, turn(agent) + CHAT.work(30)[1:])) == TEXT
    assert upstream.asked[-1].tokens < 4096 < second.asked[-1].tokens


async def test_a_prompt_that_is_too_long_for_one_server_goes_to_a_larger(proxy, upstream, second):
    second.window = 16384

    def crowded(agent, size):
        return [{"role": "system", "content": words(size)}, user(f"Task {agent}")]

    refused_first, placed_at_once = [await proxy.ask(CHAT, crowded(agent, 6000)) for agent in "ab"]
    too_long_for_both = await proxy.ask(CHAT, crowded("c", 20000))

    assert (changes(refused_first), changes(placed_at_once)) == (["replay:1"], [])
    assert (agents_on(upstream), agents_on(second), too_long_for_both.status_code) == ("", "ab", 400)


async def test_a_request_moves_when_its_server_dies_before_any_content(wire, proxy, upstream, second):
    gate = Gate()
    upstream.will(acts.after(gate))
    answer = proxy.begin(wire)
    await soon(gate.reached.wait())
    await upstream.stop()
    assert wire.text(await answer) == TEXT
    assert len(second.asked) == 1


async def test_a_hung_server_loses_the_requests_that_it_holds(streamed, proxy, upstream, second, monkeypatch):
    gate = Gate()
    upstream.will(lambda request: acts.stream(streamed.events(Said(), request.json)[0], gate))
    answer = proxy.begin(streamed)
    await soon(gate.reached.wait())
    monkeypatch.setattr(checks, "HUNG_AFTER_SECONDS", 0.01)
    upstream.unscripted = [Gate()]

    assert streamed.text(await answer) == TEXT
    await soon(gate.abandoned.wait())
    assert len(second.asked) == 1


async def test_a_server_that_passes_its_checks_and_never_answers_is_left_at_the_timeout(
    upstream, second, serve
):
    upstream.will(acts.after(Gate()))
    proxy = await serve(upstream=[upstream.url, second.url], answer_timeout=0.5)
    await proxy.ask(CHAT)
    assert len(upstream.asked) == len(second.asked) == 1


async def test_a_slow_server_keeps_its_request(proxy, upstream, second):
    gate = Gate()
    upstream.will(acts.after(gate))
    answer = proxy.begin(CHAT)
    await eventually(lambda: len(upstream.at("/health")) >= 3)
    gate.open()
    assert (CHAT.text(await answer), second.asked) == (TEXT, [])


async def test_a_reply_that_has_begun_is_not_sent_twice(proxy, upstream, second):
    wire = STREAMED[0]
    upstream.will(acts.interrupted(End.CLOSE))
    assert wire.error(await proxy.ask(wire))
    assert second.asked == []


async def test_one_lost_connection_does_not_cost_a_conversation_its_cache(proxy, upstream, second):
    upstream.will([End.RESET])
    assert CHAT.text(await proxy.ask(CHAT)) == TEXT
    assert (len(upstream.asked), second.asked) == (2, [])


@pytest.mark.parametrize(
    "refusal", [LOADING, acts.answer(b"<html>", 502, "text/html")], ids=["loading", "502"]
)
async def test_a_server_that_is_not_ready_is_passed_over(refusal, proxy, upstream, second):
    upstream.unscripted = refusal
    assert [CHAT.text(await proxy.ask(CHAT, turn(agent))) for agent in "abc"] == [TEXT] * 3
    assert (agents_on(upstream), agents_on(second)) == ("a", "abc")


async def test_a_server_that_is_back_gets_its_share_again(proxy, upstream, second, log):
    async def everyone(number):
        for agent in "abcd":
            assert CHAT.text(await proxy.ask(CHAT, turn(agent, number))) == TEXT

    await everyone(0)
    await upstream.stop()
    await everyone(1)
    await upstream.start()
    await eventually(lambda: health_of(proxy).is_up)
    await everyone(2)

    assert (agents_on(upstream), agents_on(second)) == ("acac", "bdabcdbd")
    assert log.warnings == [f"{upstream.url} is not answering"]


async def test_when_all_are_down_the_first_that_is_back_is_used_at_once(upstream, second, serve):
    proxy = await serve(upstream=[upstream.url, second.url])
    await asyncio.gather(upstream.stop(), second.stop())
    assert (await proxy.ask(CHAT)).status_code == 503
    await second.start()
    assert CHAT.text(await proxy.ask(CHAT)) == TEXT


async def test_other_paths_go_to_a_server_that_is_up(proxy, upstream):
    await upstream.stop()
    await proxy.ask(CHAT)
    assert [(await proxy.get(path)).status_code for path in ("/v1/models", "/props")] == [200, 200]


async def test_a_dry_run_moves_on_too(upstream, second, serve):
    proxy = await serve(upstream=[upstream.url, second.url], dry_run=True)
    await upstream.stop()
    assert CHAT.text(await proxy.ask(CHAT)) == TEXT
