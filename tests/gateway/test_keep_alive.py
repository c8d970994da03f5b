"""Keeping a client waiting, and what the official SDKs make of it."""

import asyncio

import anthropic
import openai
import pytest

from tests.support import acts
from tests.support.acts import End, Gate
from tests.support.proxy import eventually, posting, soon
from tests.support.wires import CHAT, RESPONSES_STREAM, TASK, TEXT, Said, events_in, user, words

ASKED = {"model": "m", "messages": [user(TASK)]}


async def chat(sdk):
    return (await sdk.chat.completions.create(**ASKED)).choices[0].message.content


async def chat_stream(sdk):
    chunks = await sdk.chat.completions.create(**ASKED, stream=True)
    return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])


async def chat_helper(sdk):
    async with sdk.chat.completions.stream(**ASKED) as stream:
        message = (await stream.get_final_completion()).choices[0].message
    assert message.role == "assistant"
    return message.content


async def responses(sdk):
    return (await sdk.responses.create(model="m", input=TASK)).output_text


async def responses_stream(sdk):
    events = await sdk.responses.create(model="m", input=TASK, stream=True)
    return "".join([event.delta async for event in events if event.type == "response.output_text.delta"])


async def responses_helper(sdk):
    async with sdk.responses.stream(model="m", input=TASK) as stream:
        return (await stream.get_final_response()).output_text


async def messages(sdk):
    return (await sdk.messages.create(**ASKED, max_tokens=99)).content[0].text


async def messages_stream(sdk):
    events = await sdk.messages.create(**ASKED, max_tokens=99, stream=True)
    return "".join([event.delta.text async for event in events if event.type == "content_block_delta"])


async def messages_helper(sdk):
    async with sdk.messages.stream(**ASKED, max_tokens=99) as stream:
        return await stream.get_final_text()


STREAMING = [chat_stream, chat_helper, responses_stream, responses_helper, messages_stream, messages_helper]
SDK_ERRORS = (openai.APIError, anthropic.APIError)


async def through_sdk(call, proxy, gate, retries=0):
    """Make the call, and open the gate once a few keep-alives have gone out."""

    async def on_headers(_):
        await asyncio.sleep(0.02)
        gate.open()

    is_anthropic = call.__name__.startswith("messages")
    library, make = (anthropic, anthropic.AsyncAnthropic) if is_anthropic else (openai, openai.AsyncOpenAI)
    http = library.DefaultAsyncHttpxClient(
        verify=False, trust_env=False, event_hooks={"response": [on_headers]}
    )
    url = proxy.url if is_anthropic else f"{proxy.url}/v1"
    async with make(base_url=url, api_key="none", max_retries=retries, http_client=http) as sdk:
        return await soon(call(sdk))


@pytest.mark.parametrize("call", [chat, responses, messages, *STREAMING])
async def test_the_sdks_read_a_reply_that_follows_keep_alives_and_a_replay(call, upstream, serve):
    def opens_and_dies(request):
        opening = acts.stream(request.wire.events(Said(prompt=9))[0], End.CLOSE)
        return opening if request.wire.streams else [End.CLOSE]

    upstream.will(acts.after(gate := Gate(), opens_and_dies))
    proxy = await serve(keep_alive_after=0.005)
    assert await through_sdk(call, proxy, gate) == TEXT


@pytest.mark.parametrize("call", STREAMING)
@pytest.mark.parametrize(
    ("act", "message"),
    [(acts.reject("Out of credit", 402), "Out of credit"), (acts.interrupted(End.CLOSE), "was whole")],
    ids=["rejected", "dies in mid-stream"],
)
async def test_the_sdks_raise_on_our_error_events(call, act, message, upstream, serve):
    upstream.will(acts.after(gate := Gate(), act))
    proxy = await serve(keep_alive_after=0.005)
    with pytest.raises(SDK_ERRORS, match=message):
        await through_sdk(call, proxy, gate)


LATE_FAILURES = {
    "503": acts.reject("Overloaded", 503),
    "400": acts.reject("No", 400),
    "html": acts.answer(b"<html><title>Bad Gateway</title></html>", 502, "text/html"),
    "no answer": acts.answer(b"[1]"),
}


@pytest.mark.parametrize("call", [chat, responses, messages])
@pytest.mark.parametrize("failure", LATE_FAILURES)
async def test_the_sdks_raise_on_a_late_error_that_is_not_streamed(call, failure, upstream, serve, log):
    upstream.will(acts.after(gate := Gate(), LATE_FAILURES[failure]))
    proxy = await serve(keep_alive_after=0.005)
    with pytest.raises(SDK_ERRORS):
        await through_sdk(call, proxy, gate)
    await eventually(lambda: log.requests)
    assert log.requests[0]["error"] in ("upstream_error", "bad_upstream_response")


@pytest.mark.parametrize("call", [chat, messages])
async def test_the_sdks_retry_after_a_late_503_that_is_not_streamed(call, upstream, serve):
    upstream.will(acts.after(gate := Gate(), LATE_FAILURES["503"]))
    proxy = await serve(keep_alive_after=0.005)
    assert await through_sdk(call, proxy, gate, retries=1) == TEXT


