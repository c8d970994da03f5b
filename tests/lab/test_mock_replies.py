"""The mock upstream's thinking and calls are what the official SDKs expect of OpenAI and Anthropic."""

import asyncio

import httpx

from lab import sdk
from tests.support import acts

CALLS = [("read", {"path": "src/wörld.py"}), ("bash", {"command": "ls"})]


async def ask(upstream, wire):
    return await asyncio.to_thread(sdk.ask, upstream.url, wire.name, sdk.Question("Go."), stream=wire.streams)


async def test_thinking_text_and_calls_are_read_back(upstream, wire):
    upstream.usually = acts.reply("Reading both.", thinking="I need two things.", calls=CALLS, prompt=10)

    calls = [sdk.Call(*call) for call in CALLS]
    expected = sdk.Answer("Reading both.", "I need two things.", calls, "calls", sdk.Usage(10, 4))
    assert await ask(upstream, wire) == expected
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        answer = await client.post(upstream.url + wire.path, json=wire.body())
    assert (wire.text(answer), wire.calls(answer)) == ("Reading both.", CALLS)


async def test_half_a_call_ends_as_cut(upstream, wire):
    upstream.will(acts.reply("", calls=[("read", '{"path": "sr')], cut_off=True, is_incomplete=True))

    answer = await ask(upstream, wire)
    assert (answer.text, answer.ending, [call.name for call in answer.calls]) == ("", "cut", ["read"])
