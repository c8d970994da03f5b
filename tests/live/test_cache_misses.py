"""Each cause of a cache miss, brought about on a real llama-server, and each flag that is advised for one."""

import asyncio
import random
from itertools import count

import pytest

from lab.llama import llama_server
from lab.processes import free_port
from proxy.dialects import CHAT, DIALECTS
from tests.agents import assistant, prose, spoken_in, step, system, user
from tests.support.proxy import eventually, kinds

ONE_SLOT = ("-c", "8192", "-np", "1")
_seeds = count()


def text(words):
    """About as many tokens, which no other prompt starts with."""
    return f"{(seed := next(_seeds))} {prose(random.Random(seed), words)}"


def tool(name, words=20):
    function = {"name": name, "description": text(words), "parameters": {"type": "object", "properties": {}}}
    return {"type": "function", "function": function}


class Agent:
    def __init__(self, proxy, log, prompt=None, dialect=CHAT, **fields):
        self.proxy, self.log, self.dialect, self.fields = proxy, log, dialect, fields
        self.history = [system(prompt or text(600)), user(text(300))]

    async def ask(self):
        """Returns the misses in its log line, as tokens by cause."""
        body = {"model": "m", self.dialect.cap_field: 1} | spoken_in(self.dialect, self.history) | self.fields
        lines = len(self.log.requests)
        self.answer = (await self.proxy.post(f"/v1{self.dialect.path}", body)).raise_for_status()
        await eventually(lambda: len(self.log.requests) > lines)
        self.line = self.log.requests[-1]
        return {miss.split(":")[0]: int(miss.split(":")[1]) for miss in self.line.get("miss", ())}

    async def work(self, words=100, reasoning=0):
        call, result = step(len(self.history), "read", {"path": text(1)}, text(words))
        self.history += [call | ({"reasoning_content": text(reasoning)} if reasoning else {}), result]
        return await self.ask()

    async def begin(self, steps=3, words=500, reasoning=0):
        assert await self.ask() == {}
        for _ in range(steps):
            assert await self.work(words, reasoning) == {}
        return self

    async def loses_all(self, cause):
        """Its next turn has this miss, which costs what the server no longer had of the last prompt."""
        last = self.line["actual"]
        assert await self.work() == {cause: last - self.line["cached"]}

    @property
    def read(self):
        return self.line["actual"] - self.line["cached"]


@pytest.fixture(scope="module")
def plain():
    with llama_server("noise", "qwen2_5", *ONE_SLOT) as server:
        yield server


@pytest.fixture
async def agent(plain, serve, log):
    return await Agent(await serve(upstream=plain.url), log, tools=[tool("read")]).begin()


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
async def test_an_edited_message_is_named_by_its_number(dialect, is_streamed, plain, serve, log):
    agent = await Agent(await serve(upstream=plain.url), log, dialect=dialect, stream=is_streamed).begin()
    agent.history[5]["content"] = text(500)
    number = 6 if dialect is CHAT else 5  # the others keep the system prompt outside the array
    assert await agent.work(1000) == {f"message@{number}": pytest.approx(agent.read - 1050, abs=100)}


async def test_a_retry_and_a_rewind_read_nothing_again(agent):
    assert await agent.ask() == {}
    del agent.history[-2:]
    assert await agent.work(900) == {}


async def test_the_client_changes_its_system_prompt_and_then_its_tools(agent):
    agent.history[0] = system(text(600))
    assert await agent.work() == {"system_prompt": pytest.approx(agent.read - 150, abs=60)}
    agent.fields["tools"].append(tool("write"))
    assert await agent.work() == {"tools": pytest.approx(agent.read - 150, abs=60)}
    assert await agent.work() == {}


async def until_cut(agent):
    while not (misses := await agent.work(500)):
        assert "compact" not in kinds(agent.answer)
    assert "compact" in kinds(agent.answer)
    return misses


async def test_a_cut_is_a_miss_once(agent):
    assert await until_cut(agent) == {"cut": pytest.approx(agent.read - 550, abs=100)}
    assert await agent.work() == {}


async def test_tools_are_shortened(plain, serve, log):
    tools = [tool(name, 450) for name in ("read", *"abcdefg")]
    agent = await Agent(await serve(upstream=plain.url), log, tools=tools).begin(steps=0)
    while not (misses := await agent.work(500)):
        pass
    assert misses.keys() == {"shorter_tools"}
    assert "tools" in kinds(agent.answer)


async def test_a_schema_is_repaired_once_the_server_compiles_it(plain, serve, log):
    tools = [tool("read")]
    tools[0]["function"]["parameters"]["properties"] = {"path": {"type": "string", "pattern": "src"}}
    agent = await Agent(await serve(upstream=plain.url), log, tools=tools, tool_choice="none").begin()
    agent.fields["tool_choice"] = "auto"
    assert (await agent.work()).keys() == {"repair"}
    assert "repair" in kinds(agent.answer)


async def test_a_template_moves_the_system_prompt_to_the_user_s_last_words(serve, log):
    with llama_server("noise", "mistral_nemo", *ONE_SLOT) as server:
        agent = await Agent(await serve(upstream=server.url), log).begin(steps=0)
        agent.history += [assistant("Done."), user(text(20))]
        assert (await agent.ask()).keys() == {"template"}


