import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.admission.claim import Claim
from proxy.admission.pool import LAG, MOST_PASSES, PATIENCE, Pool, QueueFull
from proxy.admission.recency import RETURNS_TO_TRUST

CLOCK = itertools.count(-(10**6))  # long ago, a second at a time


def pool_of(slots=4, kind="auto", max_queue=100):
    pool = Pool(kind, max_queue)
    pool.resize(8000, slots)
    pool.can_continue = True
    return pool


def arrive(pool, prompt, conversation=0, now=0, room=0, **fields):
    claim = Claim(conversation, prompt, room, **fields)
    pool.arrive(claim, now)
    return claim


def stream(pool, prompt, now=0, **fields):
    """An uncapped reply that can be paused."""
    fields = {"is_watched": True, "is_streamed": True, "can_pause": True, "least_prompt": prompt} | fields
    return arrive(pool, prompt, now=now, **{"room": 8000 - prompt} | fields)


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


@pytest.mark.parametrize(("written", "starts"), [(0, True), (4800, True), (5000, False)])
def test_a_request_starts_when_its_prompt_fits_beside_what_the_others_have_written(written, starts):
    pool = pool_of()
    pool.wrote(stream(pool, 1000), written)
    assert (stream(pool, 500) in pool.running) == starts


def test_the_youngest_reply_is_paused_and_keeps_its_place_in_line():
    pool = pool_of(max_queue=1)
    old, young = stream(pool, 3000), stream(pool, 3000, now=1)
    later = stream(pool, 3000, now=2)
    pool.wrote(young, 720)
    pool.wrote(old, 720)
    assert not young.must_pause
    pool.wrote(old, 730)
    assert (old.must_pause, young.must_pause) == (False, True)

    pool.abandon(young, 3)
    pool.leave(young, 3)
    resumed = stream(pool, 3900, now=3, resumes_from=1)
    assert list(pool.waiting) == [resumed, later]
    pool.close()
    assert list(pool.waiting) == [resumed]


@pytest.mark.parametrize("fields", [{"can_pause": False}, {"room": 910}], ids=["a grammar", "nearly over"])
def test_an_older_reply_gives_way_to_one_that_cannot_or_need_not_stop(fields):
    pool = pool_of()
    old, young = stream(pool, 3000), stream(pool, 3000, now=1, **fields)
    pool.wrote(young, 900)
    pool.wrote(old, 1000)
    assert (old.must_pause, young.must_pause) == (True, False)


def test_two_replies_that_cannot_be_paused_must_fit_at_their_longest():
    pool = pool_of()
    stream(pool, 10, can_pause=False)
    assert stream(pool, 10, can_pause=False) in pool.waiting
    assert stream(pool, 10) in pool.running


def test_a_cache_that_seems_split_is_risked_only_for_replies_that_can_go_on_until_that_is_proved():
    pool = pool_of()
    pool.cache.clears_idle_slots = False
    both = [stream(pool, 5000), stream(pool, 5000)]
    careful = stream(pool, 5000, can_pause=False)
    assert pool.running == set(both)
    for claim in both:
        pool.wrote(claim, 1)
    pool.advance(0)
    assert careful in pool.running
    assert not any(claim.must_pause for claim in both)
    for mark in (1, 1, None):
        pool.note_process(mark)
    assert not pool.is_shared
    pool.note_process(2)
    assert pool.is_shared


@pytest.mark.parametrize(
    ("busy_slots", "now", "starts"),
    [(1, 1, False), (0, 1, True), (None, 1, False), (None, 2, True), (1, PATIENCE, True)],
    ids=["it runs on", "it has ended", "no word, just now", "no word, a while ago", "another client"],
)
def test_an_abandoned_request_keeps_its_room_while_it_runs_on(busy_slots, now, starts):
    pool = pool_of()
    pool.abandon(left := stream(pool, 5000), 0)
    pool.leave(left, 0)
    claim = stream(pool, 5000)
    assert claim in pool.waiting
    pool.observe(busy_slots, now, now)
    assert (claim in pool.running) == starts


@pytest.mark.parametrize(("is_streamed", "starts"), [(True, True), (False, False)])
def test_only_an_abandoned_request_that_is_not_streamed_may_write_on(is_streamed, starts):
    pool = pool_of()
    pool.abandon(left := arrive(pool, 1000, room=7000, is_streamed=is_streamed), 0)
    pool.leave(left, 0)
    assert (stream(pool, 1000) in pool.running) == starts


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
    until = pool.kept_until(100)
    assert 100 < until <= 100.5
    pool.advance(until)
    assert pool.running == {other}


