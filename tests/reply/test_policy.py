"""What is asked again on a server that can't continue a reply, and on a provider."""

import asyncio
import json

import pytest

from lab import sdk
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import changes, eventually, soon
from tests.support.wires import CHAT, CHAT_STREAM, MESSAGES, MESSAGES_STREAM, TEXT, Said, named, words

READ = ("read", {"path": "a.py"})
EMPTY = acts.reply("", thinking="I should read it.")
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
QUESTION = sdk.Question("Fix it.", tools=[sdk.tool("read", "path")])


async def through_sdk(proxy, wire):
    return await asyncio.to_thread(sdk.ask, proxy.url, wire.name, QUESTION, stream=wire.streams)


async def test_a_provider_is_not_asked_again_for_its_models_faults(wire, upstream, serve):
    upstream.will(EMPTY)
    answer = await (await serve()).ask(wire)
    assert (wire.text(answer), len(upstream.asked)) == ("", 1)


async def test_one_setting_has_a_provider_asked_again(wire, upstream, serve, log):
    upstream.will(EMPTY, acts.reply("Reading.", thinking="About the note.", calls=[READ]))
    proxy = await serve(mend_replies=True)

    answer = await through_sdk(proxy, wire)

    assert (answer.thinking, answer.text, answer.calls) == (
        "I should read it.",
        "Reading.",
        [sdk.Call(*READ)],
    )
    assert (answer.ending, answer.usage.written) == ("calls", 8)
    assert "Your reply was empty" in upstream.asked[1].prompt
    await eventually(lambda: log.requests)
    assert (log.requests[0]["changes"][-1], log.requests[0]["reply"]) == ("mend:empty", 8)


async def test_one_setting_leaves_a_local_servers_replies_alone(wire, upstream, serve):
    upstream.as_llama(4096)
    upstream.will(EMPTY)
    answer = await (await serve(mend_replies=False)).ask(wire)
    assert (wire.text(answer), [asked.json for asked in upstream.asked]) == ("", [wire.body()])


@pytest.mark.parametrize("fields", [{"n": 2}, {"store": True}, {"logprobs": True}], ids=str)
async def test_with_several_choices_or_a_stored_response_the_reply_passes(fields, upstream, serve):
    upstream.will(EMPTY)
    await (await serve(mend_replies=True)).ask(CHAT, **fields)
    assert len(upstream.asked) == 1


async def test_the_client_keeps_the_text_that_it_has_seen_and_gets_only_the_corrected_call(
    wire, upstream, serve
):
    upstream.will(acts.reply("Reading.", calls=[("read", {})]), acts.reply("Reading.", calls=[READ]))
    answer = await through_sdk(await serve(mend_replies=True), wire)
    assert (answer.text, answer.calls) == ("Reading.", [sdk.Call(*READ)])
    assert "'path' is a required property" in upstream.asked[1].prompt


async def test_a_model_that_insists_on_its_call_is_believed(wire, upstream, serve, log):
    upstream.usually = acts.reply("", calls=[("read", {})])
    answer = await through_sdk(await serve(mend_replies=True), wire)
    assert (answer.calls, len(upstream.asked)) == ([sdk.Call("read", {})], 2)
    await eventually(lambda: log.requests)
    assert log.requests[0]["unmended"] == "arguments"


@pytest.mark.parametrize(
    "second", [acts.reject("Out of credit", 402), acts.reply("Done.")], ids=["error", "no call"]
)
@pytest.mark.parametrize("text", ["Now let me read it:", json.dumps({"name": "read", "arguments": {}})])
async def test_a_wrong_guess_at_a_meant_call_changes_nothing(wire, text, second, upstream, serve):
    upstream.will(acts.reply(text), second)
    answer = await through_sdk(await serve(mend_replies=True), wire)
    assert (answer.text, answer.calls, answer.ending, len(upstream.asked)) == (text, [], "done", 2)


