"""Waiting in a server's queue. The pool decides; this module brings it the time and the server's progress."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from proxy.admission.claim import Claim
from proxy.admission.forecast import Progress
from proxy.admission.pool import Pool, QueueFull
from proxy.dialects.jsontree import at, count_at
from proxy.errors import Failure, unavailable
from proxy.upstream.link import Headers
from proxy.upstream.model import Model
from proxy.upstream.server import Server

ReadProgress = Callable[[], Awaitable[Progress | None]]

# llama-server notices a client that has left only after a second in which it has answered nobody.
_LOOK_AGAIN_SECONDS = 2


@asynccontextmanager
async def holding(pool: Pool, claim: Claim, read: ReadProgress | None) -> AsyncIterator[float]:
    """Wait for the claim's turn, and hold its room. Gives the seconds waited."""
    try:
        pool.arrive(claim, time.monotonic())
    except QueueFull:
        message = "Too many requests are waiting for room in the server's KV cache."
        raise Failure(429, "queue_full", message, retry_after=5) from None
    try:
        yield await wait_for_turn(pool, claim, read)
    except asyncio.CancelledError:
        if not claim.is_streamed:
            pool.abandon(claim, time.monotonic())
        raise
    finally:
        pool.leave(claim, time.monotonic())


async def wait_for_turn(pool: Pool, claim: Claim, read: ReadProgress | None) -> float:
    if claim in pool.running:
        return 0
    if not pool.closed:
        turn = asyncio.Event()
        claim.wake = turn.set
        watcher = asyncio.create_task(_advance_while_first(pool, claim, read))
        try:
            await turn.wait()
        finally:
            watcher.cancel()
    if claim not in pool.running:
        raise unavailable("Elbowroom is shutting down.")
    return time.monotonic() - claim.arrived


async def _advance_while_first(pool: Pool, claim: Claim, read: ReadProgress | None) -> None:
    """The first in line looks at the server on behalf of all that wait."""
    changed = asyncio.Event()
    claim.nudge = changed.set
    while True:
        changed.clear()
        pause = None
        if pool.first is claim:
            progress = await read() if read and pool.needs_progress else None
            pool.observe(progress, now := time.monotonic())
            pause = (pool.held_until(now) or now + _LOOK_AGAIN_SECONDS) - now
        with suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await changed.wait()


async def read_progress(server: Server, model: Model, headers: Headers) -> Progress | None:
    """From llama-server's /slots. None if it doesn't say, or if its replies don't grow in step."""
    slots = await server.slots(model, headers)
    if not slots or any(at(slot, "speculative") for slot in slots):
        return None
    written = [_written(at(slot, "next_token")) for slot in slots if at(slot, "is_processing") is not False]
    known = [tokens for tokens in written if tokens is not None]
    return Progress(len(known), max(known, default=0)) if known == written else None


def _written(next_token: object) -> int | None:
    """Some builds give an object here, and some a list of one."""
    return count_at(next_token[0] if next_token and isinstance(next_token, list) else next_token, "n_decoded")
