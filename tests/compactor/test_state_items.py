"""Items that carry state, and reasoning that is signed."""

import json
import random

import pytest

from proxy.dialects import MESSAGES, RESPONSES
from tests.agents import Offline, assistant, prose, spoken_in, text_of, turns, user, work

SUMMARY = {"type": "compaction", "content": f"The task is to port the parser. {prose(random.Random(0), 300)}"}


def summarised(before, after, block=SUMMARY):
    body = spoken_in(
        MESSAGES, [user("Go."), *work(before), assistant("Ready."), user("Go on."), *work(after, 1, first=99)]
    )
    body["messages"][2 * before + 1]["content"].insert(0, block)
    return body


async def test_what_precedes_the_providers_compaction_does_not_count():
    assert (await Offline(8192).send(summarised(60, 3), MESSAGES)).request.raw


async def test_a_compaction_that_failed_hides_nothing():
    assert (await Offline(8192).send(summarised(60, 3, SUMMARY | {"content": None}), MESSAGES)).cut


async def test_a_cut_keeps_the_providers_compaction_and_spends_nothing_before_it():
    sent = (await Offline(8192).send(summarised(60, 40), MESSAGES)).request.body["messages"]
    assert sent[0]["content"][0] == SUMMARY
    assert "left out" in json.dumps(sent[1])
    assert "module_0_" not in json.dumps(sent)


@pytest.mark.parametrize("place", [0, 1, 9])
@pytest.mark.parametrize(
    "item",
    [
        {"type": "compaction", "encrypted_content": "sealed" * 300},
        {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "deploy"}]},
        {"type": "configuration_update", "reasoning": {"effort": "low"}},
    ],
    ids=lambda item: item["type"],
)
async def test_a_state_item_stays_when_its_step_goes(item, place):
    items = spoken_in(RESPONSES, [user("Go."), *work(90)])["input"]
    items.insert(place, item)
    prompt = await Offline(4096).send({"input": items}, RESPONSES)
    assert prompt.request.body["input"].count(item) == 1
    assert prompt.count.tokens <= 3072


async def test_the_result_that_loaded_a_tool_stays():
    body = spoken_in(MESSAGES, [user("Go."), *work(90)])
    body["messages"][4]["content"][0]["content"] = [{"type": "tool_reference", "tool_name": "deploy"}]
    assert "deploy" in text_of((await Offline(4096).send(body, MESSAGES)).request)


async def test_each_signed_block_that_is_sent_follows_the_prompt_that_it_was_signed_under():
    proxy, signed, checked = Offline(4096), {}, 0
    for number, history in enumerate(turns([user("Go."), *work(40)])):
        body = spoken_in(MESSAGES, history)
        for turn, message in enumerate(body["messages"][1::2]):
            kind = "redacted_thinking" if turn % 3 == 0 else "thinking"
            message["content"].insert(0, {"type": kind, "thinking": "Hm.", "signature": str(turn)})
        proxy = Offline(4096) if number == 25 else proxy
        prompt = await proxy.send(body, MESSAGES)
        sent = signed[str(number)] = prompt.request.body["messages"]
        for index, message in enumerate(sent):
            if signature := message["content"][0].get("signature"):
                assert signed[signature] == sent[:index]
                checked += bool(prompt.cut)
    assert checked > 10


async def test_signed_blocks_that_a_gateway_carries_in_chat_go_too():
    blocks = {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "abc"}]}
    messages = [message | blocks if message["role"] == "assistant" else message for message in work(40)]
    assert b"signature" not in (await Offline(4096).send([user("Go."), *messages])).request.encode()
