"""Measures how long requests wait, and what is read again, when they share one llama-server.

Each scenario gets a fresh server and a fresh proxy. Token counts are the server's own. Times depend on the
machine and on what else it is doing.
"""

import argparse
import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import aiohttp

from lab import sdk
from lab.bench.agents.client import Reply, ask, message, session
from lab.llama import llama_server
from lab.processes import elbowroom
from lab.puppet import puppet
from lab.soak.scripted import Model, Task

_TEMPLATE, _REPLY_START = "qwen3_8", "<|im_start|>assistant\n<think>\n"


async def converse(
    http: aiohttp.ClientSession, url: str, name: object, opening: int, step: int, turns: int, pause: float
) -> list[Reply]:
    """Run an agent whose first prompt has `opening` tokens, and each later prompt `step` more."""
    messages, replies = [message("system", name, opening), message("user", "Go.", 10)], []
    for turn in range(turns):
        await asyncio.sleep(pause if turn else 0)
        replies.append(await ask(http, url, messages, max_tokens=16))
        messages += [{"role": "assistant", "content": replies[-1].text}, message("user", (name, turn), step)]
    return replies


def share_read_again(agents: list[list[Reply]]) -> float:
    """Return the share of the agents' earlier prompts that the server had to read again."""
    pairs = [(replies[at - 1], replies[at]) for replies in agents for at in range(1, len(replies))]
    again = sum(max(before.prompt - after.cached, 0) for before, after in pairs)
    return again / sum(before.prompt for before, _ in pairs)


@asynccontextmanager
async def _proxied(model: str, *flags: str) -> AsyncIterator[tuple[aiohttp.ClientSession, str]]:
    with llama_server(model, "qwen2_5", *flags) as server, elbowroom("--upstream", server.url) as proxy:
        async with session() as http:
            yield http, proxy.url


async def _long_replies() -> str:
    async with _proxied("noise", "-c", "4096") as (http, url):
        for number in range(3):
            await ask(http, url, [message("user", number, 20)], max_tokens=4)
        both = (ask(http, url, [message("user", name, 20)], max_tokens=2500) for name in "ab")
        replies = await asyncio.gather(*both)
    return f"two requests for 2,500 tokens got {replies[0].written:,} and {replies[1].written:,}"


async def _short_beside_long() -> str:
    async with _proxied("noise", "-c", "8192") as (http, url):
        begun = asyncio.Event()
        long = asyncio.create_task(ask(http, url, [message("user", "long", 20)], on_first_token=begun.set))
        await begun.wait()
        short = await ask(http, url, [message("user", "short", 20)], max_tokens=4)
        return f"4 tokens waited {short.wait:.2f} s beside a reply of {(await long).written:,}"


async def _six_agents(pause: float, turns: int) -> str:
    async with _proxied("noise", "-c", "8192") as (http, url):
        start = time.monotonic()
        agents = await asyncio.gather(
            *(converse(http, url, name, 3000, 20, turns, pause) for name in range(6))
        )
        seconds, worst = time.monotonic() - start, max(one.wait for each in agents for one in each)
    return f"{share_read_again(agents):.1%} read again, {seconds:.1f} s in all, longest wait {worst:.1f} s"


async def _pause(number: int) -> str:
    """Run two scripted replies that overfill the cache together.

    `number` decides whether they are mostly thinking, text or a call.
    """
    tasks, model = [Task(number, 650), Task(number + 3, 650)], Model(_TEMPLATE)
    with puppet(model, _TEMPLATE, "-c", "4096") as server, elbowroom("--upstream", server.url) as proxy:
        ask_for = partial(sdk.ask, proxy.url, "chat", stream=True)
        answers = await asyncio.gather(*(asyncio.to_thread(ask_for, task.question(700)) for task in tasks))
        wrong = sum(bool(task.fault_in(one, _TEMPLATE)) for task, one in zip(tasks, answers, strict=True))
        prompts = sum(answer.usage.prompt for answer in answers if answer.usage)
        script = sum(server.count(model(task.question(0).words + _REPLY_START)) + 1 for task in tasks)
        return (
            f"{proxy.log().count('Paused')} paused, {wrong} wrong, {server.tokens_written():,} tokens "
            f"written for {script:,}, {server.tokens_read():,} read for {prompts:,}"
        )


SCENARIOS: dict[str, Callable[[], Awaitable[str]]] = {
    "long": _long_replies,
    "short": _short_beside_long,
    "busy": partial(_six_agents, 0, 20),
    "pausing": partial(_six_agents, 8, 5),
    "paused-thinking": partial(_pause, 0),
    "paused-text": partial(_pause, 1),
    "paused-call": partial(_pause, 2),
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="lab bench sharing", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=SCENARIOS)

    async def run(names: list[str]) -> None:
        for name in names:
            print(f"{name}: {await SCENARIOS[name]()}", flush=True)

    asyncio.run(run(parser.parse_args(argv).only))
    return 0