async def take_turns(server, serve, log):
    proxy, prompt = await serve(upstream=server.url), text(2000)
    agents = [await Agent(proxy, log, prompt).begin(2, 600) for _ in range(2)]
    return [await agent.work() for _ in range(3) for agent in agents]


@pytest.mark.parametrize("flags", [ONE_SLOT, ("-c", "8192")], ids=["one slot", "default slots"])
async def test_agents_push_each_other_out_and_the_flags_are_named_once(flags, serve, log):
    with llama_server("noise", "qwen2_5", *flags) as server:
        turns = await take_turns(server, serve, log)
    assert [misses.keys() for misses in turns] == [{"other_agent"}] * 6
    assert ["-np 1 -sps 0.9" in warning for warning in log.warnings] == [True]


async def test_those_flags_cure_it(serve, log):
    with llama_server("noise", "qwen2_5", *ONE_SLOT, "-sps", "0.9") as server:
        assert await take_turns(server, serve, log) == [{}] * 6


async def test_a_saved_prompt_does_not_come_back_for_a_cut_that_keeps_little_of_it(serve, log):
    with llama_server("noise", "qwen2_5", *ONE_SLOT, "-sps", "0.9") as server:
        agent = await Agent(await serve(upstream=server.url), log, text(1000)).begin(steps=4, words=1500)
        await Agent(agent.proxy, log).begin(steps=0)
        assert (await agent.work(1500)).keys() == {"cut", "other_agent"}


async def test_a_client_that_goes_round_the_proxy_is_not_guessed_at(agent, plain):
    body = {"messages": [agent.history[0], user(text(50))], "tools": agent.fields["tools"], "max_tokens": 1}
    (await agent.proxy.post(f"{plain.url}/v1/chat/completions", body)).raise_for_status()
    await agent.loses_all("unknown")


async def test_a_turn_that_lands_in_another_slot_is_not_taken_for_a_rewind(serve, log):
    with llama_server("noise", "qwen2_5", "-c", "16384", "-np", "2", "-sps", "0.9") as server:
        agent = Agent(await serve(upstream=server.url), log, text(2000))
        await agent.begin(steps=8, words=100)
        agent.history[3]["content"] = text(100)
        assert (await agent.work()).keys() == {"message@4", "unknown"}


@pytest.mark.parametrize(
    ("flags", "causes"),
    [((), {"cut", "rewind"}), (("--checkpoint-every-n-tokens", "1024", "-b", "1024"), {"cut"})],
    ids=["default", "advised"],
)
async def test_a_hybrid_model_rewinds_at_a_cut(flags, causes, serve, log):
    with llama_server("hybrid", "qwen2_5", *ONE_SLOT, *flags) as server:
        agent = Agent(await serve(upstream=server.url), log, text(2200))
        agent.history += [*step(0, "read", {}, text(900))]
        misses = await until_cut(await agent.begin(steps=1))
    assert misses.keys() == causes
    assert sum(misses.values()) == pytest.approx(agent.read - 550, abs=100)


@pytest.mark.parametrize(
    ("flags", "causes"),
    [((), {"template"}), (("--chat-template-kwargs", '{"preserve_thinking":true}'), set())],
    ids=["default", "advised"],
)
async def test_a_template_drops_reasoning_when_the_user_speaks(flags, causes, serve, log):
    with llama_server("noise", "qwen3_6", *ONE_SLOT, *flags) as server:
        agent = await Agent(await serve(upstream=server.url), log).begin(reasoning=100)
        agent.history += [assistant("Done."), user(text(20))]
        assert (await agent.ask()).keys() == causes


async def test_the_client_changes_an_option_of_the_template(serve, log):
    with llama_server("noise", "qwen3_8", *ONE_SLOT) as server:
        agent = await Agent(await serve(upstream=server.url), log).begin()
        agent.fields["chat_template_kwargs"] = {"reasoning_effort": "low"}
        assert (await agent.work()).keys() == {"options"}


async def test_the_server_sleeps(serve, log):
    with llama_server("noise", "qwen2_5", *ONE_SLOT, "--sleep-idle-seconds", "1") as server:
        agent = Agent(await serve(upstream=server.url), log)
        await agent.ask()
        while not (await agent.proxy.get(f"{server.url}/props")).json()["is_sleeping"]:
            await asyncio.sleep(0.1)
        await agent.loses_all("sleep")


async def test_the_server_is_restarted_unnoticed_between_two_turns(serve, log):
    port = free_port()
    with llama_server("noise", "qwen2_5", *ONE_SLOT, port=port) as server:
        agent = await Agent(await serve(upstream=server.url), log).begin()
    with llama_server("noise", "qwen2_5", *ONE_SLOT, port=port):
        await Agent(agent.proxy, log).begin(steps=0)  # which must not get the blame
        await agent.loses_all("restart")
        assert await agent.work() == {}


async def test_the_conversation_moves(plain, serve, log):
    with llama_server("noise", "qwen2_5", *ONE_SLOT) as first:
        agent = await Agent(await serve(upstream=f"{first.url},{plain.url}"), log).begin()
        assert agent.line["server"] == first.url
    await agent.loses_all("moved")
