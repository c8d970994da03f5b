"""Replies and their relay: a whole stream passes unchanged, and a broken one never passes for whole."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import cast

from lab.fuzz.draw import Draw
from lab.soak import wire
from proxy.dialects import DIALECTS, Dialect
from proxy.dialects.base import Report
from proxy.upstream.link import Dropped, Headers, Response
from proxy.upstream.relay import Rejection, Stream

_LOOP = asyncio.new_event_loop()
_TRICKS = ('"error"', '"usage": {', "[DONE]", "data: [DONE]\n\n", '"message_stop"', '"finish_reason": "stop"')


@dataclass
class _Upstream:
    pieces: list[bytes]
    status: int = 200
    headers: Headers = field(default_factory=list)

    async def chunks(self) -> AsyncIterator[bytes]:
        for piece in self.pieces:
            yield piece


@dataclass
class _Client:
    has_opening: bool = False
    has_content: bool = False
    started: bool = False
    received: bytes = b""

    async def start(self, status: int, headers: Headers) -> None:
        assert not self.started, "the status line was sent twice"
        self.started = True

    async def write(self, data: bytes) -> None:
        assert self.started, "a body came before its status line"
        self.received += data


def check(draw: Draw) -> None:
    dialect, prompt = draw.pick(DIALECTS), 1 + draw.below(60_000)
    words = [draw.pick((draw.text(), draw.pick(_TRICKS))) or "word" for _ in range(1 + draw.below(5))]
    events, newline = wire.events(dialect.name, words, prompt), draw.pick(("\n", "\r\n", "\r"))
    frames = wire.framed(dialect.name, events, newline)
    stream = b"".join(f": ping{newline * 2}".encode() * draw.one_in(6) + frame for frame in frames)

    received, report, ending = _relayed(dialect, draw.pieces(stream))
    assert (received, ending) == (stream, None), "a whole stream was changed"
    assert report.prompt_tokens == prompt, "the usage was missed"

    broken = b"".join(frames[: 1 + len(words)])
    broken = broken[: draw.below(len(broken) + 1)]
    received, _, ending = _relayed(dialect, draw.pieces(broken))
    assert ending is Dropped, "a broken stream passed for whole"
    assert any(received == b"".join(frames[:count]) for count in range(len(frames))), "half an event went out"

    _check_damaged(draw, dialect, events, wire.reply(dialect.name, "".join(words), prompt))


def _check_damaged(draw: Draw, dialect: Dialect, events: list[wire.Json], reply: wire.Json) -> None:
    for _ in range(1 + draw.below(4)):
        draw.damage(draw.pick(events))
        draw.damage(reply)
    stream = b"".join(wire.framed(dialect.name, events))
    _, streamed, _ = _relayed(dialect, draw.pieces(stream))
    dialect.read_reply(reply, whole := Report())
    assert isinstance(dialect.reply_text(reply), str)
    for report in (streamed, whole):
        sizes = (report.prompt_tokens, report.cached_tokens, report.reply_tokens)
        assert all(size is None or (type(size) is int and size >= 0) for size in sizes), report


def _relayed(dialect: Dialect, pieces: list[bytes]) -> tuple[bytes, Report, type[Exception] | None]:
    client, report = _Client(), Report()

    async def relay() -> None:
        async with asyncio.timeout(None) as deadline:
            await Stream(
                response=cast(Response, _Upstream(pieces)),
                dialect=dialect,
                sink=client,
                report=report,
                deadline=deadline,
                stall_seconds=600,
                choices=1,
                hide_usage=False,
                redact=bytes,
            ).relay()

    try:
        _LOOP.run_until_complete(relay())
    except (Dropped, Rejection) as error:
        return client.received, report, type(error)
    return client.received, report, None
