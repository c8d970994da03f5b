"""A reply that has met the window gets room from a deeper cut of the same history."""

import json
import random

import pytest

from proxy.compactor.overwrites import files_of_draft
from tests.agents import Offline, code, request_of, step, text_of, user, work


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


@pytest.mark.parametrize(
    ("tool", "draft"),
    [
        ("write", '{"path": "src/a.py", "content": "x = 1\\ny = \\"\\u00'),
        ("write", '{"path": "src/a.py", "content": "' + "x = 1\\n" * 900),
        ("bash", '{"command": "cd src && cat > a.py <<E\\nx = 1\\n'),
        ("apply_patch", "*** Begin Patch\n*** Add File: src/a.py\n+x = 1"),
    ],
    ids=["in an escape", "long", "heredoc", "patch"],
)
@pytest.mark.parametrize("raised", [1000, 4000])
async def test_the_file_that_the_draft_rewrites_goes_last(tool, draft, raised):
    texts = {name: code(random.Random(name), 190) for name in "abc"}
    history = [user("Read a.py, b.py and c.py, and rewrite the first.")]
    for number, (name, text) in enumerate(texts.items()):
        history += step(number, "read", {"path": f"src/{name}.py"}, text)
    proxy = Offline(8192, can_continue=True)
    await proxy.follow(history)
    prompt = await proxy.send(history, suffix=1500, raised_reserve=raised, needed=files_of_draft(tool, draft))
    assert texts["a"] in text_of(prompt.request)
    assert prompt.reply_room >= 1000


async def test_for_a_new_file_the_files_in_use_go_last_and_leave_all_the_room():
    proxy, history = (
        Offline(8192, can_continue=True),
        [user("Go."), *work(30), *work(5, 1, lines=80, first=30)],
    )
    await proxy.follow(history)
    prompt = await proxy.send(history, suffix=2500, raised_reserve=2000, needed={"new.py"})
    assert prompt.reply_room >= 2000
    assert prompt.request.body["messages"][-6:] == history[-6:]


def test_a_draft_with_no_path_yet_is_of_the_file_that_it_is_most_like():
    texts = {name: code(random.Random(name), 190) for name in "abcd"}
    reads = [step(number, "read", {"path": f"{name}.py"}, texts[name]) for number, name in enumerate("abc")]
    timeline = request_of([user("Go."), *(message for read in reads for message in read)]).timeline
    drafts = [json.dumps({"content": texts[name].replace("value", "amount")})[:1500] for name in "ad"]
    assert [files_of_draft("write", draft, timeline) for draft in drafts] == [{"a.py"}, set()]


@pytest.mark.parametrize("raised", [4000, 20_000])
async def test_no_wish_for_room_takes_the_newest_result(raised):
    history = [user("Go."), *work(20), *step(900, "move", {}, "Move 13 is due. " * 15)]
    prompt = await Offline(8192, can_continue=True).send(history, suffix=4000, raised_reserve=raised)
    assert prompt.request.body["messages"][-2:] == history[-2:]
    assert prompt.reply_room >= 2000


async def test_the_cut_of_a_continued_reply_lasts_while_a_short_reply_fits():
    proxy, history = Offline(4096, can_continue=True), [user("Go."), *work(7)]
    deeper = await proxy.send(history, suffix=1100, raised_reserve=1100)
    write = step(900, "write", {"path": "a.py", "content": code(random.Random(0), 180)}, "Written.")
    following = await proxy.send(history + write)
    assert following.count.tokens > following.budget.trigger
    assert following.cut == deeper.cut