@pytest.mark.parametrize("has_tools", [True, False])
def test_room_is_kept_after_a_first_turn_only_for_an_agent(has_tools):
    pool = pool_of()
    turn, other = arrive(pool, 5000, 1, has_tools=has_tools), arrive(pool, 5000, 2)
    pool.leave(turn, 1)
    assert (other in pool.waiting) == has_tools


@pytest.mark.parametrize(
    ("slots", "openings", "tests"),
    [(1, (1, 2, 3), [False, True, False]), (1, (1, 1, 1), [False] * 3), (2, (1, 2, 3), [False] * 3)],
    ids=[
        "unrelated agents",
        "alike agents would lose their shared start",
        "it would displace a second prompt",
    ],
)
def test_restoring_is_tested_once_and_only_where_that_costs_no_prompt(slots, openings, tests):
    pool = pool_of(slots)
    claims = [arrive(pool, 10, n + 1, opening=opening, has_tools=True) for n, opening in enumerate(openings)]
    for now, claim in enumerate(claims, 1):
        pool.leave(claim, now)
    assert [claim.tests_restoring for claim in claims] == tests


@pytest.mark.parametrize("restores", [True, False])
def test_a_slot_is_kept_for_an_agent_once_the_test_has_shown_that_prompts_are_lost(restores):
    pool = pool_of(slots=1)
    pool.tested_restoring(restores_prompts=restores)
    turn, other = arrive(pool, 10, 1, has_tools=True), arrive(pool, 10, 2)
    pool.leave(turn, 1)
    assert (other in pool.running) == restores


def test_once_a_new_agent_was_awaited_in_vain_the_next_is_not():
    pool = pool_of()
    first, second, third = (arrive(pool, 5000, number, has_tools=True) for number in (1, 2, 3))
    pool.leave(first, 1)
    pool.advance(2)
    pool.leave(second, 3)
    assert pool.running == {third}


def test_prompts_are_counted_exactly_only_when_room_is_short():
    pool, asked = pool_of(), []
    first = stream(pool, 4500, recount=lambda: asked.append(1))
    assert not asked
    second = stream(pool, 4000)
    assert (bool(asked), second in pool.waiting) == (True, True)
    pool.counted(first, 3000, 0)
    assert (second in pool.running, first.tokens) == (True, 8000)


def test_no_room_is_kept_for_an_agent_that_pauses():
    pool, other = between_two_turns(pause=8)
    assert pool.running == {other}


