"""Claude Code's checksum is held still for a local server. No other value is ever changed."""

import pytest

from tests.agents import system
from tests.support import acts
from tests.support.wires import CHAT

BILLING = "x-anthropic-billing-header: cc_version=2.1.0; cc_entrypoint=cli; cch={};\nYou edit code."


async def prompts(proxy, upstream, wire, tops):
    """The system prompt that the upstream gets in each turn of one conversation."""
    field = {"responses": "instructions", "messages": "system"}.get(wire.name)
    for steps, top in enumerate(tops):
        history = wire.work(steps, size=5)
        await (
            proxy.ask(wire, history, **{field: top}) if field else proxy.ask(wire, [system(top), *history])
        )
    return [request.json[field] if field else request.history[0]["content"] for request in upstream.asked]


async def test_the_billing_line_is_still_from_the_first_turn(serve, upstream, whole):
    upstream.as_llama(8192)

    sent = await prompts(await serve(), upstream, whole, [BILLING.format(f"a{n}f00") for n in range(3)])

    assert sent == [BILLING.format("xxxxx")] * 3


async def test_so_it_is_for_a_local_server_of_another_kind(serve, upstream):
    listed = {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 8192}]}
    upstream.will(*[acts.answer(listed)] * 20, at="/v1/models")

    sent = await prompts(await serve(), upstream, CHAT, [BILLING.format("a1f00")])

    assert sent == [BILLING.format("xxxxx")]


async def test_a_provider_gets_the_billing_line_as_it_was(serve, upstream, whole):
    tops = [BILLING.format(f"a{n}f00") for n in range(5)]

    assert await prompts(await serve(), upstream, whole, tops) == tops


@pytest.mark.parametrize(
    "line",
    ["You work at HEAD: {0}e2d880, tokens left: 8{0}500", "nonce: {0}e4f-09ab", "Mind the cch={0}1f00 flag."],
)
async def test_any_other_value_reaches_the_model_however_often_it_changes(serve, upstream, whole, line):
    upstream.as_llama(8192)
    tops = [f"{line.format(turn)}\nYou edit code." for turn in range(6)]

    assert await prompts(await serve(), upstream, whole, tops) == tops
