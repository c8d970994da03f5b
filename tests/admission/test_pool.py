import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.admission.pool import Claim, Pool, QueueFull


def pool_of(slots=4, kind="auto", max_queue=100):
    pool = Pool(kind, max_queue)
    pool.resize(8000, slots)
    return pool


def arrive(pool, tokens, conversation=0, now=0, wake=lambda: None):
    claim = Claim(conversation, tokens, wake)
    pool.arrive(claim, now)
    return claim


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


def test_small_requests_do_not_overtake_a_large_one():
    pool = pool_of()
    first, large, small = arrive(pool, 1000), arrive(pool, 8000), arrive(pool, 10)
    assert pool.running == {first}
    pool.leave(first, 0)
    assert pool.running == {large}
    pool.leave(large, 0)
    assert pool.running == {small}


def test_all_the_room_goes_only_to_a_conversation_that_is_alone():
    pool = pool_of()
    pool.leave(arrive(pool, 10, conversation=1), now=5)
    assert pool.share(1, now=6) is None
    assert pool.share(2, now=64) == 4000
    assert pool.share(2, now=66) is None


def test_a_share_is_never_less_than_a_slots():
    pool = pool_of()
    for conversation in range(9):
        arrive(pool, 10, conversation)
    assert pool.share(99, now=0) == 2000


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


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 8000)), min_size=20))
def test_claims_never_overfill_and_all_end_up_released(moves):
    pool, claims = pool_of(max_queue=len(moves)), []
    for leaves, number in moves:
        if claims and leaves:
            pool.leave(claims[number % len(claims)], 0)  # running, waiting or long gone
        else:
            claims.append(arrive(pool, number))
        assert pool.claimed == sum(claim.tokens for claim in pool.running) <= 8000
        assert pool.running or not pool.waiting
    for claim in claims:
        pool.leave(claim, 0)
    assert (pool.claimed, pool.running, list(pool.waiting)) == (0, set(), [])
