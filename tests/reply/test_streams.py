"""However a stream is spelled and wherever it is split, the client gets the same bytes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.reply import sse
from proxy.reply.source import State
from tests.reply.exchange import begun, relayed
from tests.strategies import pieces_of
from tests.support import acts
from tests.support.wires import CHAT_STREAM, STREAMED, Said

WITH_USAGE = {"stream_options": {"include_usage": True}}
SPELLINGS = {
    "plain": lambda events: b"".join(events),
    "CRLF": lambda events: b"".join(events).replace(b"\n", b"\r\n"),
    "CR": lambda events: b"".join(events).replace(b"\n", b"\r"),
    "comments": lambda events: b": hello\n\n".join([b"", *events, b": bye\n"]),
    "BOM, no spaces": lambda events: b"\xef\xbb\xbf" + b"".join(events).replace(b"data: ", b"data:"),
    "spare lines": lambda events: b"\n".join([*events, b""]),
    "no last blank line": lambda events: b"".join(events).rstrip(),
    "no DONE": lambda events: b"".join(events).removesuffix(b"data: [DONE]\n\n"),
}


apis = st.sampled_from(STREAMED)
CALLS = [("read", {"path": "a.py"}), ("write", {"path": "b.py", "content": "x\n"})]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_framer_finds_the_same_events_at_every_split(spelling):
    events = CHAT_STREAM.events(Said())
    data = SPELLINGS[spelling](events)
    expected = [event[6:-2] for event in events if event[6:-2] in data]

    for chunks in [*([data[:at], data[at:]] for at in range(len(data))), [bytes([byte]) for byte in data]]:
        framer = sse.Framer()
        found = [event for chunk in chunks for event in sse.split(framer.feed(chunk))] + [bytes(framer.rest)]
        assert b"".join(found) == data
        assert list(filter(None, map(sse.data_of, found))) == expected


@given(apis, st.sampled_from(list(SPELLINGS)), st.booleans(), st.data())
def test_a_stream_split_anywhere_passes_unchanged_and_its_usage_is_read(wire, spelling, inspects, data):
    reply = begun(wire, inspects=inspects)
    stream = SPELLINGS[spelling](wire.events(Said(prompt=15, thinking="Hm.", calls=CALLS), WITH_USAGE))
    assert relayed(reply, data.draw(pieces_of(stream))) == stream
    assert (reply.source.state, reply.source.decoder.report.prompt_tokens) == (State.COMPLETE, 15)


@given(
    apis,
    st.sampled_from(["text", "thinking"]),
    st.text(alphabet='ab"\\\n é,:}', min_size=1) | st.just("content" * 9),
)
def test_the_draft_is_the_same_whether_events_come_one_by_one_or_together(wire, field, words):
    events = wire.events(Said(**{"text": "x", field: words * 3}, calls=[("write", {"content": words * 3})]))
    drafts = []
    for pieces in (events, [b"".join(events)]):
        relayed(reply := begun(wire, inspects=True), pieces)
        drafts.append((reply.draft.thinking, reply.draft.text, reply.draft.calls, reply.source.progress))
    assert drafts[0] == drafts[1]
    assert words * 3 in drafts[0]


@given(st.sampled_from(["plain", "CRLF", "no DONE"]), st.data())
def test_the_usage_that_we_asked_for_is_hidden_wherever_the_stream_is_split(spelling, data):
    spell, reply = SPELLINGS[spelling], begun(CHAT_STREAM, hides_usage=True)
    pieces = data.draw(pieces_of(spell(CHAT_STREAM.events(Said(prompt=15), WITH_USAGE))))
    assert relayed(reply, pieces) == spell(CHAT_STREAM.events(Said()))


@given(apis, st.data())
def test_a_stream_cut_short_anywhere_never_looks_whole(api, data):
    events, reply = api.events(Said()), begun(api)
    rest = b"".join(events[3:-2])
    relayed(reply, [*events[:3], rest[: data.draw(st.integers(0, len(rest)))]])
    assert reply.source.state is State.BROKEN


async def test_each_spelling_passes_through_the_sockets_in_pieces(streamed, upstream, serve, log):
    proxy = await serve()
    for name, spell in SPELLINGS.items():
        data = spell(streamed.events(Said(prompt=15), WITH_USAGE))
        upstream.will(acts.stream(*(data[start : start + 61] for start in range(0, len(data), 61))))
        assert (await proxy.ask(streamed, **WITH_USAGE)).content == data, name
    assert {(line["actual"], line.get("error")) for line in log.requests} == {(15, None)}
