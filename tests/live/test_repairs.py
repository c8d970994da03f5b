"""Histories and schemas that a real llama-server refuses, under real chat templates."""

import json
import random
from contextlib import ExitStack
from functools import cache

import httpx
import pytest

from lab.llama import llama_server
from lab.puppet import puppet
from tests.agents import assistant, call, calling, result, system, user
from tests.support.flawed import in_api, messy_history, picture, text, tool
from tests.support.proxy import changes
from tests.support.wires import CHAT, RESPONSES, WHOLE, words

PATH = {"type": "object", "properties": {"path": {"type": "string"}}}
ASK = user("Fix the parser.")
STEP = [calling(call("call_1", "read", {})), result("call_1", "x = 1")]


@pytest.fixture(scope="module")
def url_of():
    with ExitStack() as stack:
        yield cache(
            lambda name: stack.enter_context(llama_server("noise", name, "-c", "4096", "-np", "1")).url
        )


async def cured(proxy, url, wire, history, **fields):
    """Return the repairs for a request that the server refuses, and check that the next needs no replay."""
    assert httpx.post(url + wire.path, json=wire.body(history, cap=1, **fields)).is_error
    first, second = [await proxy.ask(wire, history, cap=1, **fields) for _ in range(2)]
    assert first.status_code == 200, first.text
    assert changes(second) == [change for change in changes(first) if not change.startswith("replay")]
    return changes(first)


@pytest.mark.parametrize("template", ["mistral_nemo", "qwen3_8", "llama3_1"])
async def test_any_mix_of_flaws_gets_a_reply(serve, url_of, template):
    proxy, repairs = await serve(upstream=url_of(template)), set()
    for seed in range(6):
        wire, messages = WHOLE[seed % 3], messy_history(random.Random(seed), 5, size=1)

        answer = await proxy.ask(
            wire, in_api(wire, messages), cap=1, model=f"m{seed}", tools=[tool(wire, PATH)]
        )

        assert answer.status_code == 200, (seed, answer.text)
        assert wire is RESPONSES or "replay:" not in str(changes(answer)) or "replay:1" in changes(answer)
        repairs.update(changes(answer))
    assert "replay:1" in repairs


@pytest.mark.parametrize(
    ("template", "history", "needed"),
    [
        ("qwen3_8", [system(), system(), ASK, ASK, *STEP, ASK], ["system"]),
        ("qwen3_8", [ASK, {"role": "assistant", "reasoning_content": "Hm."}, ASK, *STEP], ["empty"]),
        ("qwen3_8", [ASK, *STEP, assistant("One."), assistant("Two.")], ["turns"]),
        ("qwen3_8", [system()], ["turns"]),
        ("mistral_nemo", [ASK, *STEP, *STEP], ["ids"]),
        ("mistral_nemo", [system(), system(), ASK, *STEP, ASK], ["system", "turns", "ids"]),
        ("gemma3", [system(), ASK, ASK], ["turns"]),
    ],
)
async def test_only_what_the_template_needs_is_repaired(serve, url_of, template, history, needed):
    made = await cured(await serve(upstream=url_of(template)), url_of(template), CHAT, history)

    assert made == [*(f"repair:{name}" for name in needed), "replay:1"]


async def test_a_history_of_system_messages_alone_gets_a_reply(serve, url_of, whole):
    url = url_of("mistral_nemo")

    assert "repair:system" in await cured(await serve(upstream=url), url, whole, [system(), system()])


async def test_a_template_with_no_tools_says_so(serve, url_of, whole):
    proxy = await serve(upstream=url_of("gemma3"))

    answer = await proxy.ask(whole, in_api(whole, [ASK, *STEP]), cap=1, tools=[tool(whole, PATH)])

    assert answer.status_code == 400
    assert "no support for tool calls" in whole.error(answer)["message"]


async def test_a_template_that_has_tools_and_fails_on_them_gives_its_own_error(serve, url_of, whole):
    url, history = url_of("mistral_medium_3_5"), in_api(whole, [ASK, *STEP])

    answer = await (await serve(upstream=url)).ask(whole, history, cap=1, tools=[tool(whole, PATH)])

    assert "Not enough arguments provided to macro" in whole.error(answer)["message"]


