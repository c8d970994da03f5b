"""Clients that leave, dawdle or never finish. The `serve` fixture checks that each leaves nothing behind."""

import asyncio
import threading
from contextlib import suppress

import pytest

from proxy.gateway import connection
from proxy.upstream import route
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import PATIENCE, eventually, posting, soon
from tests.support.wires import CHAT, CHAT_STREAM, TEXT, Said, user, words

# More than the sockets' buffers on both sides of the proxy can hold.
FLOOD = [CHAT_STREAM.events(Said("abcdef"))[1].replace(b"abcdef", b"x" * (1 << 18))] * 100


async def leave_at(gate, line):
    await soon(gate.reached.wait())
    line.leave()
    await soon(gate.abandoned.wait())


@pytest.mark.parametrize("path", [CHAT.path, "/v1/embeddings"])
async def test_leaving_during_the_upload_sends_nothing(path, upstream, serve):
    proxy = await serve()
    line = await proxy.dial(posting(path, CHAT.body(), length=9999))
    await eventually(lambda: proxy.serving)
    line.leave()
    await eventually(lambda: proxy.is_at_rest)
    assert upstream.received == []


@pytest.mark.parametrize("path", ["/props", "/apply-template", "/tokenize"])
async def test_leaving_during_discovery_or_counting_ends_it(path, upstream, serve):
    upstream.as_llama(4096)
    upstream.will([gate := Gate()], at=path)
    proxy = await serve()

    await leave_at(gate, await proxy.dial(posting(CHAT.path, CHAT.body(CHAT.work(12)))))

    assert upstream.asked == []
    assert CHAT.text(await proxy.ask(CHAT, CHAT.work(12))) == TEXT


async def test_leaving_the_queue_gives_up_the_place(wire, upstream, serve):
    upstream.as_llama(8192, slots=4)
    upstream.will(acts.after(gate := Gate()))
    proxy = await serve()
    running = proxy.begin(wire, [user(words(5000))])
    await soon(gate.reached.wait())
    line = await proxy.dial(posting(wire.path, wire.body()))
    await eventually(lambda: proxy.waiting)

    line.leave()
    await eventually(lambda: not proxy.waiting)
    gate.open()

    assert wire.text(await running) == TEXT
    assert len(upstream.asked) == 1


@pytest.mark.parametrize("act", [acts.after, acts.interrupted], ids=["prefill", "mid-reply"])
async def test_leaving_ends_the_upstreams_request(wire, act, upstream, serve, log):
    upstream.as_llama(8192, slots=4)
    upstream.will(act(gate := Gate()))
    proxy = await serve()

    await leave_at(gate, await proxy.dial(posting(wire.path, wire.body())))

    await eventually(lambda: proxy.is_at_rest)
    assert len(upstream.asked) == 1
    assert log.requests[0]["error"] == "client_left"


async def test_leaving_during_a_summary_ends_it(upstream, serve):
    upstream.as_llama(4096)
    upstream.will(acts.reply(), [gate := Gate()])
    proxy = await serve(summarize=True)
    await proxy.ask(CHAT, CHAT.work(12))
    await leave_at(gate, await proxy.dial(posting(CHAT.path, CHAT.body(CHAT.work(16)))))
    assert len(upstream.asked) == 2


@pytest.mark.parametrize("begun", [[], [acts.head(), acts.chunk(b"data: 1\n\n")]], ids=["before", "during"])
async def test_leaving_ends_a_request_that_is_passed_through(begun, upstream, serve):
    upstream.will([*begun, gate := Gate()], at="/completion")
    proxy = await serve()
    await leave_at(gate, await proxy.dial(posting("/completion", {"prompt": "a"})))
    assert len(upstream.at("/completion")) == 1


