"""Whom each lesson holds for: everyone, one key with its feature headers, or one conversation."""

import pytest

from tests.support import acts
from tests.support.provider import BETA, NO_NUMBER, Key, Provider, chat, showing, written
from tests.support.proxy import changes, kinds
from tests.support.wires import (
    CHAT,
    CHAT_STREAM,
    RESPONSES,
    TEXT,
    Messages,
    Responses,
    Said,
    assistant,
    named,
    user,
    words,
)

SMALL, OTHER = {"x-api-key": "small"}, {"x-api-key": "other"}


@pytest.fixture
async def before(upstream, serve):
    """Starts a proxy in front of a provider, which lists its window unless told otherwise."""

    async def start(provider, *, is_listed=True, **settings):
        upstream.usually, upstream.listed_window = provider, provider.window if is_listed else None
        return await serve(**settings)

    return start


@pytest.mark.parametrize("cost", ["a file", "dense text"])
async def test_what_one_clients_prompt_costs_does_not_inflate_anothers(wire, cost, upstream, before):
    proxy = await before(Provider(131_072))
    costly = showing(wire, "Read this", [30_000]) if cost == "a file" else user(f"{words(900)} COSTS-30000-")
    await proxy.ask(wire, [costly])

    answer = await proxy.ask(wire, history := chat("another", 32, 2000))

    assert written(wire, answer) == 4
    assert upstream.asked[-1].history == history


@pytest.mark.parametrize("is_listed", [True, False])
async def test_an_overflow_with_no_number_affects_only_its_conversation(wire, is_listed, upstream, before):
    upstream.will(acts.reject(NO_NUMBER), acts.reply(), acts.reject(NO_NUMBER))
    proxy = await before(Provider(131_072), is_listed=is_listed)

    first, _, later = [await proxy.ask(wire, chat("one", turns, 300)) for turns in (11, 12, 13)]
    await proxy.ask(wire, history := chat("another", 40, 300))

    assert {"compact", "replay"} <= kinds(first)
    assert kinds(later) & {"cut", "shorten"} and "replay" not in kinds(later)
    assert upstream.asked[-1].history == history


@pytest.mark.parametrize("is_listed", [True, False])
async def test_costly_images_affect_only_their_conversation(wire, is_listed, upstream, before):
    proxy = await before(Provider(32_768, overflow="no number"), is_listed=is_listed)
    looking = [user("Look at these")]
    for number in range(9):
        looking += [assistant("Next, please."), showing(wire, f"Picture {number}", [4000], number)]

    assert written(wire, await proxy.ask(wire, looking)) == 4
    await proxy.ask(wire, history := chat("another", 21, 1000))

    assert upstream.asked[-1].history == history


async def test_a_cut_that_was_made_on_a_guess_and_did_not_help_is_not_kept(upstream, before):
    proxy = await before(provider := Provider(131_072))
    upstream.usually = acts.reject(NO_NUMBER)
    history = chat("one", 11, 300)
    assert CHAT.error(await proxy.ask(CHAT, history))["message"] == NO_NUMBER

    upstream.usually = provider
    await proxy.ask(CHAT, history)

    assert upstream.asked[-1].history == history


async def test_one_keys_size_limit_leaves_other_keys_alone(wire, upstream, before):
    proxy = await before(Provider(131_072, keys={"small": Key(window=8000)}))
    history = chat("both", 21, 1000)

    first, again = [await proxy.ask(wire, history, headers=SMALL) for _ in range(2)]
    await proxy.ask(wire, history, headers=OTHER)

    assert written(wire, first) == written(wire, again) == 4
    assert "replay" not in kinds(again)
    assert upstream.asked[-1].history == history


async def test_one_keys_reply_limit_leaves_other_keys_alone(wire, upstream, before):
    proxy = await before(Provider(131_072, keys={"small": Key(reply_limit=1000)}))
    for headers in (SMALL, SMALL, OTHER):
        await proxy.ask(wire, cap=9000, headers=headers)
    assert [asked.cap for asked in upstream.asked] == [9000, 1000, 1000, 9000]


