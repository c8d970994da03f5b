import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.admission.claim import Claim
from proxy.admission.forecast import Progress
from proxy.admission.pool import MOST_PASSES, PATIENCE, Pool, QueueFull
from proxy.admission.recency import RETURNS_WEIGHED

CLOCK = itertools.count(-(10**6))  # long ago, a second at a time


def pool_of(slots=4, kind="auto", max_queue=100):
    pool = Pool(kind, max_queue)
    pool.resize(8000, slots)
    return pool


def arrive(pool, prompt, conversation=0, now=0, room=0, **fields):
    claim = Claim(conversation, prompt, room, **fields)
    pool.arrive(claim, now)
    return claim


def beside_an_uncapped_reply(written, busy_slots=1, **fields):
    pool = pool_of()
    long, claim = arrive(pool, 1000, room=7000), arrive(pool, 500, **fields)
    assert claim in pool.waiting
    pool.observe(Progress(busy_slots, written), 0)
    return pool, long, claim


def come_back(pool, was_read_again, displaced=True):
    """Conversation 8 takes two turns on one slot, with another's in between if it is `displaced`."""
    for conversation in (8, 9, 8) if displaced else (8, 8):
        pool.leave(arrive(pool, 10, conversation, now=(now := next(CLOCK))), now)
    pool.answered(8, was_read_again)


def between_two_turns(pause, returns=((True, True),)):
    """Conversation 1 has ended its second turn at 100 s, on one slot for which another request waits."""
    pool = pool_of(slots=1)
    for was_read_again, displaced in returns:
        come_back(pool, was_read_again, displaced)
    pool.leave(arrive(pool, 10, 1, now=80), 99 - pause)
    turn, other = arrive(pool, 10, 1, now=99), arrive(pool, 10, 2, now=99)
    pool.leave(turn, 100)
    return pool, other


@pytest.mark.parametrize(
    ("slots", "kind", "running"), [(4, "auto", 1), (2, "auto", 2), (4, "split", 2), (2, "shared", 1)]
)
def test_only_a_shared_cache_is_throttled(slots, kind, running):
    pool = pool_of(slots, kind)
    arrive(pool, 5000)
    arrive(pool, 5000)
    assert len(pool.running) == running


def test_exhaustion_shows_a_cache_to_be_shared_until_the_server_changes():
    pool = pool_of(slots=2)
    pool.exhausted()
    assert pool.is_shared
    pool.resize(4000, 2)
    assert not pool.is_shared


@pytest.mark.parametrize(("slots", "choices", "running"), [(1, 1, 1), (2, 1, 2), (3, 2, 1), (None, 1, 5)])
def test_requests_beyond_the_slots_wait(slots, choices, running):
    pool = pool_of(slots)
    for _ in range(5):
        arrive(pool, 10, choices=choices)
    assert len(pool.running) == running


@pytest.mark.parametrize(("written", "starts"), [(0, True), (6000, True), (6400, False)])
def test_a_short_request_runs_beside_a_long_one_that_is_far_from_its_end(written, starts):
    pool, _, short = beside_an_uncapped_reply(written, room=4, may_try=True)
    assert (short in pool.running, short.trial_cap) == (starts, None)


def test_no_room_is_spare_while_someone_else_uses_the_server():
    pool, _, short = beside_an_uncapped_reply(0, busy_slots=2, room=4)
    assert short in pool.waiting


def test_a_second_long_request_is_tried_in_the_spare_room_and_then_gets_all_of_its_own():
    pool, long, second = beside_an_uncapped_reply(1000, room=7500, may_try=True)
    assert 1500 < second.trial_cap < 2750
    later = arrive(pool, 7000)

    pool.outgrew(second, 0)
    pool.observe(Progress(1, 3000), 0)
    assert list(pool.waiting) == [second, later]
    pool.leave(long, 0)
    assert (pool.running, second.cap) == ({second}, 7500)


def test_a_request_whose_reply_cannot_be_held_back_is_not_tried():
    pool, _, second = beside_an_uncapped_reply(0, room=7500)
    assert second in pool.waiting


@pytest.mark.parametrize(
    ("progress", "now", "starts"),
    [
        (Progress(1, 50), 1, False),
        (Progress(0, 0), 1, True),
        (None, 1, True),
        (Progress(1, 50), PATIENCE, True),
    ],
    ids=["it runs on", "it has ended", "the server doesn't say", "that must be another client"],
)
def test_an_abandoned_request_keeps_its_room_while_it_runs_on(progress, now, starts):
    pool = pool_of()
    pool.abandon(left := arrive(pool, 1000, room=7000), 0)
    pool.leave(left, 0)
    claim = arrive(pool, 1000, room=7000)
    assert claim in pool.waiting
    pool.observe(progress, now)
    assert (claim in pool.running) == starts


def test_small_requests_pass_a_large_one_only_so_often():
    pool = pool_of()
    first, large = arrive(pool, 1000), arrive(pool, 8000)
    for _ in range(MOST_PASSES):
        small = arrive(pool, 10)
        assert small in pool.running
        pool.leave(small, 0)
    assert arrive(pool, 10) in pool.waiting
    pool.leave(first, 0)
    assert pool.running == {large}


def test_nobody_passes_a_request_that_has_waited_long():
    pool = pool_of()
    arrive(pool, 1000)
    arrive(pool, 8000)
    assert arrive(pool, 10, now=PATIENCE - 1) in pool.running
    assert arrive(pool, 10, now=PATIENCE) in pool.waiting


