"""Agents on a small window of a real llama-server, through the official SDKs."""

import random
import re
import statistics

import anthropic
import httpx
import openai
import pytest

from lab.llama import llama_server, tokenizer_path
from lab.processes import elbowroom
from proxy.budget.counting import weigher
from proxy.upstream.counting import TokenCounter
from proxy.upstream.link import Link
from proxy.upstream.llama import LlamaApi
from tests.agents import (
    call,
    calling,
    code,
    prose,
    random_history,
    request_of,
    result,
    system,
    turns,
    user,
    work,
)
from tests.live.logs import log_of

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
WRITE = {"name": "write", "description": "Write a text.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": WRITE}]


@pytest.fixture(scope="module")
def server():
    with llama_server("caller", "qwen2_5", "-c", "4096") as server:
        yield server


@pytest.fixture
def proxy(server):
    with elbowroom("--upstream", server.url) as proxy:
        yield proxy


def openai_at(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def chat_agent(server, count, stream):
    """Echoes each reply back, as agents do, and returns how each ended."""
    client, messages, endings = openai_at(server), [system(), user("Write.")], []
    for turn in range(count):
        asked = {"model": "any", "messages": messages, "tools": TOOLS, "seed": turn}
        if stream:
            choices = [chunk.choices[0] for chunk in client.chat.completions.create(**asked, stream=True)]
            pieces = [piece for choice in choices for piece in choice.delta.tool_calls or ()]
        else:
            choices = client.chat.completions.create(**asked).choices
            pieces = choices[0].message.tool_calls or []
        arguments = "".join(piece.function.arguments or "" for piece in pieces)
        messages += [calling(call(f"c{turn}", "write", arguments)), result(f"c{turn}", "Written.")]
        endings.append(choices[-1].finish_reason)
    return endings


def responses_agent(server, count, stream):
    client, items = openai_at(server), [user("Write.")]
    for turn in range(count):
        asked = {
            "model": "any",
            "input": items,
            "tools": [WRITE | {"type": "function"}],
            "extra_body": {"seed": turn},
        }
        reply = client.responses.create(**asked, stream=stream)
        for made in (list(reply)[-1].response if stream else reply).output:
            items.append(made.to_dict())
            if made.type == "function_call":
                items.append(
                    {"type": "function_call_output", "call_id": made.call_id, "output": "Written. " * 200}
                )
    return items


def messages_agent(server, count, stream):
    client = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, timeout=120)
    messages, tools = (
        [user("Write.")],
        [{"name": "write", "description": "Write a text.", "input_schema": SCHEMA}],
    )
    for _ in range(count):
        asked = {"model": "any", "messages": messages, "tools": tools, "max_tokens": 32000}
        if stream:
            with client.messages.stream(**asked) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**asked)
        used = [block for block in reply.content if block.type == "tool_use"]
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": "Written. " * 200} for block in used
        ]
        # A reply that the window cut off may hold no call, and the history must grow all the same.
        calls = [block.to_dict() for block in used] or "Writing."
        messages += [{"role": "assistant", "content": calls}, user(results or "Go on. " * 200)]
    return messages


@pytest.mark.parametrize("agent", [chat_agent, responses_agent, messages_agent])
def test_an_agent_dies_without_the_proxy(server, agent):
    with pytest.raises(
        (openai.APIStatusError, anthropic.APIStatusError), match=r"context size|tool call arguments"
    ):
        agent(server, 100, stream=False)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_chat_agent_outlives_the_window(proxy, stream):
    endings = chat_agent(proxy, 18, stream)
    assert endings.count("tool_calls") >= 17
    assert log_of(proxy).count("compact:") >= 2


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("agent", [responses_agent, messages_agent])
def test_agents_of_the_other_dialects_outlive_the_window(proxy, agent, stream):
    assert len(agent(proxy, 8, stream)) >= 17
    assert "compact:" in log_of(proxy)


def test_half_a_tool_call_poisons_the_server_but_not_the_proxy(server, proxy):
    messages = [
        user("Write."),
        calling(call("c1", "write", '{"text": "Once upon')),
        result("c1", "Bad JSON."),
    ]
    asked = {"model": "any", "messages": messages, "tools": TOOLS, "max_tokens": 5}
    with pytest.raises(openai.InternalServerError, match="Failed to parse tool call"):
        openai_at(server).chat.completions.create(**asked)
    answer = openai_at(proxy).chat.completions.with_raw_response.create(**asked)
    assert (answer.status_code, answer.headers["x-elbowroom-changes"]) == (200, "repair:arguments")