async def test_keep_alives_cover_the_wait_for_a_router_to_load_the_model(wire, upstream, serve):
    upstream.as_llama(4096)
    upstream.is_router = True
    upstream.will(upstream.unscripted, acts.after(gate := Gate(), upstream.unscripted), at="/props")
    proxy = await serve(keep_alive_after=0.005)

    async with proxy.http.stream("POST", wire.path, json=wire.body()) as answer:
        assert upstream.asked == []
        gate.open()
        await answer.aread()

    assert wire.text(answer) == TEXT


async def test_the_responses_helper_sees_one_id_across_a_replay(upstream, serve):
    created = RESPONSES_STREAM.events(Said())[0].replace(b"resp_1", b"resp_of_the_failed_attempt")
    upstream.will(acts.stream(created, End.CLOSE))
    proxy = await serve()
    assert await through_sdk(responses_helper, proxy, Gate()) == TEXT


@pytest.mark.parametrize(("store", "ids"), [(False, {"resp_waiting"}), (True, {"resp_waiting", "resp_1"})])
async def test_after_keep_alives_only_a_stored_response_keeps_its_id(store, ids, upstream, serve):
    events = b"".join(RESPONSES_STREAM.events(Said()))
    stored = events.replace(b'"created_at"', b'"store": true, "created_at"')
    upstream.will(acts.after(gate := Gate(), acts.stream(stored if store else events)))
    proxy = await serve(keep_alive_after=0.005)

    async with proxy.http.stream("POST", RESPONSES_STREAM.path, json=RESPONSES_STREAM.body()) as answer:
        gate.open()
        heard = events_in(await answer.aread())

    assert {event["response"]["id"] for event in heard if "response" in event} == ids


async def test_a_stream_in_the_queue_gets_events_and_not_comments(streamed, upstream, serve):
    upstream.as_llama(8192, slots=4)
    upstream.will(acts.after(gate := Gate()))
    proxy = await serve(keep_alive_after=0.005)
    running = proxy.begin(CHAT, [user(words(5000))])
    await soon(gate.reached.wait())

    line = await proxy.dial(posting(streamed.path, streamed.body()))
    heard = b"".join([await line.until(b"data: {") for _ in range(3)])

    assert heard.startswith(b"HTTP/1.1 200") and b"text/event-stream" in heard
    assert proxy.waiting == 1
    gate.open()
    await line.until(streamed.ending)
    await running


@pytest.mark.parametrize("calls", [[], [("read", {"path": "src/a_long_name.py"})]], ids=["text", "held call"])
async def test_keep_alives_fill_a_silence_after_content(streamed, calls, upstream, serve):
    upstream.as_llama(4096)
    events = streamed.events(Said(calls=calls))
    upstream.will(acts.stream(*events[:-4], gate := Gate(), *events[-4:]))
    proxy = await serve(keep_alive_after=0.5)

    line = await proxy.dial(posting(streamed.path, streamed.body()))
    await line.until(b"Hello")
    await line.until(
        {"chat": b'"delta": {}', "responses": b"in_progress", "messages": b"ping"}[streamed.name]
    )

    gate.open()
    await line.until(streamed.ending)


async def test_a_stream_that_flows_gets_no_keep_alives(streamed, upstream, serve):
    events, gates = streamed.events(Said()), [Gate() for _ in range(3)]
    upstream.will(acts.stream(*events[:4], gates[0], events[4], gates[1], events[5], gates[2], *events[6:]))
    asking = (await serve(keep_alive_after=0.1)).begin(streamed)
    for gate in gates:
        await soon(gate.reached.wait())
        await asyncio.sleep(0.06)
        gate.open()
    assert (await asking).content == b"".join(events)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (acts.reject("Out of credit", 402), "Out of credit"),
        (acts.answer(b"<html><title>Bad Gateway</title></html>", 502, "text/html"), "Bad Gateway"),
    ],
    ids=["json", "html"],
)
async def test_after_keep_alives_an_error_is_an_event(streamed, act, message, upstream, serve, log):
    upstream.will(acts.after(gate := Gate(), act))
    proxy = await serve(keep_alive_after=0.005)

    async with proxy.http.stream("POST", streamed.path, json=streamed.body()) as answer:
        gate.open()
        await answer.aread()

    assert answer.status_code == 200
    assert streamed.error(answer)["message"] == message
    await eventually(lambda: log.requests)
    assert log.requests[0]["error"] == "upstream_error"


@pytest.mark.parametrize("opens_first", [False, True])
async def test_a_stored_response_has_its_own_id_from_the_first_event(opens_first, upstream, serve):
    async def stored(sdk):
        async with sdk.responses.stream(model="m", input=TASK, store=True) as stream:
            return (await stream.get_final_response()).id

    events = [
        event.replace(b'"created_at"', b'"store": true, "created_at"')
        for event in RESPONSES_STREAM.events(Said())
    ]
    events.insert(opens_first, gate := Gate())
    upstream.will(acts.stream(*events))
    proxy = await serve(keep_alive_after=0.005)
    assert await through_sdk(stored, proxy, gate) == "resp_1"
