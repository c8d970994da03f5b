"""Making a conversation's next cut while its agent is away, and having the server read the cut prompt.

It runs only on an idle llama-server, so it costs no money, and it stops when another request arrives there.
Its requests are streamed, because the server is quick to notice only a stream's client leaving.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from proxy.admission.pool import Pool
from proxy.budget.reserve import Budget
from proxy.dialects.jsontree import try_parse
from proxy.dialects.request import Request
from proxy.errors import Failure
from proxy.pipeline.attempt import Job, Replied, Round
from proxy.pipeline.conversations import Turn
from proxy.pipeline.decision import best_of
from proxy.pipeline.prompt import Prompt
from proxy.pipeline.shaping import cut_early
from proxy.pipeline.summary import notes_in
from proxy.relay import Relay, State, sse
from proxy.upstream.link import Dropped
from proxy.upstream.probe import JSON
from proxy.upstream.server import Server

_PAUSE_SECONDS = 1.0  # an agent that is back sooner leaves no time to gain
_LOOK_AGAIN_SECONDS = 0.1
_LONGEST_WAIT = 60  # seconds, for the server to be idle and for a conversation's own prefill
_MOST_PENDING = 8  # each keeps a request's body in memory
_RECENT_TURNS = 4


def expected_growth(turns: Sequence[Turn], budget: Budget) -> int:
    """The most that a recent turn has added. One huge result must not bring every cut forward."""
    sizes = [turn.prompt for turn in list(turns)[-_RECENT_TURNS - 1 :]]
    growth = max((after - before for before, after in pairwise(sizes)), default=0)
    return max(min(growth, (budget.trigger - budget.fixed) // 4), 0)


class EarlyCuts:
    def __init__(self) -> None:
        self._pending: dict[int, tuple[_EarlyCut, asyncio.Task[None]]] = {}
        """By conversation."""

    def after_turn(self, job: Job, rounds: Sequence[Round]) -> None:
        """Set to work if the conversation's next turn is likely to need a cut."""
        best, conversation = best_of(rounds), job.conversation
        attempt, budget = best.attempt, best.attempt and best.attempt.prompt.budget
        if not (attempt and budget and attempt.model.survey.is_llama and isinstance(best.result, Replied)):
            return
        if job.settings.dry_run or best.server not in job.route.servers:
            return
        growth = expected_growth(conversation.turns, budget)
        is_due = growth and conversation.turns[-1].prompt + growth > budget.trigger
        if is_due and conversation.id not in self._pending and len(self._pending) < _MOST_PENDING:
            work = _EarlyCut(job, best.server, attempt.model.pool, 1 - growth / budget.trigger)
            task = asyncio.create_task(work.run())
            task.add_done_callback(lambda _: self._pending.pop(conversation.id))
            self._pending[conversation.id] = work, task

    async def before_turn(self, job: Job) -> None:
        """The agent is back. It waits for a prefill that has begun, since it needs those very tokens."""
        if job.conversation.id in self._pending:
            work, task = self._pending[job.conversation.id]
            try:
                if work.is_prefilling:
                    await asyncio.wait([task], timeout=min(_LONGEST_WAIT, job.settings.keep_alive_after))
            finally:
                task.cancel()

    async def close(self) -> None:
        tasks = [task for _, task in self._pending.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@dataclass
class _EarlyCut:
    job: Job
    server: Server
    pool: Pool
    share: float
    """Of the usual trigger. The rest is left for the next turn."""
    is_prefilling: bool = False

    async def run(self) -> None:
        task, give_up = asyncio.current_task(), time.monotonic() + _LONGEST_WAIT
        assert task
        while time.monotonic() < give_up:
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
            if self.pool.is_idle(time.monotonic(), _PAUSE_SECONDS):
                # Whatever goes wrong here, the next turn meets it too and can say so to its client.
                with self.pool.giving_way(task.cancel), suppress(Failure):
                    await self._cut_and_prefill()
                return

    async def _cut_and_prefill(self) -> None:
        job = self.job
        if prompt := await cut_early(job, self.server, self.share, self._summarise):
            await job.conversation.cuts.note(prompt, job.conversation.turn_count + 1, is_between_turns=True)
            self.is_prefilling = True
            await self._stream(prompt.request.for_prefill(), job.settings.answer_timeout)

    async def _summarise(self, question: Prompt) -> str | None:
        dialect = question.request.dialect
        events = await self._stream(question.request.streamed(), self.job.settings.summary_timeout)
        parsed = (try_parse(sse.data_of(event) or b"") or {} for event in sse.split(events))
        return notes_in("".join(map(dialect.event_text, parsed))) or None

    async def _stream(self, request: Request, seconds: float) -> bytes:
        """All the events of the reply, or none if it was not whole in time."""
        path, reader = f"/v1{request.dialect.path}{self.job.query}", Relay(request.dialect)
        headers = [*self.job.headers, JSON, (b"connection", b"close")]
        self.server.model(self.job.request.model).cache.note_request(self.job.conversation.id)
        with suppress(TimeoutError, Dropped):
            async with asyncio.timeout(seconds):
                answer = await self.server.link.fetch("POST", path, headers, request.encode())
            events = reader.feed(answer.body) + reader.end()
            return events if reader.state is State.COMPLETE else b""
        return b""
