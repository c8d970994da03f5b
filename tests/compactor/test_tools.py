"""Tool lists that would crowd out the work."""

import json
import random
from itertools import pairwise

import pytest

from proxy.dialects import CHAT, DIALECTS, MESSAGES
from proxy.errors import Failure
from tests.agents import Offline, prose, spoken_in, step, system, turns, user, work


def tool(name, words, dialect=CHAT):
    rng = random.Random(name)

    def text(count):
        return " ".join(prose(rng, 10) for _ in range(count // 10))

    mode = {"type": "string", "enum": ["fast", "safe"], "description": text(40)}
    options = {"type": "object", "default": {"description": text(40)}, "properties": {"default": mode}}
    schema = {
        "type": "object",
        "properties": {"description": {"type": "string", "description": text(40)}, "options": options},
        "required": ["description"],
    }
    named = {"name": name, "description": text(words)}
    if dialect is MESSAGES:
        return named | {"input_schema": schema}
    function = named | {"parameters": schema}
    return {"type": "function"} | ({"function": function} if dialect is CHAT else function)


def body(messages, tools, dialect=CHAT):
    return spoken_in(dialect, [system(), *messages]) | {"tools": tools}


def less_descriptions(value, key=None):
    if isinstance(value, list):
        return list(map(less_descriptions, value))
    if not isinstance(value, dict) or (key == "default" and "type" not in value):
        return value
    return {
        k: less_descriptions(v, k) for k, v in value.items() if k != "description" or not isinstance(v, str)
    }


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
@pytest.mark.parametrize("seed", range(4))
async def test_only_descriptions_go_and_only_at_a_cut(dialect, seed):
    rng = random.Random(seed)
    names = ["read", *(f"mcp_{number}" for number in range(rng.randrange(20, 45)))]
    tools, proxy = [tool(name, rng.choice([20, 300, 900]), dialect) for name in names], Offline(16384)
    histories = turns([user("Go."), *work(40)])
    prompts = [await proxy.send(body(history, tools, dialect), dialect) for history in histories]

    for prompt in prompts:
        assert prompt.count.tokens <= 12288
        assert less_descriptions(prompt.request.body["tools"]) == less_descriptions(tools)
    for before, after in pairwise(prompts):
        assert after.compacted_from or after.request.body["tools"] == before.request.body["tools"]
    assert len({json.dumps(prompt.request.body["tools"]) for prompt in prompts}) <= 3
    assert sum(prompt.compacted_from is not None for prompt in prompts) <= 7
    assert any(change.startswith("tools:") for change in prompts[-1].cut.changes)


async def test_long_unused_descriptions_go_first_and_used_ones_last():
    tools = [tool("read", 2500), tool("brief", 30), *(tool(f"long_{number}", 1500) for number in range(5))]
    read, brief, long, *_ = (await Offline(16384).send(body([user("Go."), *work(20)], tools))).request.body[
        "tools"
    ]
    assert read == tools[0]
    assert brief["function"]["description"].startswith(tools[1]["function"]["description"][:80])
    assert long["function"]["description"].endswith(". \u2026")


async def test_a_tool_gets_its_description_back_once_it_is_used():
    tools, proxy = [tool(f"mcp_{number}", 900) for number in range(20)], Offline(16384)
    histories = turns([user("Go."), *step(99, "mcp_3", {}, "Done."), *work(30)])
    first, *_, last = [
        (await proxy.send(body(history, tools))).request.body["tools"] for history in histories
    ]
    assert first[3] != tools[3] == last[3]


@pytest.mark.parametrize(("window", "count", "steps"), [(16384, 4, 60), (65536, 25, 200), (16384, 10, 1)])
async def test_a_list_that_leaves_room_or_a_request_that_fits_is_never_touched(window, count, steps):
    tools = [tool(f"mcp_{number}", 600) for number in range(count)]
    prompt = await Offline(window).send(body([user("Go."), *work(steps)], tools))
    assert prompt.request.body["tools"] == tools
    assert bool(prompt.cut) == (steps > 1)


async def test_a_first_request_loses_nothing_but_descriptions():
    sent = body([user("Say hello.")], [tool(f"mcp_{number}", 900) for number in range(30)])
    assert (await Offline(8192).send(sent)).request.body["messages"] == sent["messages"]


async def test_a_cut_is_not_applied_to_another_tool_list():
    proxy, history = Offline(16384), [user("Go."), *work(40)]
    await proxy.send(body(history, [tool(f"mcp_{number}", 900) for number in range(20)]))
    assert (await proxy.send(body(history, [tool("read", 300)]))).request.body["tools"] == [tool("read", 300)]


async def test_tools_that_cannot_fit_are_named_with_a_window_that_would_do():
    sent = body([user("Say hello.")], [tool(f"mcp_{number}", 100) for number in range(100)])
    with pytest.raises(Failure, match=r"the 100 tools \d+ .* or a window of (\d+)\.") as refusal:
        await Offline(8192).send(sent)
    enough = int(refusal.value.message.rstrip(".").split()[-1])
    assert (await Offline(enough).send(sent)).count.tokens < enough - 4096


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
@pytest.mark.parametrize(
    ("before", "after"), [((), (0, 0)), ((), (5,)), ((), (20,)), ((0, 3), ()), ((0,), (9,))]
)
async def test_deferred_tools_come_and_go_and_the_others_stay_as_they_were(dialect, before, after):
    proxy, history, shown = Offline(16384), [user("Go."), *work(40)], []
    for places in (before, after):
        tools = [tool(f"mcp_{number}", 60 * number, dialect) for number in range(20)]
        for number, place in enumerate(places):
            tools.insert(place, tool(f"later_{number}", 300, dialect) | {"defer_loading": True})
        sent = (await proxy.send(body(history, tools, dialect), dialect)).request.body["tools"]
        assert less_descriptions(sent) == less_descriptions(tools)
        assert all(each in sent for each in tools if "defer_loading" in each)
        shown.append([each for each in sent if "defer_loading" not in each])
        assert sent != tools
    assert shown[0] == shown[1]