async def test_a_slow_reader_holds_the_upstream_back_and_misses_nothing(upstream, serve):
    events, last = [*FLOOD, b"data: [DONE]\n\n"], Gate()
    last.open()
    upstream.will(acts.stream(*events, last))
    proxy = await serve()

    async with proxy.http.stream("POST", CHAT.path, json=CHAT_STREAM.body()) as answer:
        await eventually(lambda: proxy.is_held_up)
        assert CHAT.text(await proxy.ask(CHAT)) == TEXT
        assert not last.reached.is_set()
        assert await answer.aread() == b"".join(events)


async def test_a_client_that_stops_reading_holds_no_slot_and_misses_nothing(upstream, serve):
    upstream.as_llama(8192, slots=1)
    upstream.will(acts.stream(*(events := [*FLOOD, b"data: [DONE]\n\n"])))
    proxy = await serve()

    async with proxy.http.stream("POST", CHAT.path, json=CHAT_STREAM.body()) as answer:
        assert CHAT.text(await proxy.ask(CHAT)) == TEXT
        assert proxy.is_held_up
        assert await answer.aread() == b"".join(events)


@pytest.mark.parametrize("wire", [CHAT, CHAT_STREAM], ids=str)
async def test_a_client_that_stops_reading_is_cut_off(wire, upstream, serve):
    upstream.will(acts.stream(*FLOOD) if wire.streams else acts.reply("x" * (16 << 20)))
    proxy = await serve(stall_timeout=0.2)
    await proxy.dial(posting(wire.path, wire.body()))
    await eventually(lambda: upstream.asked)
    await eventually(lambda: not proxy.connections)
    assert len(upstream.asked) == 1


async def test_a_stream_flows_while_a_huge_request_is_read(upstream, serve, monkeypatch):
    reading, stream_has_ended, in_time = threading.Event(), threading.Event(), []

    def weigh(text):
        if len(text) > 1 << 20:
            reading.set()
            in_time.append(stream_has_ended.wait(PATIENCE))
        return len(text) // 5

    monkeypatch.setattr(route, "weigher", lambda _: weigh)
    upstream.will(acts.interrupted(gate := Gate()))
    proxy = await serve()
    flowing = proxy.begin(CHAT_STREAM)
    await soon(gate.reached.wait())
    huge = proxy.begin(CHAT, [user(words(600_000))])
    await eventually(reading.is_set)

    gate.open()
    assert CHAT_STREAM.text(await flowing) == TEXT
    stream_has_ended.set()

    assert CHAT.text(await huge) == TEXT
    assert in_time == [True]


async def test_a_body_that_stops_arriving_gets_408(whole, serve):
    proxy = await serve(stall_timeout=0.05)
    line = await proxy.dial(posting(whole.path, b"{", length=99))
    assert (await line.until(b"stopped arriving")).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("sent", [b"", b"POST /v1/chat/completions HTTP/1.1\r\nhost: loc"])
async def test_headers_that_never_end_lose_the_connection(sent, serve, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.05)
    proxy = await serve()
    assert await (await proxy.dial(sent)).rest() == b""


async def test_a_refused_upload_that_never_ends_loses_the_connection(serve, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.5)
    proxy = await serve()
    line = await proxy.dial(posting(CHAT.path, b"{", length=1 << 40))
    await line.until(b'"context_length_exceeded"}}')
    line.writer.write(b" ")
    with suppress(ConnectionError):
        await line.rest()
    assert proxy.connections == 0


async def test_headers_without_end_are_not_held(upstream, serve):
    proxy = await serve()
    line = await proxy.dial(b"GET /props HTTP/1.1\r\nfiller: " + b"x" * 2 * connection.MAX_HEAD)
    with suppress(ConnectionError):  # the rest of what was sent may reset the connection
        assert (await line.rest()).startswith(b"HTTP/1.1 400")
    assert upstream.received == []


async def test_a_long_wait_for_a_reply_is_not_idleness(upstream, serve, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.5)
    upstream.will(acts.after(gate := Gate()))
    proxy = await serve(stall_timeout=0.5)

    line = await proxy.dial(posting(CHAT.path, CHAT_STREAM.body()))
    await asyncio.sleep(0.7)
    gate.open()

    assert b"error" not in await line.until(b"[DONE]")
