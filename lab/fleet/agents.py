"""The fleet's workload: four agents with the same system prompt, which stream their turns and never pause.

A split is the number of agents that each server answered in a turn. A server that fails in its first prefill
is in no split. After agents move, the share that is read again varies with their order.
"""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import aiohttp

from lab.bench.agents.client import Refused, Reply, ask, session
from lab.llama import WORDS

NAMES = ("ann", "bob", "cy", "dee")
_SYSTEM, _TASK, _STEP = 700, 300, 150  # tokens
_PATIENCE = 120

Event = Callable[[], object]


@dataclass
class Run:
    turns: dict[str, list[Reply]] = field(default_factory=lambda: {name: [] for name in NAMES})
    failed: int = 0

    def split(self, turn: int) -> list[int]:
        """Return how many agents each server answered in this turn, smallest first."""
        return sorted(Counter(turns[turn].server for turns in self.turns.values() if turns[turn:]).values())

    def named(self, change: str) -> int:
        """Return the number of turns for which Elbowroom's header named this change."""
        return sum(change in turn.changes for turns in self.turns.values() for turn in turns)

    @property
    def moves(self) -> int:
        return sum(before.server != after.server for before, after in self._pairs)

    @property
    def read_again(self) -> float:
        """The share of earlier prompts that was not in the cache, over the turns that made no cut."""
        pairs = [(before, after) for before, after in self._pairs if "compact" not in after.changes]
        earlier = sum(before.prompt for before, _ in pairs)
        return sum(max(before.prompt - after.cached, 0) for before, after in pairs) / max(earlier, 1)

    @property
    def _pairs(self) -> list[tuple[Reply, Reply]]:
        return [pair for turns in self.turns.values() for pair in pairwise(turns)]


def run_agents(
    url: str, turns: int, at: Mapping[int, Event] | None = None, meanwhile: Event | None = None
) -> Run:
    """Run the agents, each with its name as its API key.

    `at` maps a turn's number to a function that is called just before that turn. `meanwhile` runs in a thread
    beside the agents.

    The agents take each turn together, since an agent would rightly move to a server whose own agents have
    finished.
    """
    run, events, barrier = Run(), at or {}, asyncio.Barrier(len(NAMES))

    async def agent(name: str, http: aiohttp.ClientSession) -> None:
        rng = random.Random(name)
        messages = [_message("system", _SYSTEM, random.Random(0)), _message("user", _TASK, rng)]
        for number in range(turns):
            if await barrier.wait() == 0 and number in events:
                events[number]()
            await barrier.wait()
            try:
                reply = ask(http, url, messages, {"authorization": f"Bearer {name}"}, max_tokens=4)
                run.turns[name].append(await asyncio.wait_for(reply, _PATIENCE))
            except (Refused, TimeoutError):
                run.failed += 1
            messages += [_message("assistant", 8, rng), _message("user", _STEP, rng)]

    async def everyone() -> None:
        async with session() as http:
            aside = [asyncio.to_thread(meanwhile)] if meanwhile else []
            await asyncio.gather(*aside, *(agent(name, http) for name in NAMES))

    asyncio.run(everyone())
    return run


def _message(role: str, tokens: int, rng: random.Random) -> dict[str, str]:
    return {"role": role, "content": " ".join(rng.choices(WORDS, k=tokens))}
