"""Upstreams that misbehave. The `serve` fixture checks that none leaves a connection or a claim behind."""

import asyncio
import gzip
import json

import httpx
import pytest

from proxy.pipeline.send import sending
from proxy.reply import sse
from proxy.upstream import link, transport
from tests.support import acts
from tests.support.acts import End, Gate
from tests.support.proxy import changes, soon
from tests.support.wires import CHAT, CHAT_STREAM, TEXT, Said

PAGE = b"<html><title>Sign in</title>\n\n<body>Please sign in</body></html>"


@pytest.fixture(autouse=True)
def shared_cache(upstream):
    upstream.as_llama(8192, slots=4)


@pytest.fixture(autouse=True)
def closed_connections_are_noticed_soon(monkeypatch):
    monkeypatch.setattr(transport, "_LOOK_EVERY_SECONDS", 0.002)


def payload(wire):
    return b"".join(wire.events(Said())) if wire.streams else json.dumps(wire.reply(Said())).encode()


def content_type(wire):
    return acts.EVENTS if wire.streams else acts.JSON


@pytest.mark.parametrize("end", End)
async def test_a_connection_that_ends_as_it_is_reused_costs_a_replay(wire, end, upstream, serve):
    upstream.will([end])
    proxy = await serve()
    answer = await proxy.ask(wire)
    assert wire.text(answer) == TEXT
    assert "replay:1" in changes(answer)


@pytest.mark.parametrize(
    "act",
    [
        [End.RESET],
        [b"SSH-2.0-OpenSSH\r\n\r\n", End.CLOSE],
        [b"HTTP/1.1 200 OK\r\ncontent-ty", End.CLOSE],
        acts.answer({}, 999),
        acts.answer(b""),
        acts.answer(b'{"choices": [{"message": {"content": "cut o'),
        acts.answer(b"[1]"),
        acts.answer(PAGE, 200, "text/html"),
        acts.answer(b"not gzip", headers={"content-encoding": "gzip"}),
    ],
    ids=[
        "reset",
        "not HTTP",
        "half a head",
        "999",
        "empty",
        "cut JSON",
        "array",
        "HTML",
        "gzip",
    ],
)
@pytest.mark.parametrize("wire", [CHAT, CHAT_STREAM], ids=str)
async def test_what_is_no_answer_gets_502(wire, act, upstream, serve):
    upstream.usually = act
    proxy = await serve()
    answer = await proxy.ask(wire)
    assert (answer.status_code, wire.error(answer)["code"]) == (502, "bad_upstream_response")
    assert len(upstream.asked) <= 3


