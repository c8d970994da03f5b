"""Making an attempt's claim on its server, and testing the server before two requests first share it."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from weakref import WeakKeyDictionary

from proxy.admission.claim import Claim
from proxy.admission.pool import Pool
from proxy.errors import Failure
from proxy.pipeline.admit.idle_slots import (
    SLOTS_TO_TEST,
    clears_idle_slots,
    restores_prompts,
    save_idle_slots,
)
from proxy.pipeline.admit.queueing import taking_turn, until_abandoned_stop
from proxy.pipeline.attempt import Attempt, Job
from proxy.pipeline.outcome import Journal
from proxy.pipeline.send.outgoing import Outgoing
from proxy.pipeline.shape.suffix import can_continue
from proxy.upstream.llama import LlamaApi
from proxy.upstream.model import Model
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")

_examining: WeakKeyDictionary[Pool, asyncio.Lock] = WeakKeyDictionary()


@asynccontextmanager
async def admit(outgoing: Outgoing, should_leave: Callable[[Claim], bool] | None) -> AsyncIterator[Claim]:
    """Wait until the attempt can run beside the others, and hold its room. It may be sent ahead meanwhile."""
    job, server, attempt, journal = outgoing.job, outgoing.server, outgoing.attempt, outgoing.journal
    model, claim = attempt.model, _claim(job, attempt, journal)
    if _may_be_sent_ahead(attempt):
        claim.send_ahead = outgoing.send_ahead
    llama = server.llama(model, job.headers)
    await examine_before_sharing(llama, model.pool)
    since = time.monotonic()
    try:
        with _counted_on_demand(job, server, attempt, claim):
            async with taking_turn(model.pool, claim, llama, should_leave) as waited:
                journal.queued += waited
                if llama:
                    await _prepare_slots(llama, model, claim)
                yield claim
    finally:
        if not claim.started:
            journal.queued += time.monotonic() - since


def _may_be_sent_ahead(attempt: Attempt) -> bool:
    """Whether the request may wait at the server, which starts on it even if its client has left meanwhile.

    That wastes little for a stream, which ends at its first token, unless a new cut has to be read first.
    """
    is_newly_cut = attempt.prompt.compacted_from is not None
    return attempt.model.traits.queues_requests and attempt.request.streams and not is_newly_cut


async def _prepare_slots(llama: LlamaApi, model: Model, claim: Claim) -> None:
    """Do what the pool wants done between a claim's start and the sending of its request."""
    if claim.saves_idle_slots:
        await save_idle_slots(llama, model)
    if claim.tests_restoring and (restores := await restores_prompts(llama)) is not None:
        model.pool.tested_restoring(restores_prompts=restores)


def _claim(job: Job, attempt: Attempt, journal: Journal) -> Claim:
    request, prompt = attempt.request, attempt.prompt
    return Claim(
        job.conversation.id,
        prompt.count.highest + (prompt.budget.suffix if prompt.budget else 0),
        attempt.room or 0,
        request.choices,
        least_prompt=prompt.count.lowest,
        opening=request.history.fingerprint.fixed if request.history.fixed_weight else None,
        has_tools=request.history.has_tools,
        is_watched=request.streams and attempt.model.traits.can_stop_and_continue,
        is_streamed=request.streams,
        can_pause=attempt.can_pause,
        resumes_from=journal.arrived if attempt.is_resumed or attempt.retry else None,
        owner=attempt,
    )


@contextmanager
def _counted_on_demand(job: Job, server: Server, attempt: Attempt, claim: Claim) -> Iterator[None]:
    """Within the block, have the server count the prompt if the pool asks. The request does not wait."""
    task: asyncio.Task[None] | None = None

    async def count() -> None:
        with suppress(Failure):  # the request itself meets it too
            if tokens := await server.count(attempt.model, attempt.request, job.headers):
                attempt.model.pool.counted(claim, tokens, time.monotonic())

    def recount() -> None:
        nonlocal task
        task = task or asyncio.create_task(count())

    if not (attempt.prompt.count.is_exact or attempt.request.history.media):
        claim.recount = recount
    try:
        yield
    finally:
        claim.recount = lambda: None  # a cycle of references would keep the request's body in memory
        if task:
            task.cancel()


async def save_paused_reply(job: Job, server: Server, model: Model) -> None:
    """Have the server move a paused reply to RAM, before the other replies push it out of the cache."""
    if llama := server.llama(model, job.headers):
        await until_abandoned_stop(model.pool, llama)
        await save_idle_slots(llama, model)


async def examine_before_sharing(llama: LlamaApi | None, pool: Pool) -> None:
    """When two requests first meet on a llama-server, find out whether it can pause a reply and needs to.

    Every request passes through here, so none starts while the server's slots are being tested.
    """
    if llama is None or pool.can_continue is not None or pool.slots == 1:
        return
    async with _examining.setdefault(pool, asyncio.Lock()):
        if pool.can_continue is not None or not pool.running:
            return
        continues = await can_continue(llama)
        if continues and pool.cache.known is None:
            await _test_slots(llama, pool)
        pool.can_continue = continues


async def _test_slots(llama: LlamaApi, pool: Pool) -> None:
    """Test whether the slots share a cache. With too few free slots it counts as split until an abort."""
    clears = pool.free_slots >= SLOTS_TO_TEST and await clears_idle_slots(llama)
    pool.cache.clears_idle_slots = clears
    if clears is not None:
        kind = "share one KV cache" if clears else "seem to have a KV cache each"
        log.info("the slots of %s %s", llama.link.root, kind)
