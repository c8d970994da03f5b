"""An agent at work. Its prompts, replies and pauses are seeded, so every contender gets the same job.

Like most real agents it sends no cap. Its replies end at a stop word, after about 39 tokens on average.
"""

import asyncio
import random
from collections.abc import Mapping
from dataclasses import dataclass, field

import aiohttp

from lab.bench.agents.client import Messages, Refused, Reply, ask, message
from lab.bench.agents.jobs import Job

STOP_WORD = " people"  # one of the 39 words that the noise model writes
_RETRY_PAUSES = (0.5, 1, 2, 4, 8, 8)  # as the openai SDK backs off, which gives up after the second
_OPENING = 2  # the system prompt and the task
_REPLY_ROOM = 1024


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
        """Before each turn."""
        rng = random.Random(f"pauses {self.number}")
        return [0, *(self.job.pause * rng.uniform(0.5, 1.5) for _ in range(self.job.turns - 1))]

    async def work(self, http: aiohttp.ClientSession, is_alone: bool = False) -> None:
        """An agent that `is_alone` takes no pauses, and has the server read a trimmed history in advance."""
        job, rng = self.job, random.Random(f"steps {self.number}")
        messages = [message("system", "rules" if job.are_alike else f"{self.number} rules", job.system)]
        new = job.task
        for turn, pause in enumerate(self.pauses):
            await asyncio.sleep(0 if is_alone else pause)
            messages.append(message("user", f"{self.number} {turn}", new))
            if self.trims_itself and _size(messages) > job.window - _REPLY_ROOM:
                messages = _trimmed(messages, job.window)
                if is_alone:
                    await ask(http, self.url, messages[:-1], max_tokens=1)
            asked = asyncio.get_running_loop().time()
            if not (reply := await self._ask(http, messages, seed=1000 * self.number + turn)):
                return
            self.turns.append(Turn(reply, asked, new))
            messages.append({"role": "assistant", "content": reply.text})
            new = round(job.step * rng.uniform(0.5, 1.5))

    async def _ask(self, http: aiohttp.ClientSession, messages: Messages, seed: int) -> Reply | None:
        jitter = random.Random(seed)
        for pause in (0, *_RETRY_PAUSES):
            await asyncio.sleep(pause * jitter.uniform(0.75, 1))
            try:
                return await ask(http, self.url, messages, self.headers, seed=seed, stop=[STOP_WORD])
            except Refused:
                self.failures += 1
        return None


def _size(messages: Messages) -> int:
    """A word is a token, and the template adds a few to each message."""
    return sum(len(one["content"].split()) + 8 for one in messages)


def _trimmed(messages: Messages, window: int) -> Messages:
    """The opening, and the latest steps that fit in half of the room behind it."""
    opening, steps = messages[:_OPENING], messages[_OPENING:]
    while len(steps) > 2 and _size(steps) > (window - _REPLY_ROOM - _size(opening)) // 2:
        steps = steps[2:]
    return opening + steps
