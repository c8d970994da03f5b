"""The bound on all the bodies that are in memory at once."""

import gzip
import json

import pytest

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
    assert head.startswith(b"HTTP/1.1 503") and b"retry-after: 2" in head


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


async def test_a_body_that_is_alone_may_pass_the_bound(serve):
    proxy = await serve(max_body_memory=1)
    assert CHAT.text(await proxy.post(CHAT.path, LARGE)) == TEXT
