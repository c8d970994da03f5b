"""A request that needs little or no change, in every API."""

import asyncio
import json

import pytest

from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import changes, kinds, posting
from tests.support.wires import (
    CHAT,
    CHAT_STREAM,
    RESPONSES,
    RESPONSES_STREAM,
    TEXT,
    Said,
    events_in,
    user,
    words,
)

WITH_USAGE = {"stream_options": {"include_usage": True}}


async def test_a_request_that_fits_and_its_answer_pass_byte_for_byte(wire, upstream, serve):
    upstream.as_llama(8192)
    body = wire.body(wire.work(2), cap=100, unknown={"kept": [1.50, "é"]}, **WITH_USAGE)
    sent = json.dumps(body, indent=3, ensure_ascii=False).encode()
    said = Said(prompt=450)
    whole = json.dumps(wire.reply(said) | {"unknown": 1}, indent=1).encode()
    events, headers = wire.events(said, body), {"x-request-id": "r1"}
    upstream.will(
        acts.stream(*events, headers=headers) if wire.streams else acts.answer(whole, headers=headers)
    )
    proxy = await serve()

    answer = await proxy.post(f"{wire.path}?beta=true", sent, {"x-session": "s1"})

    (asked,) = upstream.asked
    assert (asked.target, asked.body, asked.headers["x-session"]) == (f"{wire.path}?beta=true", sent, "s1")
    assert answer.content == (b"".join(events) if wire.streams else whole)
    assert answer.headers["x-request-id"] == "r1"
    assert changes(answer) == []


async def test_the_path_without_v1_is_guarded_too(wire, upstream, serve):
    proxy = await serve(context_window=4096)
    answer = await proxy.post(wire.path.removeprefix("/v1"), wire.body(cap=50_000))
    assert wire.text(answer) == TEXT
    assert upstream.asked[0].cap < 4096


async def test_each_event_goes_out_before_the_next_has_come(streamed, upstream, serve):
    events = streamed.events(Said())
    if streamed is RESPONSES_STREAM:  # its opening gives an id, and so waits for the first content
        events[:2] = [events[0] + events[1]]
    gates = [Gate() for _ in events]
    upstream.will(acts.stream(*(step for pair in zip(events, gates, strict=True) for step in pair)))
    proxy = await serve()

    line = await proxy.dial(posting(streamed.path, streamed.body()))

    for event, gate in zip(events, gates, strict=True):
        assert (await line.until(event)).endswith(event)
        gate.open()


async def test_a_cap_is_lowered_to_what_the_window_leaves(wire, upstream, serve):
    upstream.as_llama(4096)
    proxy = await serve(context_window=4096)

    answer = await proxy.ask(wire, wire.work(5), cap=32_000)

    (asked,) = upstream.asked
    assert 1024 <= asked.cap <= 4096 - asked.tokens
    assert asked.history == wire.work(5)
    assert f"cap:32000>{asked.cap}" in changes(answer)


async def test_every_cap_field_is_lowered_and_none_is_raised(upstream, serve):
    proxy = await serve(context_window=4096)
    await proxy.ask(CHAT, n_predict=9000, max_completion_tokens=8000, max_tokens=50)
    sent = upstream.asked[0].json
    assert sent["n_predict"] == sent["max_completion_tokens"] < 4096
    assert sent["max_tokens"] == 50


async def test_the_configured_cap_is_for_requests_that_have_none(wire, upstream, serve):
    proxy = await serve(max_output_tokens=500)
    await proxy.ask(wire)
    await proxy.ask(wire, cap=900)
    assert [asked.cap for asked in upstream.asked] == [500, 900]


async def test_usage_is_asked_for_and_hidden_from_a_client_that_did_not_ask(upstream, serve, log):
    proxy = await serve()

    answer = await proxy.ask(CHAT_STREAM)

    (asked,) = upstream.asked
    assert asked.json == CHAT_STREAM.body(**WITH_USAGE)
    assert answer.content == b"".join(CHAT_STREAM.events(Said()))
    assert changes(answer) == ["ask:usage"]
    assert log.requests[0]["actual"] == asked.tokens


async def test_llama_servers_timings_arrive_and_give_the_counts(upstream, serve, log):
    upstream.as_llama(8192)
    proxy = await serve()

    answer = await proxy.ask(CHAT_STREAM)

    (asked,) = upstream.asked
    assert asked.json == CHAT_STREAM.body()
    assert answer.content == b"".join(CHAT_STREAM.events(Said(prompt=asked.tokens, has_timings=True)))
    assert log.requests[0]["actual"] == asked.tokens