async def test_https_to_a_server_that_speaks_plain_http_says_so(serve, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    async def answer_in_plain(reader, writer):
        await reader.read(1)
        writer.write(acts.reject("Bad request")[0])
        writer.close()

    async with await asyncio.start_server(answer_in_plain, "127.0.0.1", 0) as server:
        proxy = await serve(upstream=f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        answer = await proxy.ask(CHAT)

    assert answer.status_code == 502
    assert "TLS handshake" in CHAT.error(answer)["message"]


async def test_an_error_page_is_passed_on(wire, upstream, serve):
    upstream.will(acts.answer(PAGE, 502, "text/html"))
    proxy = await serve()
    answer = await proxy.ask(wire)
    assert (answer.status_code, answer.content, answer.headers["content-type"]) == (502, PAGE, "text/html")


async def test_a_header_that_cannot_be_sent_on_is_left_out(upstream, serve):
    upstream.will(acts.reply(headers={"x-bad": "a\x01b", "x-good": "caf\xe9"}))
    proxy = await serve()
    answer = await proxy.ask(CHAT)
    assert CHAT.text(answer) == TEXT
    assert ("x-bad" in answer.headers, "x-good" in answer.headers) == (False, True)


async def test_gzip_is_unpacked(wire, upstream, serve):
    upstream.will(
        acts.answer(gzip.compress(payload(wire)), 200, content_type(wire), {"content-encoding": "gzip"})
    )
    proxy = await serve()
    answer = await proxy.ask(wire)
    assert (answer.content, answer.headers.get("content-encoding")) == (payload(wire), None)


async def test_a_whole_reply_to_a_request_for_a_stream_is_passed_on(upstream, serve):
    upstream.will(acts.answer(payload(CHAT)))
    proxy = await serve()
    assert (await proxy.ask(CHAT_STREAM)).content == payload(CHAT)


@pytest.mark.parametrize("end", End)
async def test_a_reply_that_breaks_off_unseen_is_replayed(whole, end, upstream, serve):
    upstream.will(acts.interrupted(end))
    proxy = await serve()
    assert whole.text(await proxy.ask(whole)) == TEXT


@pytest.mark.parametrize("end", [End.CLOSE, End.RESET, None], ids=["close", "reset", "clean end"])
async def test_a_stream_that_breaks_off_ends_in_an_error_event(streamed, end, upstream, serve):
    events, gate = streamed.events(Said()), Gate()
    upstream.will(acts.stream(b"".join(events[:4]), events[4][:-9], gate, *filter(None, [end])))
    proxy = await serve()

    async with proxy.http.stream("POST", streamed.path, json=streamed.body()) as answer:
        gate.open()
        await answer.aread()

    assert answer.content.startswith(b"".join(events[:4]))
    assert "before its answer was whole" in streamed.error(answer)["message"]
    assert streamed.ending not in answer.content
    assert len(upstream.asked) == 1


async def test_an_error_event_that_lacks_its_blank_line_gets_one(streamed, upstream, serve):
    events = [*streamed.events(Said())[:4], streamed.error_event({"message": "Out of memory"})]
    upstream.will(acts.stream(b"".join(events).rstrip()))
    proxy = await serve()
    assert (await proxy.ask(streamed)).content == b"".join(events)


@pytest.mark.parametrize("end", [End.CLOSE, Gate], ids=["closes", "stays open"])
async def test_how_a_connection_ends_after_the_last_event_does_not_matter(end, upstream, serve, monkeypatch):
    monkeypatch.setattr(sending, "_LINGER", 0.01)
    upstream.will(acts.stream(payload(CHAT_STREAM), end() if end is Gate else end))
    proxy = await serve()
    assert (await proxy.ask(CHAT_STREAM)).content == payload(CHAT_STREAM)


async def test_a_stream_that_babbles_on_after_its_error_is_ended(upstream, serve, monkeypatch):
    def babble(_):
        yield from (acts.head(), acts.chunk(CHAT_STREAM.error_event({"message": "No"})))
        while True:
            yield acts.chunk(b": still here\n\n")

    monkeypatch.setattr(sending, "_LINGER", 0.05)
    upstream.will(babble)
    proxy = await serve()
    assert CHAT_STREAM.error(await soon(proxy.ask(CHAT_STREAM))) == {"message": "No"}


async def test_an_upstream_that_never_answers_gets_504(wire, upstream, serve):
    upstream.will([Gate()])
    proxy = await serve(answer_timeout=0.05)
    answer = await proxy.ask(wire)
    assert answer.status_code == 504
    assert "answer_timeout" in wire.error(answer)["message"]


@pytest.mark.parametrize("end", [End.CLOSE, Gate], ids=["closes", "stays open"])
@pytest.mark.parametrize("together", [False, True], ids=["after the head", "with the head"])
async def test_broken_chunked_framing_gets_502_without_a_time_out(wire, end, together, upstream, serve):
    broken = [acts.head(content_type=content_type(wire)), b"not a chunk\r\n"]
    upstream.usually = lambda _: [
        *([b"".join(broken)] if together else broken),
        end() if end is Gate else end,
    ]
    proxy = await serve()
    assert (await proxy.ask(wire)).status_code == 502


async def test_chunked_framing_that_breaks_after_content_ends_in_an_error_event(streamed, upstream, serve):
    begun, gate = b"".join(streamed.events(Said())[:4]), Gate()
    upstream.will([acts.head(), acts.chunk(begun), gate, b"not a chunk\r\n", End.CLOSE])
    proxy = await serve()

    async with proxy.http.stream("POST", streamed.path, json=streamed.body()) as answer:
        gate.open()
        assert (await answer.aread()).startswith(begun)

    assert "before its answer was whole" in streamed.error(answer)["message"]


async def test_broken_chunked_framing_on_a_relayed_path_ends_the_connection(upstream, serve):
    upstream.will(
        [acts.head(), acts.chunk(b"begun"), gate := Gate(), b"not a chunk\r\n"], at="/v1/completions"
    )
    proxy = await serve()
    async with proxy.http.stream("POST", "/v1/completions", json={}) as answer:
        gate.open()
        with pytest.raises(httpx.RemoteProtocolError):
            await answer.aread()


async def test_a_long_chunked_answer_is_whole_though_its_connection_closes_at_once(upstream, serve):
    said = Said("x" * (3 << 20))
    upstream.will(
        [b"".join(acts.stream(json.dumps(CHAT.reply(said)).encode(), content_type=acts.JSON)), End.CLOSE]
    )
    proxy = await serve()
    assert CHAT.text(await proxy.ask(CHAT)) == said.text
    assert len(upstream.asked) == 1


@pytest.mark.parametrize("events", [[], [b"data: [DONE]\n\n"], [b": hello\n\ndata: [DONE]"]], ids=repr)
async def test_a_stream_that_ends_before_any_content_is_an_error(streamed, events, upstream, serve):
    upstream.usually = acts.stream(*events)
    proxy = await serve()
    answer = await proxy.ask(streamed)
    assert (answer.status_code, streamed.error(answer) is not None) == (502, True)


async def test_a_stream_that_only_opens_and_ends_is_replayed_and_has_one_end(upstream, serve):
    events = CHAT_STREAM.events(Said())
    upstream.will(acts.stream(events[0], events[-1]), acts.stream(*events))
    proxy = await serve()
    assert (await proxy.ask(CHAT_STREAM)).content == b"".join(events)


async def test_a_stream_that_stalls_ends_in_an_error_event(streamed, upstream, serve):
    upstream.will(acts.interrupted(gate := Gate()))
    proxy = await serve(stall_timeout=0.3)
    assert "stall_timeout" in streamed.error(await proxy.ask(streamed))["message"]
    await soon(gate.abandoned.wait())


@pytest.mark.parametrize("wire", [CHAT, CHAT_STREAM], ids=str)
async def test_an_answer_or_an_event_without_end_is_not_held(wire, upstream, serve, monkeypatch):
    monkeypatch.setattr(link, "MAX_ANSWER", 1 << 20)
    monkeypatch.setattr(sse, "MAX_EVENT", 1 << 20)
    upstream.will(acts.stream(b"data: " + b"x" * (2 << 20), Gate(), content_type=content_type(wire)))
    proxy = await serve()
    answer = await proxy.ask(wire)
    assert answer.status_code == 502
    assert "larger than 1 MiB" in wire.error(answer)["message"]


async def test_any_json_in_a_reply_or_an_event_is_passed_on(wire, upstream, serve):
    names = ["choices", "usage", "timings", "response", "message", "delta", "type", "status", "stop_reason"]
    proxy = await serve()
    for junk in (None, 7, "x", [None, {"delta": 1, "finish_reason": []}], {"usage": [], "prompt_n": {}}):
        data = json.dumps(dict.fromkeys(names, junk)).encode()
        sent = b"data: %b\n\n%b" % (data, payload(wire)) if wire.streams else data
        upstream.will(acts.answer(sent, 200, content_type(wire)))
        assert (await proxy.ask(wire, stream_options={"include_usage": True})).content == sent
