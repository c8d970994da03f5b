"""The bounds on one body, and on all that are in memory at once."""

import asyncio
import gzip
import json

import pytest

from proxy.dialects import jsontree, reader
from proxy.gateway import body
from proxy.settings import Settings
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import eventually, posting, soon
from tests.support.wires import CHAT, TEXT

LARGE = json.dumps(CHAT.body(padding="x" * (3 << 20))).encode()


@pytest.fixture
async def half_full(upstream, serve):
    """A proxy with room for one large body, which a running request has taken."""
    upstream.will(acts.after(gate := Gate()))
    proxy = await serve(max_body_memory=6)
    line = await proxy.dial(posting(CHAT.path, LARGE))
    await soon(gate.reached.wait())
    yield proxy, line
    line.leave()


@pytest.mark.parametrize("path", [CHAT.path, "/v1/embeddings"])
async def test_a_body_that_would_pass_the_bound_gets_503_before_it_is_sent(path, half_full):
    proxy, _ = half_full
    line = await proxy.dial(posting(path, b"{", length=len(LARGE)))
    head = await line.until(b"max_body_memory")
    assert head.startswith(b"HTTP/1.1 503") and b"retry-after: 15" in head


async def test_a_body_counts_as_it_is_unpacked_and_without_a_length(half_full):
    async def unannounced():
        yield LARGE

    proxy, _ = half_full
    assert (
        await proxy.post(CHAT.path, gzip.compress(LARGE), {"content-encoding": "gzip"})
    ).status_code == 503
    assert (await proxy.http.post(CHAT.path, content=unannounced())).status_code == 503


async def test_small_requests_still_pass_and_the_room_comes_back(half_full):
    proxy, line = half_full
    assert CHAT.text(await proxy.ask(CHAT)) == TEXT
    line.leave()
    await eventually(lambda: proxy.is_at_rest)
    assert CHAT.text(await proxy.post(CHAT.path, LARGE)) == TEXT


async def test_a_length_that_is_only_announced_takes_no_room(serve):
    proxy = await serve(max_body_memory=6)
    line = await proxy.dial(posting(CHAT.path, b"{", length=5 << 20))
    await eventually(lambda: proxy.serving)
    assert CHAT.text(await proxy.post(CHAT.path, LARGE)) == TEXT
    line.leave()


async def test_a_body_above_the_bound_and_small_ones_do_not_shut_each_other_out(upstream, serve):
    gates = Gate(), Gate()
    upstream.will(*map(acts.after, gates))
    proxy = await serve(max_body_memory=1)
    small = proxy.begin(CHAT)
    await soon(gates[0].reached.wait())
    large = asyncio.create_task(proxy.post(CHAT.path, LARGE))
    await soon(gates[1].reached.wait())
    assert CHAT.text(await proxy.ask(CHAT)) == TEXT
    for gate in gates:
        gate.open()
    assert [CHAT.text(await answer) for answer in (small, large)] == [TEXT] * 2


def test_the_largest_body_fits_the_default_bound_beside_others():
    assert Settings().max_body_memory << 20 >= 2 * body.MAX_BODY


@pytest.mark.parametrize("limit", [(body, "MAX_BODY"), (jsontree, "MAX_VALUES"), (reader, "MAX_ENTRIES")])
async def test_a_history_beyond_a_limit_gets_the_error_on_which_agents_summarise(
    limit, wire, upstream, serve, monkeypatch
):
    monkeypatch.setattr(*limit, 10)
    answer = await (await serve()).ask(wire, wire.work(12))
    message = wire.error(answer)["message"]
    assert (answer.status_code, upstream.asked) == (400, [])
    assert "maximum context length" in message and "prompt is too long" in message


@pytest.mark.parametrize("path", [CHAT.path, "/v1/embeddings"])
@pytest.mark.parametrize("form", ["announced", "unannounced", "packed"])
async def test_a_client_that_sends_all_of_a_body_that_is_too_large_reads_the_error(
    form, path, serve, monkeypatch
):
    async def unannounced():
        yield LARGE

    monkeypatch.setattr(body, "MAX_BODY", 1 << 20)
    content = {"announced": LARGE, "unannounced": unannounced(), "packed": gzip.compress(LARGE)}[form]
    headers = {"content-encoding": "gzip"} if form == "packed" else {}
    answer = await (await serve()).http.post(path, content=content, headers=headers)
    assert (answer.status_code, "larger than 1 MiB" in answer.text) == (
        400 if path == CHAT.path else 413,
        True,
    )


async def test_a_packed_body_of_several_pieces_arrives_whole(upstream, serve, monkeypatch):
    monkeypatch.setattr(body, "_UNPACKED_AT_ONCE", 1 << 16)
    await (await serve()).post(CHAT.path, gzip.compress(LARGE), {"content-encoding": "gzip"})
    assert upstream.asked[0].body == LARGE


async def test_a_body_that_is_alone_may_pass_the_bound(serve):
    proxy = await serve(max_body_memory=1)
    assert CHAT.text(await proxy.post(CHAT.path, LARGE)) == TEXT
