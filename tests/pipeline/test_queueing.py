"""Waiting in the queue, on a clock that moves on each time that it is read."""

import asyncio
from types import SimpleNamespace

import pytest

from proxy.admission.claim import Claim
from proxy.admission.pool import Pool
from proxy.admission.recency import LONGEST_HOLD
from proxy.pipeline.admit import queueing


@pytest.mark.parametrize("tick", [number / 200 for number in range(1, 21)])
async def test_a_request_starts_as_soon_as_the_room_that_was_kept_for_another_is_free(tick, monkeypatch):
    clock = SimpleNamespace(now=0.0, slept=0.0)

    def monotonic():
        clock.now += tick
        return clock.now

    async def wait(event, seconds):
        if seconds is None:
            await event.wait()
        elif not pool.running:
            clock.now, clock.slept = clock.now + seconds, clock.slept + seconds
        await asyncio.sleep(0)

    monkeypatch.setattr(queueing, "time", SimpleNamespace(monotonic=monotonic))
    monkeypatch.setattr(queueing, "_wait", wait)
    pool = Pool("shared", max_queue=10)
    pool.resize(8000, 1)
    pool.arrive(last_turn := Claim(1, 10, 0, has_tools=True), 0)

    async def another():
        async with queueing.taking_turn(pool, Claim(2, 10, 0), None):
            pass

    waiting = asyncio.create_task(another())
    await asyncio.sleep(0)
    pool.leave(last_turn, clock.now)
    assert pool.waiting, "the room is kept for the first agent's next turn"
    await waiting
    assert clock.slept <= LONGEST_HOLD