@pytest.mark.parametrize(
    "refused",
    [
        {"type": "string", "pattern": "\\S"},
        {"type": "string", "pattern": "^\\p{L}+$"},
        {"type": "array", "items": {"$ref": "#/$defs/Tag"}, "$defs": {"Tag": {"type": "string"}}},
        {"type": "array", "items": True},
        {"type": "object", "properties": {"shape": True, "never": False}},
        {"type": "array", "prefixItems": [True], "items": False},
    ],
    ids=["unanchored", "unicode class", "nested definitions", "any item", "any property", "tuple"],
)
async def test_a_schema_that_the_grammar_refuses_is_loosened(serve, url_of, whole, refused):
    url, schema = (
        url_of("qwen3_8"),
        {"type": "object", "properties": {"tags": {"type": "array", "items": refused}}},
    )

    proxy, tools = await serve(upstream=url), [tool(whole, schema)]
    if whole is RESPONSES and "p{L}" in str(refused):
        # The error does not name the pattern, and this build can't render a Responses request to confirm it.
        assert changes(await proxy.ask(whole, [ASK], cap=1, tools=tools)) == ["repair:schema", "replay:2"]
    else:
        assert await cured(proxy, url, whole, [ASK], tools=tools) == ["repair:schema", "replay:1"]


async def test_a_property_whose_schema_is_true_takes_any_value(serve):
    reply = "I pass it on.\n</think>\n\n<tool_call>\n<function=read>\n<parameter=shape>\n{}\n</parameter>\n"
    tools = [tool(CHAT, {"type": "object", "properties": {"shape": True}, "required": ["shape"]})]
    with puppet(lambda _: "", "qwen3_8", "-c", "2048", "-np", "1") as server:
        proxy = await serve(upstream=server.url)
        for value in (5, "five", [5], {"n": 5}):
            said = reply.format(json.dumps(value)) + "</function>\n</tool_call>"
            server.play(lambda _, said=said: said)
            answer = await proxy.ask(CHAT, [ASK], cap=200, tools=tools)
            (made,) = answer.json()["choices"][0]["message"]["tool_calls"]
            assert json.loads(made["function"]["arguments"]) == {"shape": value}


async def test_an_image_for_a_model_without_vision(serve, url_of, whole):
    url, shown = url_of("qwen3_8"), user([text(whole, "What is this?"), picture(whole)])

    assert await cured(await serve(upstream=url), url, whole, [shown]) == ["repair:media", "replay:1"]


@pytest.mark.parametrize(
    ("items", "needed"),
    [
        (
            [RESPONSES.call("c1", "{}"), RESPONSES.result("c1", [{"type": "output_text", "text": "x"}])],
            "parts",
        ),
        ([assistant("With no type."), ASK], "items"),
        ([{"type": "reasoning", "summary": [], "encrypted_content": "x"}, ASK], "items"),
        ([{"type": "web_search_call", "id": "ws_1"}, ASK], "items"),
        ([user([{"type": "input_file", "file_data": "x"}])], "media"),
    ],
)
async def test_responses_items_and_parts_that_the_server_does_not_take(serve, url_of, items, needed):
    url = url_of("qwen3_8")

    assert await cured(await serve(upstream=url), url, RESPONSES, [ASK, *items]) == [
        f"repair:{needed}",
        "replay:1",
    ]


async def test_a_changing_billing_line_does_not_cost_the_cache(serve, url_of):
    proxy = await serve(upstream=url_of("qwen3_8"))
    for turn in range(2):
        line = system(f"x-anthropic-billing-header: cc_version=2.1.0; cch=0000{turn};")
        usage = (await proxy.ask(CHAT, [line, user(words(300))], cap=1)).json()["usage"]

    assert usage["prompt_tokens_details"]["cached_tokens"] >= usage["prompt_tokens"] - 1
