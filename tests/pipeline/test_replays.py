"""Rejections that a changed request cures, and those that it doesn't, in every API."""

import pytest

from proxy.pipeline.decide.decision import MAX_ATTEMPTS
from tests.support import acts
from tests.support.proxy import changes, kinds
from tests.support.wires import CHAT, CHAT_STREAM, MESSAGES_STREAM, TEXT, Said, named, sse

NO_NUMBERS = acts.reject("Please reduce the length of the messages.", code="context_length_exceeded")
NO_SEED = {"message": "Unrecognized request argument supplied: seed"}
USE_THE_OTHER_CAP = acts.reject(
    "Unsupported parameter: 'max_tokens' is not supported with this model. "
    "Use 'max_completion_tokens' instead."
)


async def test_a_rejected_parameter_costs_one_replay_and_one_warning(wire, upstream, serve, log):
    upstream.will(acts.unknown_parameter("reasoning_effort"))
    proxy = await serve()

    first, second = [await proxy.ask(wire, reasoning_effort="high", seed=7) for _ in range(2)]

    assert wire.text(first) == wire.text(second) == TEXT
    assert ["reasoning_effort" in asked.json for asked in upstream.asked] == [True, False, False]
    assert all(asked.json["seed"] == 7 for asked in upstream.asked)
    assert changes(first) == [*changes(second), "replay:1"]
    (warning,) = log.warnings
    assert "reasoning_effort" in warning


async def test_nothing_is_learned_from_a_replay_that_fails(wire, upstream, serve, log):
    upstream.will(acts.unknown_parameter("seed"), acts.reject("You exceeded your quota", 402))
    proxy = await serve()

    failed, _ = [await proxy.ask(wire, seed=7) for _ in range(2)]

    assert failed.status_code == 402
    assert ["seed" in asked.json for asked in upstream.asked] == [True, False, True]
    assert log.warnings == []


async def test_an_essential_field_is_never_dropped(wire, upstream, serve):
    upstream.will(acts.unknown_parameter("tool_choice"))
    proxy = await serve()
    answer = await proxy.ask(wire, tool_choice="auto")
    assert (answer.status_code, len(upstream.asked)) == (400, 1)


@pytest.mark.parametrize(("cap", "settings"), [(500, {}), (None, {"max_output_tokens": 500})])
async def test_a_cap_is_renamed_whoever_set_it(cap, settings, upstream, serve):
    upstream.will(USE_THE_OTHER_CAP)
    proxy = await serve(**settings)

    for _ in range(2):
        assert CHAT.text(await proxy.ask(CHAT, cap=cap)) == TEXT

    caps = [(asked.cap, asked.json.get("max_completion_tokens")) for asked in upstream.asked]
    assert caps == [(500, None), (None, 500), (None, 500)]


async def test_an_upstream_that_refuses_to_report_usage_is_not_asked_again(upstream, serve):
    upstream.will(acts.unknown_parameter("stream_options"))
    proxy = await serve()
    for _ in range(2):
        assert CHAT_STREAM.text(await proxy.ask(CHAT_STREAM)) == TEXT
    assert ["stream_options" in asked.json for asked in upstream.asked] == [True, False, False]


async def test_an_overflow_with_numbers_teaches_the_window(wire, upstream, serve, log):
    upstream.window, upstream.shows_window = 4096, False
    proxy = await serve()

    for steps in (30, 31):
        assert wire.text(await proxy.ask(wire, wire.work(steps))) == TEXT

    assert [asked.tokens <= 3072 for asked in upstream.asked] == [False, True, True]
    assert [line["window"] for line in log.requests] == [4096, 4096]


async def test_an_overflow_without_numbers_is_replayed_at_three_quarters(wire, upstream, serve):
    upstream.will(NO_NUMBERS, acts.reply(), NO_NUMBERS)
    proxy = await serve()

    for steps in (40, 41, 42):
        assert wire.text(await proxy.ask(wire, wire.work(steps))) == TEXT

    most = 0.75 * upstream.asked[0].tokens
    assert [asked.tokens <= most for asked in upstream.asked] == [False, True, False, True, True]
    _, cut, _, cut_again, _ = upstream.asked
    assert cut_again.history[: len(cut.history)] == cut.history


