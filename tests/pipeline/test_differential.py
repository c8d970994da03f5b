"""Whatever works directly works through the proxy, whoever else is using it.

Each request of a generated mix goes to the upstream twice, directly and through the proxy. The examples are
the same in every run; `--hypothesis-profile thorough` tries many new ones.
"""

import asyncio
from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from tests.support.provider import BETA, Key, Provider, showing, written
from tests.support.proxy import Client, Proxy
from tests.support.upstream import Upstream
from tests.support.wires import STREAMED, WHOLE, Wire, assistant, user, words

KEYS = ["first", "second", "third"]
WINDOW = 8192


@dataclass
class Agent:
    wire: Wire
    key: str
    has_beta: bool
    fields: dict


@dataclass
class Turn:
    agent: int
    words: int
    images: list[int]
    cap: int | None


def maybe(*values):
    return st.sampled_from([None, *values])


providers = st.builds(
    Provider,
    window=st.just(WINDOW),
    overflow=st.sampled_from(["numbers", "no number", "input limit", "truncates"]),
    counts_cap=st.booleans(),
    names_reply_limit=st.booleans(),
    rate=st.sampled_from([1, 0.75, 1.3, 2]),
    reports_usage=st.sampled_from([True, True, False]),
    longest_reply=st.sampled_from([2 * WINDOW, 1500]),
    keys=st.fixed_dictionaries(
        {key: st.builds(Key, window=maybe(None, 3000), reply_limit=maybe(None, 1200, 5000)) for key in KEYS}
    ),
)
agents = st.builds(
    Agent,
    wire=st.sampled_from([*WHOLE, *STREAMED]),
    key=st.sampled_from(KEYS),
    has_beta=st.booleans(),
    fields=st.sampled_from([{}, {"effort": "high"}]),
)
turns = st.builds(
    Turn,
    agent=st.integers(0, 2),
    words=st.integers(1, 3000),
    images=st.one_of(st.just([]), st.lists(st.sampled_from([85, 700, 3000]), max_size=3), st.just([85] * 30)),
    cap=maybe(100, 1000, 4000, 7000, 32_000),
)


@given(providers, st.booleans(), st.tuples(agents, agents, agents), st.lists(turns, min_size=4, max_size=12))
def test_a_request_that_is_answered_directly_is_answered_no_shorter(provider, lists_window, agents, turns):
    asyncio.run(compare(provider, lists_window, agents, turns))


async def compare(provider, lists_window, agents, turns):
    upstream = Upstream()
    # A listed window is one that the prompt and the reply share.
    upstream.usually, upstream.listed_window = (
        provider,
        WINDOW if lists_window and provider.shares_window else None,
    )
    await upstream.start()
    direct, proxy = Client(upstream.port), Proxy(upstream=upstream.url)
    await proxy.start()
    histories = [[user(f"The task of agent {number}")] for number in range(len(agents))]
    try:
        for number, turn in enumerate(turns):
            agent, history = agents[turn.agent], histories[turn.agent]
            said = showing(agent.wire, f"Go on, {number}", turn.images, first=100 * number)
            history += [assistant(f"Part {number}: {words(turn.words)}"), said]
            await compare_one(direct, proxy, upstream, agent, history, turn.cap)
    finally:
        await direct.close()
        await proxy.stop()
        await upstream.stop()


async def compare_one(direct, proxy, upstream, agent, history, cap):
    wire, headers = agent.wire, {"x-api-key": agent.key} | (BETA if agent.has_beta else {})
    expected = await direct.ask(wire, history, cap=cap, headers=headers, **agent.fields)
    answer = await proxy.ask(wire, history, cap=cap, headers=headers, **agent.fields)
    assert answer.status_code < 500, answer.text
    if expected.status_code == 200:
        assert written(wire, answer) >= written(wire, expected)
        assert agent.fields.items() <= upstream.asked[-1].json.items()