@pytest.mark.parametrize(
    ("returns", "is_kept"),
    [
        ([], False),
        ([(False, True)], False),
        ([(False, True), (True, False)], False),
        ([(True, True), *[(False, True)] * (RETURNS_TO_TRUST - 1)], True),
        ([(True, True), *[(False, True)] * RETURNS_TO_TRUST], False),
        ([(True, True), *[(False, False)] * RETURNS_TO_TRUST], True),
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


@pytest.mark.parametrize(
    ("prompt", "openings", "saves"),
    [(5000, (1, 2), True), (1000, (1, 1), True), (1000, (1, 2), False), (1000, (None, None), False)],
    ids=["no room beside it", "the same system prompt", "unrelated", "no system prompt"],
)
def test_a_cache_that_is_known_to_be_shared_need_not_lose_a_prompt_first(prompt, openings, saves):
    pool = pool_of(kind="shared")
    for now, agent in enumerate((0, 1, 0)):
        pool.leave(claim := arrive(pool, prompt, agent + 1, now, opening=openings[agent]), now)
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


def after_turns(pool, conversations, was_read_again=False):
    """Give each conversation a turn, on a server that has shown whether it restores prompts."""
    come_back(pool, was_read_again)
    for conversation in conversations:
        pool.leave(arrive(pool, 10, conversation, now=(now := next(CLOCK))), now)
    return pool


def next_turn(pool, conversation, sent_ahead, now=0, **fields):
    """A stream that adds its conversation to the list `sent_ahead` if the pool sends it ahead."""
    return stream(
        pool, 10, now, conversation=conversation, send_ahead=lambda: sent_ahead.append(conversation), **fields
    )


def test_the_first_in_line_is_sent_ahead_once_the_running_reply_has_begun():
    pool, sent = after_turns(pool_of(slots=1), (1, 2, 3)), []
    first, second, _ = (next_turn(pool, conversation, sent) for conversation in (1, 2, 3))
    assert sent == []
    pool.wrote(first, 1)
    pool.wrote(first, 2)
    assert (sent, pool.running) == ([2], {first})
    pool.leave(first, 1)
    assert (sent, pool.running) == ([2], {second})
    pool.wrote(second, 1)
    assert sent == [2, 3]


@pytest.mark.parametrize(
    "make_pool",
    [
        lambda: after_turns(pool_of(slots=1), (1, 2), was_read_again=True),
        lambda: after_turns(pool_of(slots=1, kind="shared"), (1, 2)),
        lambda: after_turns(pool_of(slots=1), (1,)),
        lambda: (pool := after_turns(pool_of(slots=1), (1, 2)), pool.forget_server())[0],
    ],
    ids=["the server loses prompts", "its cache is shared", "a first turn", "it has restarted"],
)
def test_nothing_is_sent_ahead_where_that_could_cost_a_prefill(make_pool):
    pool, sent = make_pool(), []
    pool.wrote(next_turn(pool, 1, sent), 1)
    assert (next_turn(pool, 2, sent) in pool.waiting, sent) == (True, [])


@given(st.integers(), st.sampled_from([1, 2]))
def test_a_request_that_was_sent_ahead_is_the_next_to_start(seed, slots):
    """The server starts it whatever we decide, so no cached or resumed request may pass it in our queue."""
    rng, sent = random.Random(seed), []
    pool = after_turns(pool_of(slots), range(1, 7))
    for now in range(200):
        idle = set(range(1, 7)) - {claim.conversation for claim in (*pool.running, *pool.waiting)}
        ahead, before = [claim for claim in pool.waiting if claim.is_sent_ahead], set(pool.running)
        present = sorted((*pool.running, *pool.waiting), key=lambda claim: claim.conversation)
        match rng.randrange(4):
            case 0 if idle:
                next_turn(pool, rng.choice(sorted(idle)), sent, now, resumes_from=rng.choice([None, -1]))
            case 1 if present and (claim := rng.choice(present)) in pool.running:
                pool.wrote(claim, claim.written + 1)
            case 2 if present:
                pool.leave(claim := rng.choice(present), now)
                ahead = [each for each in ahead if each is not claim]
            case 3:
                pool.tested_restoring(restores_prompts=rng.random() < 0.95)
        assert len(ahead) <= 1
        assert not (pool.running - before) or set(ahead) <= pool.running


@given(st.integers(), st.sampled_from([2, 4, 8]))
def test_the_cache_never_fills_and_every_reply_ends_whole(seed, slots):
    """A model of a server whose replies grow at any pace, and run ahead of what the pool has been told."""
    rng, pool, now = random.Random(seed), pool_of(slots, "shared"), 0
    left, begun, pauses = {}, 0, 0
    while begun < 12 or left:
        now += 0.05
        assert now < 500, "the queue has stalled"
        if begun < 12 and rng.random() < 0.1:
            prompt, begun = rng.choice([20, 1000, 3000, 6000]), begun + 1
            room = min(rng.choice([4, 500, 2500, 8000]), 8000 - prompt)
            kind = rng.choice([{}, {}, {"can_pause": False}, {"can_pause": False, "is_watched": False}])
            left[stream(pool, prompt, now, room=room, **kind)] = rng.choice([room, rng.randint(1, room)])
        pool.observe(len(pool.running), now, now)
        for claim in [claim for claim in left if claim in pool.running]:
            pool.wrote(claim, min(claim.written + rng.randint(1, LAG // 4), left[claim]))
            assert sum(each.prompt + each.written for each in pool.running) <= 8000
            assert len(pool.running) <= slots
            assert claim.passed <= MOST_PASSES
            if (rest := left[claim] - claim.written) and not claim.must_pause:
                continue
            del left[claim]
            if rest:
                pool.abandon(claim, now)
            pool.leave(claim, now)
            if rest:
                prompt, room, pauses = claim.prompt + claim.written, claim.room - claim.written, pauses + 1
                left[stream(pool, prompt, now, room=room, resumes_from=claim.arrived)] = rest
    assert pauses < 60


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