async def test_usage_reaches_a_client_that_asked(upstream, serve):
    proxy = await serve()
    answer = await proxy.ask(CHAT_STREAM, **WITH_USAGE)
    assert events_in(answer.content)[-1]["usage"]["prompt_tokens"] == upstream.asked[0].tokens


async def test_usage_calibrates_the_next_estimates(wire, upstream, serve, log):
    upstream.usually = lambda request: acts.reply(prompt=300 + request.tokens * 3 // 2)
    proxy = await serve(context_window=32_768)

    for steps in range(4, 10):
        await proxy.ask(wire, wire.work(steps))

    first, *_, last = [abs(line["estimate"] / line["actual"] - 1) for line in log.requests]
    assert first > 0.2
    assert last < 0.02


@pytest.mark.parametrize("reported", [None, 0, -5, 10**7, 10**30, "many", 1.5, True, [1]], ids=repr)
async def test_missing_or_absurd_usage_teaches_nothing(whole, reported, upstream, serve, log):
    upstream.usually = acts.reply(prompt=reported)
    proxy = await serve(context_window=8192)

    for wire in (whole, type(whole)(streams=True), whole):
        assert wire.text(await proxy.ask(wire, wire.work(3))) == TEXT

    assert len({line["estimate"] for line in log.requests}) == 1
    assert not any("actual" in line for line in log.requests)


async def test_a_server_that_truncates_in_silence_is_named_once(wire, upstream, serve, log):
    upstream.usually = acts.reply(prompt=512)
    proxy = await serve()

    for _ in range(2):
        assert wire.text(await proxy.ask(wire, wire.work(20))) == TEXT

    (warning,) = log.warnings
    assert "context_window" in warning
    assert log.requests[0]["estimate"] == log.requests[1]["estimate"]


async def test_the_log_has_one_line_a_request_and_no_prompt_text(wire, upstream, serve, log):
    upstream.as_llama(8192)
    upstream.will(acts.reply(), acts.reject("cannot make sense of: my private words"))
    proxy = await serve()

    for _ in range(2):
        await proxy.ask(wire, [user("my private words")])

    good, bad = log.requests
    assert (good["status"], good["window"], good["reserve"], good["replays"]) == (200, 8192, 2048, 0)
    assert (bad["status"], bad["error"]) == (400, "upstream_error")
    assert "private" not in log.text + (await proxy.get("/metrics")).text


@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
@pytest.mark.parametrize("streams", [False, True])
async def test_a_history_that_the_provider_keeps_is_not_compacted(field, streams, upstream, serve):
    wire = type(RESPONSES)(streams)
    body = wire.body([wire.result("elsewhere", words(6000))], **{field: "id_1"})
    proxy = await serve(context_window=4096)

    answer = await proxy.post(wire.path, body)

    assert wire.text(answer) == TEXT
    assert [asked.json for asked in upstream.asked] == [body]


async def test_the_overflow_of_a_hosted_history_is_passed_on(upstream, serve):
    upstream.will(acts.overflow(4096))
    proxy = await serve()
    answer = await proxy.ask(RESPONSES, RESPONSES.work(30), previous_response_id="resp_0")
    assert (answer.status_code, len(upstream.asked)) == (400, 1)


async def test_a_dry_run_logs_the_changes_and_sends_the_original(wire, upstream, serve, log):
    sent = json.dumps(wire.body(wire.work(30), cap=32_000, seed=1)).encode()
    proxy = await serve(context_window=4096, strip_params=["seed"], dry_run=True)

    answer = await proxy.post(wire.path, sent)

    assert wire.text(answer) == TEXT
    assert [asked.body for asked in upstream.asked] == [sent]
    assert kinds(answer) == set()
    assert {"compact", "cap"} <= {change.partition(":")[0] for change in log.requests[0]["would_change"]}


async def test_a_dry_run_neither_refuses_nor_replays(wire, upstream, serve, log):
    upstream.as_llama(4096)
    proxy = await serve(dry_run=True)

    answer = await proxy.ask(wire, [user(words(9000))])

    assert wire.error(answer)["type"] == "exceed_context_size_error"
    assert len(upstream.asked) == 1
    is_counted = wire.name != "responses"
    assert ("refuse:context_length_exceeded" in log.requests[0]["would_change"]) == is_counted


async def test_many_streams_all_make_progress(upstream, serve):
    gate = Gate()
    upstream.usually = acts.interrupted(gate)
    proxy = await serve()

    lines = [await proxy.dial(posting(CHAT.path, CHAT_STREAM.body())) for _ in range(256)]
    await asyncio.gather(*(line.until(b"Hello") for line in lines))
    assert upstream.busy == 256
    gate.open()
    await asyncio.gather(*(line.until(b"[DONE]") for line in lines))