@pytest.mark.parametrize(
    "pin",
    [
        {"provider": {"only": ["small"]}},
        {"extra_body": {"provider": {"only": ["small"]}}},
        {"service_tier": "small"},
        {"headers": {"x-portkey-provider": "small"}},
    ],
    ids=str,
)
@pytest.mark.parametrize("is_listed", [True, False])
async def test_a_limit_of_a_pinned_endpoint_holds_only_for_requests_that_pin_it(
    pin, is_listed, upstream, before
):
    proxy = await before(Provider(131_072), is_listed=is_listed)
    upstream.usually = lambda request: Provider(
        8000 if "small" in f"{request.json}{request.headers}" else 131_072
    )

    await proxy.ask(CHAT, chat("one", 21, 1000), **pin)
    again = await proxy.ask(CHAT, chat("two", 21, 1000), **pin)
    for other in ({}, {"provider": {"only": ["large"]}}):
        await proxy.ask(CHAT, history := chat("three", 40, 1000), **other)
        assert upstream.asked[-1].history == history

    assert kinds(again) & {"cut", "shorten"} and "replay" not in kinds(again)
    if "headers" not in pin:
        assert "8000" not in (await proxy.get("/v1/models")).text


async def test_a_cap_that_is_refused_only_without_streaming_does_not_bind_streams(upstream, serve):
    refusal = acts.reject("Requests with max_tokens > 4096 must have stream=true")
    upstream.usually = lambda asked: refusal if asked.cap > 4096 and not asked.wire.streams else acts.reply()
    proxy = await serve()
    for wire in (CHAT, CHAT_STREAM, CHAT):
        assert wire.text(await proxy.ask(wire, cap=9000)) == TEXT
    assert [asked.cap for asked in upstream.asked] == [9000, 4096, 9000, 4096]


async def test_what_one_api_refuses_still_goes_to_another(upstream, serve):
    upstream.will(acts.unknown_parameter("seed"))
    proxy = await serve()
    for wire in (CHAT, RESPONSES, CHAT):
        await proxy.ask(wire, seed=7)
    assert ["seed" in asked.json for asked in upstream.asked] == [True, False, True, False]


@pytest.mark.parametrize("value", ["hunter", "42x", 8675309])
async def test_a_rejected_value_is_in_neither_the_log_nor_the_status(value, upstream, serve, log):
    message = f"Unsupported value: 'flavour' does not support '{value}' with this model."
    upstream.will(acts.reject(message, param="flavour", code="unsupported_value"))
    proxy = await serve()

    first, other = [await proxy.ask(CHAT, flavour=each) for each in (value, "plain")]

    shown = (await proxy.get("/elbowroom/status.json")).text
    assert (changes(first), changes(other)) == (["strip:flavour", "replay:1"], [])
    assert "strip flavour" in shown and "strip flavour" in log.warnings[0]
    assert str(value) not in f"{shown}{log.warnings}{log.requests}"


async def test_a_reply_limit_with_no_number_lowers_only_caps_that_are_known_to_fail(upstream, before):
    proxy = await before(Provider(131_072, names_reply_limit=False, keys={"small": Key(reply_limit=6000)}))
    for cap in (16_000, 16_000, 5000):
        await proxy.ask(CHAT, cap=cap, headers=SMALL)
    assert [asked.cap for asked in upstream.asked] == [16_000, 8000, 4000, 4000, 5000]


async def test_a_parameter_is_stripped_only_without_the_header_that_allows_it(wire, upstream, before):
    proxy = await before(Provider(131_072))
    for headers in (SMALL, SMALL | {"idempotency-key": "1"}, SMALL | BETA):
        await proxy.ask(wire, effort="high", headers=headers)
    assert ["effort" in asked.json for asked in upstream.asked] == [True, False, False, True]


async def test_a_listed_window_gives_way_to_a_reply_to_a_longer_prompt(wire, upstream, before):
    proxy = await before(Provider(65_536))
    upstream.listed_window = 8192
    history = [user(words(20_000))]

    first = await proxy.ask(wire, history, cap=5000)
    history += [assistant(words(9000)), user("Go on"), assistant("Done."), user("Thanks")]
    await proxy.ask(wire, history, cap=5000)

    assert written(wire, first) == 4
    assert [asked.cap for asked in upstream.asked] == [5000, 5000]
    assert upstream.asked[-1].history == history