async def test_a_call_that_our_cap_cut_off_is_asked_for_again_and_never_seen_in_half(wire, upstream, serve):
    def half(request):
        calls = [("read", '{"path": "a')]
        return acts.reply("Reading.", calls=calls, written=request.cap, cut_off=True, is_incomplete=True)

    upstream.window = 8192
    upstream.will(acts.reply(), half, acts.reply("Reading.", calls=[READ]))
    proxy = await serve()
    for steps in (20, 26):  # the first calibrates the estimate, so that the second only just fits
        answer = await proxy.ask(wire, wire.work(steps), cap=32000, tools=[wire.tool("read", SCHEMA)])
    assert (wire.text(answer), wire.calls(answer)) == ("Reading.", [READ])
    assert upstream.asked[2].cap >= 2 * upstream.asked[1].cap


async def test_text_that_the_client_has_seen_ends_truthfully_where_it_cannot_go_on(upstream, serve):
    upstream.window = 8192
    upstream.will(acts.cut_off(8192))
    answer = await (await serve()).ask(CHAT_STREAM, CHAT.work(22), cap=32000)
    assert (CHAT_STREAM.text(answer), len(upstream.asked)) == ("Half a rep", 1)
    assert b'"finish_reason": "length"' in answer.content


async def test_a_providers_call_flows_as_it_comes_when_we_have_changed_nothing(streamed, upstream, serve):
    events = streamed.events(Said("", calls=[READ]))
    upstream.will(acts.stream(*events[:-3], gate := Gate(), *events[-3:]))
    async with (await serve()).http.stream("POST", streamed.path, json=streamed.body()) as answer:
        heard, chunks = b"", answer.aiter_raw()
        while b'"read"' not in heard:
            heard += await soon(anext(chunks))
        gate.open()
        assert heard + b"".join([chunk async for chunk in chunks]) == b"".join(events)


async def test_pings_do_not_keep_a_stalled_stream_alive(upstream, serve):
    gates = [Gate() for _ in range(20)]
    pings = [step for gate in gates for step in (named("ping"), b": ping\n\n", gate)]
    upstream.will(acts.stream(*MESSAGES_STREAM.events(Said())[:4], *pings))
    asking = (await serve(stall_timeout=0.2)).begin(MESSAGES_STREAM)
    while gates and not asking.done():
        await asyncio.sleep(0.05)
        gates.pop(0).open()
    assert gates, "it outlived every ping"
    assert "stall_timeout" in MESSAGES_STREAM.error(await asking)["message"]


async def test_llama_servers_bare_error_in_a_messages_stream_is_an_error(upstream, serve):
    full = {"code": 500, "message": "Context size has been exceeded.", "type": "server_error"}
    upstream.as_llama(8192, slots=2)
    upstream.will(
        acts.stream(
            MESSAGES_STREAM.events(Said())[0], b"event: error\ndata: %b\n\n" % json.dumps(full).encode()
        )
    )
    proxy = await serve()
    assert MESSAGES_STREAM.text(await proxy.ask(MESSAGES_STREAM)) == TEXT
    assert (await proxy.get("/elbowroom/status.json")).json()["upstreams"][0]["models"][0][
        "kv_cache"
    ] == "shared"


async def test_the_count_at_the_end_of_a_messages_stream_replaces_the_opening_guess(upstream, serve, log):
    events = MESSAGES_STREAM.events(Said())
    events[0] = named("message_start", message={"content": [], "usage": {"input_tokens": 4023}})
    events[-2] = named("message_delta", delta={"stop_reason": "end_turn"}, usage={"input_tokens": 1183})
    upstream.will(acts.stream(*events))
    await (await serve()).ask(MESSAGES_STREAM, [{"role": "user", "content": words(1100)}])
    await eventually(lambda: log.requests)
    assert log.requests[0]["actual"] == 1183


@pytest.mark.parametrize("is_llama", [True, False])
async def test_under_a_small_cap_llama_server_keeps_a_thinking_budget(is_llama, upstream, serve):
    upstream.as_llama(900) if is_llama else setattr(upstream, "window", 900)
    answer = await (await serve()).ask(
        MESSAGES, cap=4000, thinking={"type": "enabled", "budget_tokens": 2000}
    )
    sent = upstream.asked[-1]
    budget = {"type": "enabled", "budget_tokens": sent.cap // 2}
    assert (sent.json["thinking"], changes(answer)) == (
        budget if is_llama else {"type": "disabled"},
        [f"cap:4000>{sent.cap}"],
    )
