"""Several agents on one llama-server with its default flags: four slots, one KV cache."""

import asyncio
import itertools
import random
import re
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from lab import sdk
from lab.bench.agents.client import ask, message, session
from lab.bench.agents.command import run
from lab.bench.agents.contenders import CONTENDERS
from lab.bench.agents.jobs import ONE_SLOT, Job
from lab.llama import llama_server
from lab.processes import elbowroom
from lab.puppet import puppet
from lab.soak import interruptions
from lab.soak.scripted import Model, Task
from proxy.pipeline.admit.idle_slots import restores_prompts
from proxy.upstream.link import Link
from proxy.upstream.llama import LlamaApi
from tests.agents import assistant, prose, user
from tests.live.logs import log_of


@pytest.fixture(scope="module")
def server():
    with llama_server("noise", "qwen2_5", "-c", "8192") as server:
        yield server


@pytest.fixture(scope="module")
def proxy(server):
    with elbowroom("--upstream", server.url) as proxy:
        yield proxy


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


async def test_six_agents_run_ten_turns_each_through_the_proxy(proxy):
    before = len(log_of(proxy))
    async with client_of(proxy) as client:
        sizes = await asyncio.gather(*(agent(client, number, 10) for number in range(6)))
    assert min(sizes) > 3500
    assert log_of(proxy)[before:].count("status=200") == log_of(proxy)[before:].count("replays=0") == 60


async def test_two_long_replies_are_whole_and_a_completion_aborts_neither(proxy):
    """Any two of the three would overfill the cache."""
    async with session() as http:
        begun = asyncio.Event()
        first = asyncio.create_task(
            ask(http, proxy.url, [message("user", "first", 3800)], max_tokens=400, on_first_token=begun.set)
        )
        await begun.wait()
        completion = {"prompt": message("user", "plain", 5000)["content"], "max_tokens": 4}
        second, plain = await asyncio.gather(
            ask(http, proxy.url, [message("user", "second", 3800)], max_tokens=400),
            http.post(f"{proxy.url}/v1/completions", json=completion),
        )
        assert ((await first).written, second.written) == (400, 400)
        assert (await plain.json())["usage"]["completion_tokens"] == 4


async def test_a_short_request_does_not_wait_for_an_uncapped_one(proxy):
    async with session() as http:
        begun = asyncio.Event()
        long = asyncio.create_task(
            ask(http, proxy.url, [message("user", "long", 20)], on_first_token=begun.set)
        )
        await begun.wait()
        assert (await ask(http, proxy.url, [message("user", "short", 20)], max_tokens=4)).written == 4
        assert long.cancel()
        await asyncio.wait([long])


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


async def test_agents_that_are_too_large_for_the_cache_together_keep_their_prompts_after_one_loss():
    agents = [[message("user", name, 4500)] for name in "ab"]
    with (
        llama_server("noise", "qwen2_5", "-c", "8192") as server,
        elbowroom("--upstream", server.url) as proxy,
    ):
        async with session() as http:
            read = []
            for turn, messages in itertools.product(range(6), agents):
                reply = await ask(http, proxy.url, messages, max_tokens=4)
                messages += [assistant(reply.text), message("user", turn, 50)]
                read.append(reply.prompt - reply.cached)
    assert read[2] > 4500
    assert max(read[3:]) < 100, read


@pytest.mark.parametrize(("saved_mib", "restores"), [("8192", True), ("0", False)])
async def test_three_tiny_requests_show_whether_a_server_restores_prompts(saved_mib, restores):
    with llama_server("noise", "qwen2_5", "-c", "4096", *ONE_SLOT, "--cache-ram", saved_mib) as server:
        link = Link(server.url)
        assert await restores_prompts(LlamaApi(link, "", "any", [], set())) is restores
        await link.close()


@pytest.mark.parametrize(("saved_mib", "most_read_again"), [("8192", 0.03), ("0", 0.7)])
def test_agents_on_one_slot_keep_their_cache_even_if_the_server_saves_no_prompts(saved_mib, most_read_again):
    """In plain turns, a server with no saved prompts would read all of them again."""
    job = Job(agents=3, turns=10, flags=(*ONE_SLOT, "--cache-ram", saved_mib), step=50)
    result = run(job, CONTENDERS["elbowroom"], {})
    assert result.failures == 0
    assert result.read_again < most_read_again


@pytest.mark.parametrize(
    ("flags", "is_shown_shared"),
    [
        ((), True),
        (("-np", "4", "-c", "16384"), False),
        (("--cache-ram", "0"), False),
        (("--spec-type", "ngram-simple"), True),
    ],
    ids=["shared", "split", "shared, and shows it only when it is full", "speculative decoding"],
)
def test_replies_that_outgrow_one_window_together_come_whole_in_each_api(flags, is_shown_shared):
    """Each has its bulk in another place: the thinking, the text or a call."""
    tasks = [Task(number, 600) for number in range(3)]
    with (
        puppet(Model("qwen3_8"), "qwen3_8", "-c", "4096", *flags) as server,
        elbowroom("--upstream", server.url) as proxy,
        ThreadPoolExecutor() as threads,
    ):
        asking = [
            threads.submit(sdk.ask, proxy.url, api, task.question(300), stream=True)
            for api, task in zip(sdk.APIS, tasks, strict=True)
        ]
        faults = [task.fault_in(one.result(), "qwen3_8") for task, one in zip(tasks, asking, strict=True)]
        log = log_of(proxy)
    assert faults == [None] * 3
    assert "mend:" not in log
    # The machine's speed decides how far the replies overlap, so only the verdict on the cache is certain.
    assert ("seem to have a KV cache each" if is_shown_shared else "share one KV cache") not in log


async def test_requests_that_wait_at_a_server_with_one_slot_get_their_own_replies(serve, log):
    """Six agents take turns, each in another API or mode, and keep the queue from ever being empty."""

    def script(prompt):
        agent = re.search(r"You are agent (.)", prompt)
        return f"Agent {agent[1]} has {prompt.count('Result')} results." if agent else ""

    def work(url, number, api, stream):
        system = f"You are agent {number}. {prose(random.Random(number), 300)}"
        steps = [sdk.Step(sdk.Call("read", {"path": f"{n}.py"}), f"Result {n}") for n in range(3)]
        questions = (sdk.Question("Go.", steps[:n], [sdk.tool("read", "path")], system) for n in range(4))
        return [sdk.ask(url, api, question, stream=stream).text for question in questions]

    with puppet(script, "qwen2_5", "-c", "4096", *ONE_SLOT) as server:
        proxy = await serve(upstream=server.url)
        working = (asyncio.to_thread(work, proxy.url, n, *way) for n, way in enumerate(sdk.WAYS))
        replies = await asyncio.gather(*working)
        prompts = [prompt for prompt in server.prompts if "agent" in prompt]
    assert replies == [[f"Agent {n} has {turn} results." for turn in range(4)] for n in range(6)]
    assert len(prompts) == 24
    assert any(line.get("sent_ahead") for line in log.requests)


def test_every_reply_follows_its_script_through_pauses_hang_ups_and_a_kill():
    flags = ["--seconds", "3", "--agents", "4", "--kill-every", "2", "--hang-up-every", "0.5"]
    assert interruptions.main(flags) == 0
