"""A conversation's cuts, as the page, the log and `explain` describe them."""

import asyncio
import json
import random
import re

import pytest

from proxy.commands.cli import main
from proxy.compactor.cut import Cut, Fate, KeptStep, Reason
from proxy.compactor.description import Run, describe
from proxy.conversation.cut_history import CutHistory
from tests import agents
from tests.status.seeing import once, the_row
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import changes, soon
from tests.support.wires import CHAT, assistant, user


@pytest.fixture
async def proxy(serve, upstream):
    upstream.as_llama(4096)
    return await serve()


async def map_of(proxy, cut):
    return (await proxy.get(f"/elbowroom/cuts/{cut['id']}.json")).json()


async def test_the_map_says_what_the_server_got(whole, proxy, upstream, log):
    history = whole.work(30)
    answer = await proxy.ask(whole, history)
    [cut] = (await the_row(proxy))["cuts"]
    found, sent = await map_of(proxy, cut), upstream.asked[-1]

    assert f"compact:{cut['before']}>{cut['after']}" in changes(answer) and cut["in_force"]
    assert (cut["whole"] + cut["shortened"], cut["gone"]) == (len(sent.history), 61 - len(sent.history))
    assert sum(row["count"] for row in found["messages"]) == 61
    for row in found["messages"]:
        if row["role"] == "tool":
            step = (row["number"] - 3) // 2
            assert (f"call{step:05}" not in sent.prompt) == (row["fate"] == "gone")
    assert [(group["role"], group["tools"]) for group in found["groups"]] == [
        ("user", []),
        ("assistant", ["read"]),
        ("tool", ["read"]),
    ]
    assert f"{cut['whole']} whole, {cut['shortened']} shortened, {cut['gone']} gone" in log.text
    assert not re.search("word|src/|failing", json.dumps(found))


async def test_explain_and_the_page_give_each_message_the_same_fate(serve, upstream, tmp_path, capsys):
    proxy, body = await serve(context_window=4096), CHAT.body(CHAT.work(60))
    await proxy.post(CHAT.path, body)
    found = await map_of(proxy, (await the_row(proxy))["cuts"][0])
    (saved := tmp_path / "request.json").write_text(json.dumps(body))
    assert await asyncio.to_thread(main, ["explain", str(saved), "--window", "4096"]) == 0
    explained = re.findall(r"^ +(\d+)  (whole|shortened|gone) ", capsys.readouterr().out, re.MULTILINE)
    assert explained == [(str(row["number"]), row["fate"]) for row in found["messages"] if row["role"]]


async def test_a_cut_outlives_the_interruption_of_its_request(proxy, upstream):
    await proxy.ask(CHAT, CHAT.work(2))
    upstream.will(acts.after(gate := Gate()))
    asking = proxy.begin(CHAT, CHAT.work(30))
    await soon(gate.reached.wait())
    asking.cancel()
    interrupted = await once(lambda: the_row(proxy), lambda row: row["failure"])
    await proxy.ask(CHAT, CHAT.work(30))
    assert interrupted["failure"]["error"] == "client_left"
    row = await the_row(proxy)
    [unused] = interrupted["cuts"]
    assert (unused["in_force"], unused["first_used"]) == (False, None)
    assert row["cuts"] == [unused | {"in_force": True, "first_used": 2}]
    assert (row["cut_count"], [turn["compacted"] for turn in row["turns"]]) == (1, [False, True])


async def test_a_rewind_shows_the_cut_that_is_then_in_force(proxy):
    async def in_force_after(history, **fields):
        await proxy.ask(CHAT, history, **fields)
        return [cut["in_force"] for cut in (await the_row(proxy))["cuts"]]

    another_way = [assistant("Another way."), user("Go on.")]
    assert await in_force_after(CHAT.work(1)) == []
    assert await in_force_after(CHAT.work(20)) == [True]
    assert await in_force_after(CHAT.work(40)) == [False, True]
    assert await in_force_after(CHAT.work(21) + another_way) == [True, False]
    tool = {"type": "function", "function": {"name": "grep", "parameters": {}}}
    assert await in_force_after(CHAT.work(21) + another_way * 2, tools=[tool]) == [True, False]
    assert await in_force_after(CHAT.work(5)) == [False, False]


async def test_a_replay_that_cuts_deeper_is_one_cut(serve, upstream):
    upstream.listed_window, upstream.window = 8192, 1536
    proxy = await serve()
    answer = await proxy.ask(CHAT, CHAT.work(60))
    row = await the_row(proxy)
    [cut] = row["cuts"]
    assert f"compact:{cut['before']}>{cut['after']}" in changes(answer)
    assert (len(upstream.asked) > 1, row["cut_count"], row["turn_count"]) == (True, 1, 1)


async def test_a_map_of_thousands_of_messages_is_small_and_counts_them_all():
    history = [agents.system(), agents.user("The task.")]
    for number in range(3000):
        history += agents.step(number, f"tool_{number}_" + "n" * 500, {}, f"{number} " * 60)
    prompt = await agents.Offline(8192).send(history)
    every_other = tuple(KeptStep(step.start, step.stop, Reason.RECENT, 1) for step in prompt.uncut.steps[::2])
    await (cuts := CutHistory("")).note(prompt.uncut, Cut(every_other), 1, before=None, after=0)
    [record] = cuts.latest
    rows, groups = record.map.rows, record.map.groups.values()

    assert len(record.packed_map) < 10_000
    assert sum(row.count if isinstance(row, Run) else 1 for row in rows) == 6002
    assert sum(each.whole + each.shortened + each.gone for each in groups) == 6002
    assert len(rows) < 500 and len(groups) < 30


@pytest.mark.parametrize("seed", range(20))
async def test_what_is_not_gone_is_what_is_sent(seed):
    history = agents.random_history(random.Random(seed), 40)
    request, prompt = agents.request_of(history), await agents.Offline(8192).send(history)
    kept = [message for message in describe(request.timeline, prompt.cut) if message.fate is not Fate.GONE]
    assert [message.role for message in kept] == [entry.role for entry in prompt.request.history.entries]
