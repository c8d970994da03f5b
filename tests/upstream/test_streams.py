"""However a stream is spelled and wherever it is split, the client gets the same bytes."""

import random
from itertools import pairwise

import pytest

from proxy.relay import sse
from tests.support import acts
from tests.support.wires import CHAT_STREAM, Said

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


def split_at_random(data, chance):
    cuts = sorted(chance.sample(range(1, len(data)), chance.randint(0, 25)))
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]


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


async def test_a_stream_split_anywhere_passes_unchanged_and_its_usage_is_read(streamed, upstream, serve, log):
    proxy, chance = await serve(), random.Random(1)
    for name, spell in SPELLINGS.items():
        data = spell(streamed.events(Said(prompt=15), WITH_USAGE))
        for _ in range(3):
            chunks = split_at_random(data, chance)
            upstream.will(acts.stream(*chunks))
            answer = await proxy.ask(streamed, **WITH_USAGE)
            assert answer.content == data, (name, chunks)
    assert {(line["actual"], line.get("error")) for line in log.requests} == {(15, None)}


async def test_the_usage_that_we_asked_for_is_hidden_wherever_the_stream_is_split(upstream, serve):
    proxy, chance = await serve(), random.Random(2)
    for name in ("plain", "CRLF", "no DONE"):
        for _ in range(5):
            data = SPELLINGS[name](CHAT_STREAM.events(Said(prompt=15), WITH_USAGE))
            upstream.will(acts.stream(*split_at_random(data, chance)))
            assert (await proxy.ask(CHAT_STREAM)).content == SPELLINGS[name](CHAT_STREAM.events(Said()))


async def test_a_stream_cut_short_anywhere_never_looks_whole(streamed, upstream, serve):
    events = streamed.events(Said())
    begun, rest = b"".join(events[:3]), b"".join(events[3:-2])
    proxy, chance = await serve(), random.Random(3)
    for end in chance.sample(range(len(rest)), 12):
        upstream.will(acts.stream(begun + rest[:end]))
        assert "before its answer was whole" in streamed.error(await proxy.ask(streamed))["message"], end