async def test_a_guessed_window_that_did_not_help_is_forgotten(wire, upstream, serve):
    upstream.usually = NO_NUMBERS
    proxy = await serve()

    failed = await proxy.ask(wire, wire.work(12))
    upstream.usually = acts.reply()
    await proxy.ask(wire, wire.work(12))

    assert wire.error(failed)["message"] == "Please reduce the length of the messages."
    assert upstream.asked[-1].history == wire.work(12)


async def test_a_cap_above_the_models_limit_is_lowered_and_nothing_is_compacted(wire, upstream, serve):
    message = f"{wire.cap} is too large: 32000. This model supports at most 4096 completion tokens."
    upstream.will(acts.reject(message, param=wire.cap))
    proxy = await serve()

    for _ in range(2):
        assert wire.text(await proxy.ask(wire, wire.work(10), cap=32_000)) == TEXT

    assert [asked.cap for asked in upstream.asked] == [32_000, 4096, 4096]
    assert all(asked.history == wire.work(10) for asked in upstream.asked)


async def test_a_cut_off_reply_that_cannot_be_continued_doubles_the_reserve(wire, upstream, serve, log):
    upstream.window = 8192
    upstream.will(acts.cut_off(8192))
    proxy = await serve()

    answer = await proxy.ask(wire, wire.work(3))
    await proxy.ask(wire, wire.work(4))

    assert wire.text(answer) == "Half a rep"  # no compaction could have doubled its room
    assert len(upstream.asked) == 2
    assert log.requests[0]["cut_off"]
    assert log.requests[1]["reserve"] == pytest.approx(2 * 2048, abs=64)


@pytest.fixture
async def nearly_full(upstream, serve):
    """A proxy whose estimates are calibrated, and for which 26 steps only just fit."""

    async def prepare(wire, *script):
        upstream.as_llama(8192)
        proxy = await serve()
        await proxy.ask(wire, wire.work(20))
        upstream.received.clear()
        upstream.will(*script)
        return proxy

    return prepare


async def test_a_cut_off_reply_that_the_client_has_not_seen_is_replayed(whole, upstream, nearly_full):
    proxy = await nearly_full(whole, acts.cut_off(8192))

    answer = await proxy.ask(whole, whole.work(26))

    first, second = upstream.asked
    assert whole.text(answer) == TEXT
    assert 8192 - second.tokens >= 2 * (8192 - first.tokens)
    assert {"compact", "replay"} <= kinds(answer)


@pytest.mark.parametrize("second", [acts.cut_off(8192), acts.reject("No", 500)], ids=["cut off", "error"])
async def test_a_cut_off_reply_is_replayed_only_once_and_never_lost(whole, second, upstream, nearly_full):
    proxy = await nearly_full(whole, acts.cut_off(8192), second)
    assert whole.text(await proxy.ask(whole, whole.work(26))) == "Half a rep"
    assert len(upstream.asked) == 2


async def test_a_cut_off_stream_is_passed_on_as_it_is(streamed, upstream, nearly_full):
    proxy = await nearly_full(streamed, acts.cut_off(8192))
    assert streamed.text(await proxy.ask(streamed, streamed.work(26))) == "Half a rep"
    assert len(upstream.asked) == 1


async def test_a_reply_that_meets_the_clients_own_cap_is_not_cut_off(wire, upstream, serve, log):
    upstream.as_llama(8192)
    upstream.will(acts.cut_off(8192))
    proxy = await serve()
    await proxy.ask(wire, wire.work(26), cap=100)
    assert len(upstream.asked) == 1
    assert "cut_off" not in log.requests[0]


async def test_an_error_inside_a_200_is_cured(wire, upstream, serve):
    upstream.will(acts.stream(wire.error_event(NO_SEED)) if wire.streams else acts.answer({"error": NO_SEED}))
    proxy = await serve()
    answer = await proxy.ask(wire, seed=7)
    assert wire.text(answer) == TEXT
    assert "replay:1" in changes(answer)


@pytest.mark.parametrize("together", [False, True], ids=["apart", "in one chunk"])
async def test_a_stream_that_fails_after_its_opening_has_one_opening(streamed, together, upstream, serve):
    events = streamed.events(Said())
    failing = [events[0], streamed.error_event(NO_SEED)]
    upstream.will(acts.stream(*[b"".join(failing)] if together else failing), acts.stream(*events))
    proxy = await serve()
    assert (await proxy.ask(streamed, seed=7)).content == b"".join(events)


