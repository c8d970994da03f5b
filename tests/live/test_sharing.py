"""Several agents on one llama-server with its default flags: four slots, one KV cache."""

import asyncio
import random

import openai
import pytest

from lab.llama import llama_server
from lab.processes import elbowroom
from tests.agents import assistant, prose, user
from tests.live.logs import log_of


@pytest.fixture(scope="module")
def server():
    with llama_server("noise", "qwen2_5", "-c", "8192") as server:
        yield server


def client_of(server):
    return openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


async def agent(client, number, count):
    """Returns the size of its last prompt. Odd agents stream."""
    messages = [user(f"Agent {number}. {prose(random.Random(number), 3450)}")]
    for _ in range(count):
        asked = {"model": "any", "messages": messages, "max_tokens": 16}
        if number % 2:
            stream = await client.chat.completions.create(
                **asked, stream=True, stream_options={"include_usage": True}
            )
            usage = [chunk async for chunk in stream][-1].usage
        else:
            usage = (await client.chat.completions.create(**asked)).usage
        assert usage.completion_tokens == 16
        messages += [assistant("Noted."), user("Go on.")]
    return usage.prompt_tokens


async def test_agents_abort_each_other_without_the_proxy(server):
    async with client_of(server) as client:
        ended = await asyncio.gather(
            *(agent(client, number, 2) for number in range(6)), return_exceptions=True
        )
    assert any("Context size has been exceeded" in str(ending) for ending in ended)


async def test_six_agents_run_ten_turns_each_through_the_proxy(server):
    with elbowroom("--upstream", server.url) as proxy:
        async with client_of(proxy) as client:
            sizes = await asyncio.gather(*(agent(client, number, 10) for number in range(6)))
        assert min(sizes) > 3500
        assert log_of(proxy).count("status=200") == log_of(proxy).count("replays=0") == 60


async def test_small_requests_run_side_by_side(server):
    async def one(client, number):
        messages = [user(f"Request {number}. {prose(random.Random(number), 470)}")]
        async for _ in await client.chat.completions.create(
            model="any", messages=messages, max_tokens=200, stream=True
        ):
            order.append(number)

    order = []
    with elbowroom("--upstream", server.url) as proxy:
        async with client_of(proxy) as client:
            await asyncio.gather(*(one(client, number) for number in range(4)))
        assert "queued=" not in log_of(proxy)
    first_to_end = min(range(4), key=lambda number: -order[::-1].index(number))
    assert len(set(order[: len(order) - order[::-1].index(first_to_end)])) > 1