async def test_a_prompt_that_only_seems_too_long_is_left_to_the_upstream(wire, upstream, before):
    proxy = await before(Provider(4096))
    answer = await proxy.ask(wire, history := [user("aB1-" * 4000)], cap=2000)
    assert written(wire, answer) == 4
    assert [(asked.history, asked.cap) for asked in upstream.asked] == [(history, 2000)]


async def test_a_prompt_that_is_too_long_ends_in_the_error_that_agents_know(wire, upstream, before):
    proxy = await before(Provider(4096))
    answer = await proxy.ask(wire, [user(words(9000))])
    assert (answer.status_code, len(upstream.asked)) == (400, 1)
    assert "maximum context length is 4096 tokens. However, your messages" in wire.error(answer)["message"]


async def test_many_cheap_images_are_answered_and_their_cost_is_learned(wire, upstream, before, log):
    proxy = await before(Provider(16_384))
    history = [showing(wire, "Compare these", [88] * 30)]

    for turn in range(3):
        assert written(wire, await proxy.ask(wire, history)) == 4
        assert upstream.asked[-1].history == history
        history = [*history, assistant("I see."), showing(wire, "And these", [88] * 30, 100 * (turn + 1))]

    assert log.requests[-1]["estimate"] == pytest.approx(log.requests[-1]["actual"], rel=0.05)


async def test_costly_images_are_cut_in_time_once_their_cost_is_learned(wire, upstream, before, log):
    proxy = await before(Provider(16_384))
    history = [user("Watch the screen")]
    for number in range(20):
        history += [assistant("Next, please."), showing(wire, "Now this", [1500], number)]
        assert written(wire, await proxy.ask(wire, history)) == 4
    assert len(upstream.asked) == 20
    assert 10_000 < max(line["actual"] for line in log.requests) <= 16_384 - 4096


@pytest.mark.parametrize("counts_images", [True, False])
async def test_an_images_cost_is_added_only_to_a_count_that_lacks_it(counts_images, upstream, before):
    provider = Provider(16_384)
    upstream.as_llama(16_384)
    proxy = await before(provider)
    upstream.will(
        *[lambda asked: acts.answer({"input_tokens": provider.tokens(asked)})] * 9 * counts_images,
        at="/apply-template",
    )
    history = [showing(CHAT, words(500), [1500] * 6)]

    await proxy.ask(CHAT, history)
    history += [assistant(words(1500)), user("Go on")]
    await proxy.ask(CHAT, history, cap=16_000)

    asked = upstream.asked[-1]
    assert upstream.at("/apply-template")[-1].json["messages"] == asked.history == history
    assert 4000 < asked.cap < 12_000