@pytest.mark.parametrize(
    ("wire", "preamble"),
    [(MESSAGES_STREAM, named("ping")), (CHAT_STREAM, sse({"choices": [], "prompt_filter_results": []}))],
    ids=["ping", "filter results"],
)
async def test_a_replay_keeps_an_opening_that_the_client_has_not_had(wire, preamble, upstream, serve):
    events, gate = wire.events(Said()), acts.Gate()
    upstream.will(acts.stream(preamble, gate, wire.error_event(NO_SEED)), acts.stream(*events))
    proxy = await serve()

    async with proxy.http.stream("POST", wire.path, json=wire.body(seed=7)) as answer:
        gate.open()
        assert await answer.aread() == preamble + b"".join(events)


async def test_an_error_after_content_is_passed_on_and_not_replayed(streamed, upstream, serve):
    events = [*streamed.events(Said())[:3], streamed.error_event(NO_SEED)]
    upstream.will(acts.stream(*events))
    proxy = await serve()
    assert (await proxy.ask(streamed, seed=7)).content == b"".join(events)
    assert len(upstream.asked) == 1


@pytest.mark.parametrize("status", [400, 429, 500])
async def test_an_unrelated_error_is_passed_on_unchanged(wire, status, upstream, serve):
    body = b'{ "error": {"message": "The moon is in the wrong phase"}, "extra": 1.50 }'
    upstream.will(acts.answer(body, status, headers={"retry-after": "7"}))
    proxy = await serve(context_window=8192)

    answer = await proxy.ask(wire, wire.work(5), seed=7)

    assert (answer.status_code, answer.content, answer.headers["retry-after"]) == (status, body, "7")
    assert len(upstream.asked) == 1


async def test_an_unrelated_error_event_is_passed_on_unchanged(streamed, upstream, serve):
    events = [b": thinking\n\n", streamed.error_event({"message": "The moon is in the wrong phase"})]
    upstream.will(acts.stream(*events))
    proxy = await serve()
    assert (await proxy.ask(streamed)).content == b"".join(events)
    assert len(upstream.asked) == 1


async def test_replays_are_bounded_and_the_last_error_is_passed_on(wire, upstream, serve, log):
    names = [f"extra_{letter}" for letter in "abcdefghijklmnop"]
    upstream.will(*map(acts.unknown_parameter, names))
    proxy = await serve()

    answer = await proxy.ask(wire, **dict.fromkeys(names, 1))

    assert len(upstream.asked) == MAX_ATTEMPTS
    assert wire.error(answer)["message"].endswith(names[MAX_ATTEMPTS - 1])
    assert log.requests[0]["replays"] == MAX_ATTEMPTS - 1
    assert log.warnings == []


@pytest.mark.parametrize("is_answered", [True, False])
async def test_a_replay_does_not_hide_the_compaction(wire, is_answered, upstream, serve, log):
    upstream.as_llama(4096)
    upstream.will(acts.unknown_parameter("seed"), acts.reply() if is_answered else acts.reject("No", 500))
    proxy = await serve()

    answer = await proxy.ask(wire, wire.work(30), seed=7)

    assert {"compact", "strip", "replay"} <= kinds(answer)
    assert log.requests[0]["changes"] == answer.headers["x-elbowroom-changes"].split(", ")[:-1]
    assert 'changes_total{kind="compact",route="default"} 1.0' in (await proxy.get("/metrics")).text
    (conversation,) = (await proxy.get("/elbowroom/status.json")).json()["conversations"]
    assert [turn["compacted"] for turn in conversation["turns"]] == [True] * is_answered


async def test_a_replay_neither_hides_the_summary_nor_asks_for_another(upstream, serve):
    def refusing_seed_after_a_summary(request):
        has_summarised = any("notes that you will need" in asked.prompt for asked in upstream.asked[:-1])
        return acts.unknown_parameter("seed") if has_summarised and "seed" in request.json else acts.reply()

    upstream.as_llama(4096)
    upstream.usually = refusing_seed_after_a_summary
    proxy = await serve(summarize=True)

    for steps in range(1, 30):
        if "replay" in kinds(answer := await proxy.ask(CHAT, CHAT.work(steps), seed=7)):
            break

    assert {"summary", "compact", "strip"} <= kinds(answer)
    assert len(upstream.asked) == steps + 2
