"""Replies and their relay: a whole stream passes unchanged, and a broken one never passes for whole."""

from lab.fuzz.draw import Draw
from lab.soak import wire
from proxy.dialects import DIALECTS, Dialect
from proxy.dialects.base import ReplyReport
from proxy.relay import Relay, State

_TRICKS = ('"error"', '"usage": {', "[DONE]", "data: [DONE]\n\n", '"message_stop"', '"finish_reason": "stop"')


def check(draw: Draw) -> None:
    dialect, prompt = draw.pick(DIALECTS), 1 + draw.below(60_000)
    words = [draw.pick((draw.text(), draw.pick(_TRICKS))) or "word" for _ in range(1 + draw.below(5))]
    events, newline = wire.events(dialect.name, words, prompt), draw.pick(("\n", "\r\n", "\r"))
    frames = wire.framed(dialect.name, events, newline)
    stream = b"".join(f": ping{newline * 2}".encode() * draw.one_in(6) + frame for frame in frames)

    received, report, ending = _relayed(dialect, draw.pieces(stream))
    assert (received, ending) == (stream, State.COMPLETE), "a whole stream was changed"
    assert report.prompt_tokens == prompt, "the usage was missed"

    broken = b"".join(frames[: 1 + len(words)])
    broken = broken[: draw.below(len(broken) + 1)]
    received, _, ending = _relayed(dialect, draw.pieces(broken))
    assert ending in (State.EMPTY, State.BROKEN), "a broken stream passed for whole"
    assert any(received == b"".join(frames[:count]) for count in range(len(frames))), "half an event went out"

    _check_damaged(draw, dialect, events, wire.reply(dialect.name, "".join(words), prompt))


def _check_damaged(draw: Draw, dialect: Dialect, events: list[wire.Json], reply: wire.Json) -> None:
    for _ in range(1 + draw.below(4)):
        draw.damage(draw.pick(events))
        draw.damage(reply)
    stream = b"".join(wire.framed(dialect.name, events))
    _, streamed, _ = _relayed(dialect, draw.pieces(stream))
    dialect.read_reply(reply, whole := ReplyReport())
    assert isinstance(dialect.reply_text(reply), str)
    for report in (streamed, whole):
        sizes = (report.prompt_tokens, report.cached_tokens, report.reply_tokens)
        assert all(size is None or (type(size) is int and size >= 0) for size in sizes), report


def _relayed(dialect: Dialect, pieces: list[bytes]) -> tuple[bytes, ReplyReport, State]:
    relay = Relay(dialect)
    return b"".join([*map(relay.feed, pieces), relay.end()]), relay.report, relay.state
