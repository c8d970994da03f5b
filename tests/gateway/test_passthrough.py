"""The paths that are relayed as they are."""

import gzip

import httpx
import pytest

from tests.support import acts
from tests.support.acts import End, Gate
from tests.support.proxy import posting


async def test_another_path_and_its_answer_pass_unchanged(upstream, serve):
    upstream.will(acts.answer(b"\x00 bytes", 201, "audio/wav", {"x-request-id": "r1"}), at="/v1/audio/speech")
    proxy = await serve()

    answer = await proxy.post("/v1/audio/speech?a=%20b", b"not JSON", {"content-type": "text/plain"})

    (sent,) = upstream.received
    assert (sent.target, sent.body) == ("/v1/audio/speech?a=%20b", b"not JSON")
    assert sent.headers["content-type"] == "text/plain"
    assert (answer.status_code, answer.content, answer.headers["x-request-id"]) == (201, b"\x00 bytes", "r1")


async def test_a_header_that_is_sent_twice_keeps_both_values(upstream, serve):
    proxy = await serve()
    await proxy.get("/props", [("anthropic-beta", "one"), ("anthropic-beta", "two")])
    assert upstream.received[0].headers["anthropic-beta"] == "one, two"


async def test_a_compressed_page_is_served(upstream, serve):
    upstream.will(
        acts.answer(gzip.compress(b"<html>"), 200, "text/html", {"content-encoding": "gzip"}), at="/"
    )
    proxy = await serve()
    assert (await proxy.get("/")).content == b"<html>"


async def test_chunks_go_out_as_they_arrive(upstream, serve):
    upstream.will(acts.stream(b"first", gate := Gate(), b"second"), at="/completion")
    proxy = await serve()
    line = await proxy.dial(posting("/completion", {}))
    assert b"second" not in await line.until(b"first")
    gate.open()
    await line.until(b"second")


@pytest.mark.parametrize("fault", [End.CLOSE, Gate], ids=["closes", "stalls"])
async def test_an_answer_that_breaks_off_is_left_unfinished(fault, upstream, serve):
    upstream.will(acts.stream(b"first", fault() if fault is Gate else fault), at="/completion")
    proxy = await serve(stall_timeout=0.3)
    with pytest.raises(httpx.RemoteProtocolError):
        await proxy.post("/completion", {})
    assert len(upstream.at("/completion")) == 1


async def test_a_connection_that_closes_as_it_is_reused_is_replaced(upstream, serve):
    upstream.will(acts.answer({}), [End.CLOSE], acts.answer({}), at="/v1/embeddings")
    proxy = await serve()
    assert [(await proxy.post("/v1/embeddings", {})).status_code for _ in range(2)] == [200, 200]


async def test_an_upstream_that_fails_gets_an_error_that_says_how(upstream, serve):
    upstream.will([End.RESET], [End.RESET], at="/v1/embeddings")
    upstream.will([Gate()], at="/tokenize")
    proxy, impatient = await serve(restart_timeout=0), await serve(answer_timeout=0.05)

    answers = [await proxy.post("/v1/embeddings", {}), await impatient.post("/tokenize", {})]
    await upstream.stop()
    answers += [await proxy.post("/v1/embeddings", {}), await proxy.get("/v1/models")]

    assert [answer.status_code for answer in answers] == [502, 504, 503, 503]
    assert all(answer.json()["error"]["message"] for answer in answers)