@pytest.mark.parametrize("size", [250, 1000, 3000])
async def test_a_count_that_stops_growing_is_taken_for_the_window(wire, size, upstream, before, log):
    proxy = await before(provider := Provider(4096, overflow="truncates"), is_listed=False)

    for turns in range(2, 6000 // size + 8):
        await proxy.ask(wire, chat("one", turns, size))

    (warning,) = log.warnings
    assert "truncate" in warning
    assert log.requests[-1]["window"] == 4096
    assert all(provider.tokens(asked) < 4096 for asked in upstream.asked[-4:])
    assert sum(provider.tokens(asked) > 4096 for asked in upstream.asked) <= 6


async def test_an_input_limit_takes_nothing_from_the_prompt_or_the_reply(wire, upstream, before):
    provider = Provider(16_000, overflow="input limit", longest_reply=12_000)
    proxy = await before(provider, is_listed=False)

    over = await proxy.ask(wire, chat("one", 31, 1000), cap=12_000)
    under = await proxy.ask(wire, history := chat("another", 14, 1000), cap=12_000)

    assert written(wire, over) == written(wire, under) == 12_000
    assert upstream.asked[-1].history == history


@pytest.mark.parametrize("counts_cap", [True, False])
async def test_a_cap_that_may_fit_is_not_lowered_on_a_guess(wire, counts_cap, before):
    proxy = await before(Provider(16_384, counts_cap=counts_cap, longest_reply=9000))
    assert written(wire, await proxy.ask(wire, [user(words(7000))], cap=9000)) == 9000


async def test_an_upstream_that_counts_the_cap_costs_one_replay_in_all(wire, upstream, before):
    proxy = await before(Provider(16_384, counts_cap=True))
    for name in "abc":
        assert written(wire, await proxy.ask(wire, chat(name, 3, 1000), cap=32_000)) == 4
    assert len(upstream.asked) == 4


async def test_a_cap_that_is_refused_in_unknown_words_is_tried_once_more_with_caution(upstream, before):
    def refuses(request):
        return acts.reject("E-1042") if request.tokens + request.cap > 16_384 else acts.reply()

    proxy = await before(Provider(16_384))
    upstream.usually = refuses
    assert CHAT.text(await proxy.ask(CHAT, chat("one", 3, 1000), cap=32_000)) == TEXT


@pytest.mark.parametrize("settings", [{}, {"max_output_tokens": 500}], ids=str)
async def test_a_cap_of_zero_is_left_as_it_is(wire, settings, upstream, serve, log):
    upstream.as_llama(4096, slots=4)
    proxy = await serve(**settings)
    await proxy.ask(wire, chat("another", 1, 0))
    upstream.will(acts.reply("", written=1, cut_off=True))

    answer = await proxy.ask(wire, **{wire.cap: 0})

    assert (upstream.asked[-1].cap, changes(answer)) == (0, [])
    assert "cut_off" not in log.requests[-1]


@pytest.mark.parametrize("in_a_namespace", [False, True])
async def test_deferred_tools_take_no_room(wire, in_a_namespace, upstream, before, log):
    deferred = [{"name": f"t{n}", "description": "text," * 500, "defer_loading": True} for n in range(40)]
    tools = [
        {"name": "search"},
        *([{"type": "namespace", "tools": deferred}] if in_a_namespace else deferred),
    ]
    proxy = await before(Provider(16_384))

    await proxy.ask(wire, history := chat("one", 9, 1000), tools=tools, cap=2000)

    assert [(asked.history, asked.cap, asked.json["tools"]) for asked in upstream.asked] == [
        (history, 2000, tools)
    ]
    assert log.warnings == []


def with_server_tools(evidence):
    """A reply whose usage is the sum of three prompts, each of which held more of what the tools found."""

    def act(request):
        wire, sizes = request.wire, [request.tokens + found for found in (0, 1500, 3000)]
        iterations = [{"type": "message", "input_tokens": size} for size in sizes]
        usage = {"input_tokens": sum(sizes), "output_tokens": 4} | {
            "iterations": {"iterations": iterations},
            "a counter": {"server_tool_use": {"web_search_requests": 2}},
        }.get(evidence, {})
        whole, block = wire.reply(Said()) | {"usage": usage}, {"type": "server_tool_use"}
        events = wire.events(Said(prompt=request.tokens))
        if isinstance(wire, Responses):
            whole["output"].append({"type": "web_search_call"})
            events[-1] = named("response.completed", response=whole)
        else:
            events[-2] = named("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
            if evidence == "a block":
                whole["content"].append(block)
                events.insert(-2, named("content_block_start", index=1, content_block=block))
        return acts.stream(*events) if wire.streams else acts.answer(whole)

    return act


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("api", "evidence"),
    [(Messages, "iterations"), (Messages, "a counter"), (Messages, "a block"), (Responses, "an item")],
)
async def test_usage_summed_over_server_tools_is_not_the_prompts_size(
    api, evidence, streams, upstream, before, log
):
    wire, proxy = api(streams), await before(Provider(16_384))
    upstream.will(with_server_tools(evidence))

    for turns in (10, 11):
        await proxy.ask(wire, history := chat("one", turns, 1000))

    first, second = log.requests
    assert upstream.asked[-1].history == history
    assert second["estimate"] == pytest.approx(second["actual"], rel=0.1)
    assert second["window"] == 16_384
    if evidence == "iterations":
        assert first["actual"] == upstream.asked[0].tokens + 3000
