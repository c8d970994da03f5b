"""The first request in line waits at a server with one slot, so that the slot never stands idle."""

import asyncio

import pytest

from tests.support import acts
from tests.support.acts import End, Gate
from tests.support.proxy import changes, eventually, soon
from tests.support.wires import CHAT, CHAT_STREAM, TEXT, assistant, user, words

_OPENING = 1000  # tokens


def history(agent, turn):
    """Return the history with which an agent asks for its reply number `turn`, counted from 0."""
    later = ([assistant(f"{agent} did {n}."), user("Go on.")] for n in range(turn))
    return [user(f"{agent} {words(_OPENING)}"), *(message for pair in later for message in pair)]


def from_the_cache(text=TEXT):
    return lambda request: acts.reply(text, cached=request.tokens - 1)


@pytest.fixture
async def behind_a_reply(upstream, serve):
    """Gives a function that starts a proxy whose only slot is in the middle of agent a's reply.

    Agents a and b have each had two turns, whose prompts were restored. The function returns the proxy, and
    a function that lets the reply end.
    """

    async def start(**settings):
        upstream.as_llama(8192)
        upstream.usually = from_the_cache()
        proxy = await serve(**settings)
        for turn in range(2):
            for agent in "ab":
                await proxy.ask(CHAT_STREAM, history(agent, turn))
        upstream.will(acts.interrupted(gate := Gate()))
        running = proxy.begin(CHAT_STREAM, history("a", 2))
        await soon(gate.reached.wait())
        upstream.received.clear()

        async def end_reply():
            gate.open()
            assert CHAT_STREAM.text(await running) == TEXT

        return proxy, end_reply

    return start


async def test_the_next_request_reaches_the_server_during_a_reply_and_once(behind_a_reply, upstream, log):
    proxy, end_reply = await behind_a_reply()
    upstream.will(from_the_cache("For b."))
    asking = proxy.begin(CHAT_STREAM, history("b", 2))
    await eventually(lambda: upstream.asked)
    assert proxy.waiting == 1

    await end_reply()
    assert (CHAT_STREAM.text(answer := await asking), changes(answer)) == ("For b.", [])
    assert [asked.history for asked in upstream.asked] == [history("b", 2)]
    await eventually(lambda: len(log.requests) == 6)
    assert [line.get("sent_ahead") for line in log.requests] == [*[None] * 5, True]


@pytest.mark.parametrize(
    ("wire", "messages", "cap"),
    [
        (CHAT_STREAM, history("c", 0), None),
        (CHAT_STREAM, [*history("b", 2), *CHAT.work(40)[1:]], None),
        (CHAT_STREAM, [*history("b", 2), *CHAT.work(1, size=3000)[1:]], None),
        (CHAT, history("b", 2), 16),
    ],
    ids=["a first turn", "a new cut", "a large result", "no stream"],
)
async def test_a_request_that_would_waste_much_if_its_client_left_is_not_sent_ahead(
    wire, messages, cap, behind_a_reply, upstream
):
    proxy, end_reply = await behind_a_reply()
    asking = proxy.begin(wire, messages, cap=cap)
    await eventually(lambda: proxy.waiting)
    await proxy.get("/v1/models")  # a request that had been sent ahead would arrive before this one
    assert not upstream.asked

    await end_reply()
    assert wire.text(await asking) == TEXT


@pytest.mark.parametrize(
    "failure",
    [acts.answer(b"<h1>Gateway Time-out</h1>", 504, "text/html"), [End.RESET]],
    ids=["a gateway's time-out", "a lost connection"],
)
async def test_a_failure_while_waiting_at_the_server_is_replayed(failure, behind_a_reply, upstream, log):
    proxy, end_reply = await behind_a_reply()
    upstream.will(failure)
    asking = proxy.begin(CHAT_STREAM, history("b", 2))
    await eventually(lambda: upstream.asked and upstream.busy == 1)

    await end_reply()
    assert (CHAT_STREAM.text(answer := await asking), changes(answer)) == (TEXT, ["replay:1"])
    assert [asked.history for asked in upstream.asked] == [history("b", 2)] * 2
    assert not log.warnings


async def test_a_rejection_that_the_wait_cannot_have_caused_is_passed_on(behind_a_reply, upstream):
    proxy, end_reply = await behind_a_reply()
    upstream.will(acts.reject("Invalid API Key", 401))
    asking = proxy.begin(CHAT_STREAM, history("b", 2))
    await eventually(lambda: upstream.asked)

    await end_reply()
    assert ((await asking).status_code, len(upstream.asked)) == (401, 1)


@pytest.mark.parametrize("has_headers", [False, True], ids=["before its status", "after its status"])
async def test_a_client_that_leaves_takes_its_request_off_the_server(has_headers, behind_a_reply, upstream):
    """Newer builds of llama-server send the status as soon as they have queued a stream."""
    proxy, end_reply = await behind_a_reply()
    upstream.will(acts.stream(gate := Gate()) if has_headers else acts.after(gate := Gate()))
    asking = proxy.begin(CHAT_STREAM, history("b", 2))
    await soon(gate.reached.wait())

    asking.cancel()
    await soon(gate.abandoned.wait())
    await end_reply()


async def test_the_wait_at_the_server_does_not_count_towards_the_time_out(behind_a_reply, upstream):
    proxy, end_reply = await behind_a_reply(answer_timeout=0.1)
    upstream.will(acts.after(gate := Gate()))
    asking = proxy.begin(CHAT_STREAM, history("b", 2))
    await soon(gate.reached.wait())
    await asyncio.sleep(0.2)

    await end_reply()
    gate.open()
    assert CHAT_STREAM.text(await asking) == TEXT
    assert len(upstream.asked) == 1