def test_room_is_kept_for_an_agent_that_came_straight_back_last_time():
    pool, other = between_two_turns(pause=0.01)
    assert arrive(pool, 10, 1, now=100.02) in pool.running
    assert other in pool.waiting


def test_room_is_kept_for_a_moment_only():
    pool, other = between_two_turns(pause=0.01)
    until = pool.held_until(100)
    assert 100 < until <= 100.5
    pool.advance(until)
    assert pool.running == {other}


def test_no_room_is_kept_for_an_agent_that_pauses():
    pool, other = between_two_turns(pause=8)
    assert pool.running == {other}


@pytest.mark.parametrize(
    ("returns", "is_kept"),
    [
        ([], False),
        ([(False, True)], False),
        ([(True, False)], False),
        ([(True, True), *[(False, True)] * (RETURNS_WEIGHED - 1)], True),
        ([(True, True), *[(False, True)] * RETURNS_WEIGHED], False),
        ([(True, True), *[(False, False)] * RETURNS_WEIGHED], True),
    ],
    ids=["unknown", "restored", "lost in its slot", "lost lately", "restored since", "not displaced since"],
)
def test_a_slot_is_kept_only_where_the_server_loses_displaced_prompts(returns, is_kept):
    pool, other = between_two_turns(0.01, returns)
    assert (other in pool.waiting) == is_kept


def test_room_in_a_shared_cache_is_kept_from_the_start():
    pool = pool_of()
    pool.leave(arrive(pool, 5000, 1, now=80), 98.99)
    turn, other = arrive(pool, 5000, 1, now=99), arrive(pool, 5000, 2, now=99)
    pool.leave(turn, 100)
    assert other in pool.waiting


@pytest.mark.parametrize(
    ("slots", "has_lost", "order", "saves"),
    [
        (4, True, [1, 2, 1], True),
        (4, False, [1, 2, 1], False),
        (2, True, [1, 2, 1], False),
        (4, True, [2, 1, 1], False),
        (4, True, [2, 3, 1], False),
    ],
    ids=["its turn again", "nothing was lost", "a split cache", "still in its slot", "its first turn"],
)
def test_idle_slots_are_saved_before_a_prompt_that_must_come_back_from_ram(slots, has_lost, order, saves):
    pool = pool_of(slots)
    pool.answered(9, has_lost)
    for now, conversation in enumerate(order):
        pool.leave(claim := arrive(pool, 5000, conversation, now), now)
    assert claim.saves_idle_slots == saves


def test_a_full_queue_refuses():
    pool = pool_of(max_queue=1)
    arrive(pool, 8000)
    arrive(pool, 10)
    with pytest.raises(QueueFull):
        arrive(pool, 10)


def test_closing_wakes_those_that_wait_without_starting_them():
    pool, woken = pool_of(), []
    running = arrive(pool, 8000)
    arrive(pool, 10, wake=lambda: woken.append(True))
    pool.close()
    assert (woken, pool.running) == ([True], {running})


@given(st.integers(), st.sampled_from([2, 4, 8]))
def test_a_server_that_writes_in_step_never_runs_out_and_every_reply_is_whole(seed, slots):
    """A model of llama-server, in ticks of 50 steps. A request takes up to 200 steps to reach it."""
    rng, pool, now = random.Random(seed), pool_of(slots, "shared"), 0
    lengths, written, whole = {}, {}, set()
    while len(lengths) < 12 or pool.running or pool.waiting:
        now += 0.05
        assert now < 200, "the queue has stalled"
        if len(lengths) < 12 and rng.random() < 0.1:
            prompt = rng.choice([20, 1000, 3000, 6000])
            room = min(rng.choice([4, 500, 2500, 8000]), 8000 - prompt)
            claim = arrive(pool, prompt, rng.randrange(4), now, room, may_try=rng.random() < 0.8)
            lengths[claim] = rng.choice([room, rng.randint(1, room)])
        pool.observe(Progress(len(pool.running), max([0, *written.values()])), now)
        running = [claim for claim in lengths if claim in pool.running]
        for claim in running:
            written[claim] = min(written.get(claim, -rng.randrange(200)) + 50, claim.cap, lengths[claim])
        assert sum(claim.prompt + max(written[claim], 0) for claim in running) <= 8000
        assert len(running) <= slots
        assert all(claim.passed <= MOST_PASSES for claim in lengths)
        for claim in running:
            if written[claim] == claim.trial_cap:
                del written[claim]
                pool.outgrew(claim, now)
            elif written[claim] == lengths[claim]:
                del written[claim]
                whole.add(claim)
                pool.leave(claim, now)
    assert whole == set(lengths)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 8000)), min_size=20))
def test_claims_never_overfill_and_all_end_up_released(moves):
    pool, claims = pool_of(max_queue=len(moves)), []
    for leaves, number in moves:
        if claims and leaves:
            pool.leave(claims[number % len(claims)], 0)  # running, waiting or long gone
        else:
            claims.append(arrive(pool, number))
        assert pool.claimed <= 8000
        assert pool.running or not pool.waiting
    for claim in claims:
        pool.leave(claim, 0)
    assert (pool.claimed, pool.running, list(pool.waiting)) == (0, set(), [])
