"""An agent at work. Its prompts, replies and pauses are seeded, so every contender gets the same job.

Each turn adds a tool call and its result. Like most real agents it sends no cap, and its replies end at a
stop word, after about 39 tokens on average. Only long replies have their length set by a cap.
"""

import asyncio
import json
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from lab.bench.agents.client import Messages, Refused, Reply, ask, message
from lab.bench.agents.jobs import Job

_STOP_WORD = " people"  # one of the 39 words that the test model writes
_RETRY_PAUSES = (0.5, 1, 2, 4)  # The openai SDK backs off like this, but stops after two.
_STAGGER = 0.02  # seconds between the agents' starts, so that their order is no race
_OPENING = 2  # the system prompt and the task
_PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}}
_TOOL = {"type": "function", "function": {"name": "read", "description": "Read", "parameters": _PARAMETERS}}
_TOOL_TOKENS, _MESSAGE_TOKENS = 150, 30  # the tokens that the template adds for the tool and per message


@dataclass(frozen=True)
class Turn:
    reply: Reply
    asked: float
    """When the first try was sent."""
    new: int
    """The tokens that were added to the history for this turn."""


@dataclass
class Agent:
    job: Job
    number: int
    url: str
    headers: Mapping[str, str]
    trims_itself: bool
    """Whether it drops its oldest steps when they no longer fit, because nothing else will."""
    turns: list[Turn] = field(default_factory=list)
    failures: int = 0

    @property
    def has_finished(self) -> bool:
        return len(self.turns) == self.job.turns

    @property
    def pauses(self) -> list[float]:
        """The seconds that the agent waits before each turn."""
        rng = random.Random(f"pauses {self.number}")
        later = (self.job.pause * rng.uniform(0.5, 1.5) for _ in range(self.job.turns - 1))
        return [self.number // self.job.servers * _STAGGER, *later]

    async def work(self, http: aiohttp.ClientSession, is_alone: bool = False) -> None:
        """Take turns until the job is done or a request keeps failing. With `is_alone`, skip the pauses."""
        job, rng = self.job, random.Random(f"steps {self.number}")
        system = message("system", "rules" if job.are_alike else f"{self.number} rules", job.system)
        messages, new = [system, message("user", self.number, job.task)], job.task
        for turn, pause in enumerate(self.pauses):
            await asyncio.sleep(0 if is_alone else pause)
            if self.trims_itself and _size(messages) > _room(job):
                messages = _trimmed(messages, _room(job))
            asked = time.monotonic()
            if not (reply := await self._ask(http, messages, seed=1000 * self.number + turn)):
                return
            self.turns.append(Turn(reply, asked, new))
            new = round(job.step * rng.uniform(0.5, 1.5))
            messages += _step(reply.text, f"file{self.number}_{turn}.py", new)

    async def _ask(self, http: aiohttp.ClientSession, messages: Messages, seed: int) -> Reply | None:
        jitter, length = random.Random(seed), self.job.reply
        ending: dict[str, Any] = {"stop": [_STOP_WORD]}
        if length:
            ending = {"max_tokens": round(length * random.Random(f"reply {seed}").uniform(0.5, 1.5))}
        for pause in (0, *_RETRY_PAUSES):
            await asyncio.sleep(pause * jitter.uniform(0.75, 1))
            try:
                return await ask(http, self.url, messages, self.headers, seed=seed, tools=[_TOOL], **ending)
            except Refused:
                self.failures += 1
        return None


def _step(reply: str, path: str, tokens: int) -> Messages:
    function = {"name": "read", "arguments": json.dumps({"path": path})}
    call = {"id": path, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": reply, "tool_calls": [call]},
        message("tool", path, tokens) | {"tool_call_id": path},
    ]


def _room(job: Job) -> int:
    """Return the largest prompt that leaves the reply a quarter of the window, as Elbowroom does."""
    return job.window * 3 // 4


def _size(messages: Messages) -> int:
    """Estimate the prompt's tokens. Each word of the filler is one token."""
    return _TOOL_TOKENS + sum(len(one["content"].split()) + _MESSAGE_TOKENS for one in messages)


def _trimmed(messages: Messages, room: int) -> Messages:
    """Keep the opening, and the latest steps that fit in half of the room that it leaves."""
    opening, steps = messages[:_OPENING], messages[_OPENING:]
    while len(steps) > 2 and _size(opening + steps) > (room + _size(opening)) // 2:
        steps = steps[2:]
    return opening + steps
