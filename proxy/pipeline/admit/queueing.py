"""Waiting in a server's queue. The pool decides, and this module gives it the time and the slots' state."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from proxy.admission.claim import Claim
from proxy.admission.pool import Pool, QueueFull
from proxy.errors import Failure, unavailable
from proxy.upstream.llama import LlamaApi

_LOOK_AGAIN_SECONDS = 2
_LOOK_SOON_SECONDS = 0.02
# llama-server notices that a silent request's client has left only after a second in which it has answered
# nobody. Asking it more often would keep that request alive.
_QUIET_SECONDS = 1.1
_RECONSIDER_SECONDS = 0.25


class GoesElsewhere(Exception):
    """A request has left the queue, since another server would take it sooner."""


@asynccontextmanager
async def taking_turn(
    pool: Pool, claim: Claim, llama: LlamaApi | None, should_leave: Callable[[Claim], bool] | None = None
) -> AsyncIterator[float]:
    """Wait for the claim's turn, and hold its room during the block. Yields the seconds waited."""
    try:
        pool.arrive(claim, since := time.monotonic())
    except QueueFull:
        message = "Too many requests are waiting for room in the server's KV cache."
        raise Failure(429, "queue_full", message, retry_after=5) from None
    try:
        if has_to_wait := claim not in pool.running:
            await _wait_for_turn(pool, claim, llama, should_leave)
        yield time.monotonic() - since if has_to_wait else 0
    except asyncio.CancelledError:
        pool.abandon(claim, time.monotonic())
        raise
    finally:
        pool.leave(claim, time.monotonic())


async def until_abandoned_stop(pool: Pool, llama: LlamaApi | None) -> None:
    """Return once the server has stopped the replies that we hung up on while it was writing them."""
    while any(claim.written for claim in pool.abandoned):
        await asyncio.sleep(_LOOK_SOON_SECONDS)
        await _look(pool, llama)


async def _wait_for_turn(
    pool: Pool, claim: Claim, llama: LlamaApi | None, should_leave: Callable[[Claim], bool] | None
) -> None:
    if not pool.closed or claim.resumes_from is not None:
        turn = asyncio.Event()
        claim.wake = turn.set
        watcher = asyncio.create_task(_advance_while_first(pool, claim, llama))
        try:
            while not turn.is_set():
                if should_leave and should_leave(claim):
                    raise GoesElsewhere
                await _wait(turn, _RECONSIDER_SECONDS if should_leave else None)
        finally:
            watcher.cancel()
    if claim not in pool.running:
        raise unavailable("Elbowroom is shutting down.")


async def _advance_while_first(pool: Pool, claim: Claim, llama: LlamaApi | None) -> None:
    """While this claim is first in line, keep the pool up to date on behalf of all that wait."""
    changed = asyncio.Event()
    claim.nudge = changed.set
    while True:
        changed.clear()
        pause = None
        if pool.first is claim:
            # Both use one time. Otherwise a kept place could come free between them, and go unnoticed.
            now = await _look(pool, llama)
            pause = _time_to_next_look(pool, now)
        await _wait(changed, pause)


async def _look(pool: Pool, llama: LlamaApi | None) -> float:
    """Bring the pool up to date, and return the time for which it now is."""
    asked_at = time.monotonic()
    busy = await llama.count_busy_slots() if llama and pool.abandoned else None
    pool.observe(busy, asked_at, now := time.monotonic())
    return now


def _time_to_next_look(pool: Pool, now: float) -> float:
    pause = (pool.kept_until(now) or now + _LOOK_AGAIN_SECONDS) - now
    if not pool.abandoned:
        return pause
    is_writing = any(claim.written for claim in (*pool.running, *pool.abandoned))
    age = now - max(pool.abandoned.values())
    return min(pause, max(age / 4, _LOOK_SOON_SECONDS) if is_writing else _QUIET_SECONDS)


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
