"""Fuzzes the decoders and encoders of replies.

A complete stream must pass unchanged, and a broken one must never be taken for complete.
"""

from lab import wire
from lab.fuzz.draw import Draw
from proxy.dialects import DIALECTS, Dialect
from proxy.dialects.codec import ReplyReport
from proxy.dialects.events import Stop
from proxy.dialects.jsontree import encode
from proxy.dialects.reader import Reader
from proxy.dialects.request import Envelope
from proxy.reply.draft import Draft
from proxy.reply.reply import Closing, Reading, Reply
from proxy.reply.source import State

_TRICKS = ('"error"', '"usage": {', "[DONE]", "data: [DONE]\n\n", '"message_stop"', '"finish_reason": "stop"')
_CLOSING_FRAMES = 3  # Without its last three frames, a stream in any API has not yet said that it is over.


def check(draw: Draw) -> None:
    dialect, prompt = draw.pick(DIALECTS), 1 + draw.below(60_000)
    words = [draw.pick((draw.text(), draw.pick(_TRICKS))) or "word" for _ in range(1 + draw.below(5))]
    writer = wire.WRITERS[dialect.name]
    said = wire.Said("".join(words), prompt=prompt, split=lambda _: words)
    events, newline = writer.events(said), draw.pick(("\n", "\r\n", "\r"))
    frames = [frame.replace(b"\n", newline.encode()) for frame in writer.frames(events)]
    stream = b"".join(f": ping{newline * 2}".encode() * draw.one_in(6) + frame for frame in frames)

    received, report, ending = _relayed(dialect, draw.pieces(stream), inspects=draw.one_in(2))
    assert (received, ending) == (stream, State.COMPLETE), "a whole stream was changed"
    assert report.prompt_tokens == prompt, "the usage was missed"

    broken = b"".join(frames[:-_CLOSING_FRAMES])
    broken = broken[: draw.below(len(broken) + 1)]
    received, _, ending = _relayed(dialect, draw.pieces(broken))
    assert ending in (State.EMPTY, State.BROKEN), "a broken stream passed for whole"
    assert any(received == b"".join(frames[:count]) for count in range(len(frames))), "half an event went out"

    _check_damaged(draw, dialect, events, writer.reply(said))


def _check_damaged(draw: Draw, dialect: Dialect, events: list[wire.Json], reply: wire.Json) -> None:
    for _ in range(1 + draw.below(4)):
        draw.damage(draw.pick(events))
        draw.damage(reply)
    stream = b"".join(wire.WRITERS[dialect.name].frames(events))
    _, streamed, _ = _relayed(dialect, draw.pieces(stream))
    whole = _reply(dialect, streams=False, inspects=True)
    whole.read_whole(reply)
    _change(whole)
    assert whole.body(), "a damaged reply could not be written anew"
    written = _reply(dialect, streams=True, inspects=True)
    written.feed(stream)
    _change(written)
    assert written.last_events(), "a damaged stream could not be ended"
    for report in (streamed, whole.source.decoder.report):
        sizes = (report.prompt_tokens, report.cached_tokens, report.reply_tokens)
        assert all(size is None or (type(size) is int and size >= 0) for size in sizes), report


def _reply(dialect: Dialect, *, streams: bool, inspects: bool) -> Reply:
    body = {dialect.fields.history: [dialect.message("user", "Go.")], "stream": streams}
    reply = Reply(Envelope.open(dialect, encode(body)).read(Reader(dialect, len)))
    reply.begin(Draft(frozenset({"read"})), Reading(inspects, mends_form=False))
    return reply


def _change(reply: Reply) -> None:
    reply.count_tokens()
    reply.conclude(Closing("More.", reply.draft.calls, Stop.DONE), is_an_answer=True)


def _relayed(
    dialect: Dialect, pieces: list[bytes], *, inspects: bool = False
) -> tuple[bytes, ReplyReport, State]:
    reply = _reply(dialect, streams=True, inspects=inspects)
    sent = b"".join([*map(reply.feed, pieces), reply.end()])
    if reply.source.state is State.COMPLETE:
        sent += reply.last_events() or b""
    return sent, reply.source.decoder.report, reply.source.state