def test_a_system_prompt_in_several_messages_is_joined_for_a_template_that_takes_one():
    items = [{"role": "developer", "content": text} for text in ("Be brief.", "Be kind.")] + [user("Hello.")]
    asked = {"model": "any", "input": items, "max_output_tokens": 16}
    with (
        llama_server("noise", "qwen3_8", "-c", "2048") as server,
        elbowroom("--upstream", server.url) as proxy,
    ):
        with pytest.raises(openai.APIStatusError, match="System message must be at the beginning"):
            openai_at(server).responses.create(**asked)
        answers = [openai_at(proxy).responses.with_raw_response.create(**asked) for _ in range(2)]
    assert [answer.headers["x-elbowroom-changes"] for answer in answers] == [
        "repair:system, replay:1",
        "repair:system",
    ]


def test_a_request_that_fits_gets_the_servers_own_answer(server, proxy):
    asked = {"model": "any", "messages": [user("Write.")], "max_tokens": 40, "seed": 1}
    direct, proxied = (
        openai_at(to).chat.completions.with_raw_response.create(**asked) for to in (server, proxy)
    )
    assert proxied.parse().choices == direct.parse().choices
    assert proxied.parse().usage.prompt_tokens == direct.parse().usage.prompt_tokens
    assert "x-elbowroom-changes" not in proxied.headers


def test_a_parameter_that_the_server_rejects_is_stripped(proxy):
    asked = {"model": "any", "messages": [user("Write.")], "tools": TOOLS, "max_tokens": 5, "logprobs": True}
    answer = openai_at(proxy).chat.completions.with_raw_response.create(**asked, stream=True)
    assert "strip:logprobs" in answer.headers["x-elbowroom-changes"]
    assert list(answer.parse())[-1].choices[0].finish_reason == "length"


def test_the_estimate_is_within_two_percent_from_the_second_turn(proxy):
    client = openai_at(proxy)
    for turn in turns(random_history(random.Random(1), 40)):
        client.chat.completions.create(model="any", messages=turn, tools=TOOLS, max_tokens=1)
    sizes = re.findall(r"estimate=(\d+) actual=(\d+)", log_of(proxy))[1:]
    assert len(sizes) >= 39
    assert statistics.median(abs(int(estimate) / int(actual) - 1) for estimate, actual in sizes) <= 0.02


@pytest.mark.parametrize("template", ["qwen3_8", "glm4_7", "gptoss", "gemma4", "llama3_1"])
async def test_counting_only_the_new_step_gives_the_size_of_the_whole_prompt(template):
    async def count(request):
        return await TokenCounter().count(LlamaApi(link, "", request.model, [], set()), request)

    history = [system(), user("Write."), *work(4)]
    before, after = (
        request_of({"messages": messages, "tools": TOOLS}) for messages in (history[:-2], history)
    )
    with llama_server("noise", template, "-c", "2048") as server:
        link = Link(server.url)
        sizes = [await count(each) for each in (before, after, after.only_last(0), after.only_last(2))]
        await link.close()
    assert sizes[1] - sizes[0] == pytest.approx(sizes[3] - sizes[2], abs=4)


def test_a_configured_tokenizer_counts_as_the_server_does(server):
    text = prose(random.Random(0), 200) + code(random.Random(0), 20) + " 語 <|im_end|>"
    tokens = httpx.post(f"{server.url}/tokenize", json={"content": text}).json()["tokens"]
    assert weigher(str(tokenizer_path()))(text) == len(tokens)


def test_a_summary_is_written_on_top_of_the_cached_prompt():
    with (
        llama_server("noise", "qwen2_5", "-c", "4096", "-np", "1") as server,
        elbowroom("--upstream", server.url, "--summarize", "--compaction-threshold", "0.75") as proxy,
    ):
        for turn in turns([system(), user("Write."), *work(9)]):
            openai_at(proxy).chat.completions.create(model="any", messages=turn, tools=TOOLS, max_tokens=1)
        assert log_of(proxy).count("summary,compact:") == log_of(proxy).count("compact:") == 1
        prefills = re.findall(
            r"prompt eval time = .*? / +(\d+) tokens\n?.*\n.*eval time = .*? / +(\d+)", server.log()
        )
    (summary_prefill,) = [int(read) for read, written in prefills if int(written) > 1]
    assert summary_prefill < 150
