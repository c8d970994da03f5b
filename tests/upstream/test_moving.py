"""Agents that queue for one server while another is free."""

import pytest

from proxy.pipeline.admit import queueing
from proxy.pipeline.place import moving
from proxy.upstream import load
from proxy.upstream.load import Load
from proxy.upstream.speed import Speed
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import eventually, soon
from tests.support.wires import CHAT, TEXT, assistant, user, words


def turn(name, number):
    return [user(f"{name} {words(300)}"), *[assistant("Done."), user("Go on.")] * number]


@pytest.fixture
async def crowded(upstream, second, serve, monkeypatch):
    """Agents a and b live on the first server, where a now has the slot. The second came up after them."""
    monkeypatch.setattr(queueing, "_RECONSIDER_SECONDS", 0.002)
    upstream.as_llama(4096)
    proxy = await serve(upstream=[upstream.url, second.url])
    home, other = proxy.server.router.routes["default"].servers
    other.health.pass_over("is kept out")
    for name in "ab":
        await proxy.ask(CHAT, turn(name, 0))
    other.health.mark_replied()
    upstream.will(acts.after(gate := Gate()))
    running = proxy.begin(CHAT, turn("a", 1))
    await soon(gate.reached.wait())
    yield proxy, gate, home, other
    gate.open()
    await running


def reads(server, per_second):
    model = server.model("m")
    model.reading = Speed()
    model.reading.note(per_second, 1)


async def test_an_agent_moves_once_it_has_waited_as_long_as_its_prefill_takes_and_stays(crowded, second):
    proxy, gate, home, _ = crowded
    reads(home, 30_000)
    assert CHAT.text(await proxy.ask(CHAT, turn("b", 1))) == TEXT
    gate.open()
    await proxy.ask(CHAT, turn("b", 2))
    assert len(second.asked) == 2


@pytest.mark.parametrize("hindrance", ["a slow prefill", "an agent between turns", "a smaller window"])
async def test_an_agent_stays_with_its_cache(hindrance, crowded, second, monkeypatch):
    proxy, gate, home, other = crowded
    reads(home, 1 if hindrance == "a slow prefill" else 10**9)
    if hindrance == "an agent between turns":
        monkeypatch.setattr(load, "_LEAST_ABSENCE", 1000)
        other.load.note(99, True, moving.monotonic())
    if hindrance == "a smaller window":
        monkeypatch.setattr(other, "known_window", lambda _: 2048)
    looks, is_due = [], moving.Move.is_due
    monkeypatch.setattr(moving.Move, "is_due", lambda *given: looks.append(1) or is_due(*given))
    asking = proxy.begin(CHAT, turn("b", 1))
    await eventually(lambda: len(looks) > 5)
    gate.open()
    assert (CHAT.text(await asking), second.asked) == (TEXT, [])


@pytest.mark.parametrize(
    ("pause", "away", "is_at_work"), [(0, 0.1, True), (0, 1, False), (8, 15, True), (8, 20, False)]
)
def test_an_agent_is_at_work_until_it_has_been_away_for_twice_its_pause(pause, away, is_at_work):
    server = Load()
    for now in (0, pause):
        server.arrive(1, True, now)
        server.leave(1, True, now)
    assert server.at_work(pause + away) == is_at_work


def test_a_batch_of_one_off_requests_is_spread_though_one_server_has_an_agent():
    with_agent, without = Load(), Load()
    with_agent.arrive(0, True, 0)
    for conversation in range(1, 8):
        min(with_agent, without, key=lambda server: server.rank(False, 0)).arrive(conversation, False, 0)
    assert (with_agent.running.total(), without.running.total()) == (4, 4)
