"""Clients that offer another protocol."""

import json

import pytest

from tests.support.acts import chunk
from tests.support.proxy import eventually, posting
from tests.support.wires import CHAT

H2C = b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAEAAEAAAAIAAAAB\r\n"
WEBSOCKET = b"connection: Upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\n"
BODY = json.dumps(CHAT.body()).encode()
FRAMINGS = {
    "length": (b"content-length: %d" % len(BODY), BODY),
    "chunked": (b"transfer-encoding: chunked", chunk(BODY) + chunk(b"")),
}


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("is_body_late", [False, True])
async def test_a_post_that_offers_h2c_is_answered_and_so_is_the_next(
    framing, is_body_late, upstream, serve, log
):
    field, body = FRAMINGS[framing]
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n%b%b\r\n\r\n" % (H2C, field)
    proxy = await serve()

    line = await proxy.dial(head if is_body_late else head + body)
    if is_body_late:
        await eventually(lambda: proxy.serving)
        line.writer.write(body)
    first = await line.until(b"Hello")
    line.writer.write(posting(CHAT.path, BODY))
    second = await line.until(b"Hello")

    assert first.startswith(b"HTTP/1.1 200") and b"HTTP/1.1 200" in second
    assert [asked.body for asked in upstream.asked] == [BODY, BODY]
    assert not {"upgrade", "http2-settings"} & upstream.asked[0].headers.keys()
    assert log.warnings == []


@pytest.mark.parametrize(("offer", "status"), [(WEBSOCKET, b"426"), (H2C, b"404")], ids=["websocket", "h2c"])
async def test_only_a_websocket_handshake_gets_426(offer, status, upstream, serve):
    proxy = await serve()
    line = await proxy.dial(b"GET /v1/responses HTTP/1.1\r\nhost: localhost\r\n%b\r\n" % offer)
    assert status in await line.until(b"\r\n")
    assert bool(upstream.received) == (offer is H2C)


async def test_a_request_for_a_tunnel_gets_400(upstream, serve):
    proxy = await serve()
    line = await proxy.dial(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\nhost: localhost\r\n\r\n" % upstream.port)
    assert (await line.rest()).startswith(b"HTTP/1.1 400")
    assert upstream.received == []
