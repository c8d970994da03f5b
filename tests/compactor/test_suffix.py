"""A reply that has met the window gets room from a deeper cut of the same history."""

import pytest

from tests.agents import Offline, step, user, work


@pytest.mark.parametrize("before", [0, 40])
async def test_the_cut_leaves_the_suffix_its_room_and_serves_the_next_turn(before):
    proxy, history = Offline(8192), [user("Go."), *work(before, 1, first=100), *work(15)]
    await proxy.follow(history)
    deeper = await proxy.send(history, suffix=3000, raised_reserve=2500)
    assert deeper.count.tokens <= 8192 - 5500
    assert deeper.reply_room >= 2500
    assert deeper.request.body["messages"][-1] == history[-1]
    following = await proxy.send(history + step(900, "write", {"path": "a", "content": "x " * 3000}, "OK"))
    assert following.cut == deeper.cut


async def test_a_short_note_takes_its_room_from_the_reserve():
    history = [user("Go."), *work(13)]
    plain, noted = [await Offline(8192).send(history, suffix=suffix) for suffix in (0, 900)]
    assert plain.count.tokens + 900 > plain.budget.trigger
    assert not noted.cut
    assert noted.reply_room == plain.reply_room - 900
