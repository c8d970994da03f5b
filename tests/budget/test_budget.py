import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.budget.calibration import Calibration, Count, is_far_below
from proxy.budget.counting import estimate, weigher
from proxy.budget.reserve import Budget, Policy
from proxy.errors import SettingsError
from tests.agents import prose, request_of, turns, user, work

DEFAULTS = Policy(reserve=4096, threshold=1.0)
HISTORIES = [request_of([user("Go."), *work(steps)]).history for steps in (0, 1, 2, 3, 5, 8, 12, 40)]


def estimate_of(calibration, history):
    return calibration.estimator(history).estimate(history)


@pytest.mark.parametrize(
    ("window", "fixed", "cap", "reserve"),
    [
        (32768, 0, None, 4096),
        (4096, 0, None, 1024),
        (16384, 12384, None, 2000),
        (16384, 20000, None, 0),
        (32768, 0, 200, 200),
        (32768, 8768, 32000, 6000),
        (131072, 0, 65536, 65536),
    ],
)
def test_the_reserve(window, fixed, cap, reserve):
    assert Budget.of(DEFAULTS, window, fixed, cap).reserve == reserve


def test_the_trigger():
    assert Budget.of(Policy(4096, 0.5), 131072, 0, 65536).trigger == 32768


def test_a_reserve_of_zero_reserves_nothing():
    assert Budget.of(Policy(0, 1.0), 8192, 0, None).reserve == 0


def test_a_raised_reserve_stops_at_half_the_free_space_and_at_the_cap():
    assert Budget.of(DEFAULTS, 16384, 2384, None, raised=8192).reserve == 7000
    assert Budget.of(DEFAULTS, 16384, 2384, 5000, raised=8192).reserve == 5000


@given(
    st.integers(2048, 300_000), st.integers(1, 300_000), st.floats(0, 1), st.none() | st.integers(1, 200_000)
)
def test_a_larger_window_never_gives_less_history(window, more, fixed_share, cap):
    small, large = (
        Budget.of(DEFAULTS, size, int(fixed_share * window), cap) for size in (window, window + more)
    )
    assert small.trigger <= large.trigger


def test_a_crowded_window_names_one_that_would_do():
    crowded = Budget.of(DEFAULTS, 16384, 13600, 65536)
    assert crowded.is_crowded
    assert crowded.window_that_would_do(DEFAULTS) == 32768
    assert not Budget.of(DEFAULTS, 32768, 13600, 65536).is_crowded


def test_a_long_reply_does_not_make_the_system_prompt_look_too_large():
    budget = Budget.of(DEFAULTS, 16384, 27, None)
    assert not budget.followed_by(16000, 1024, has_needed_files=False).is_crowded


@pytest.mark.parametrize(("overhead", "rate"), [(0, 0.7), (300, 1.0), (1500, 1.35)])
def test_overhead_and_rate_are_learned(overhead, rate):
    calibration = Calibration()
    for turn in turns([user("Go."), *work(12)]):
        history = request_of(turn).history
        calibration.learn(history, round(overhead + rate * history.weight), 32768)
    unseen = request_of([user("Another."), *work(20, seed=1)]).history
    assert estimate_of(calibration, unseen).tokens == pytest.approx(overhead + rate * unseen.weight, rel=0.02)


def test_an_anchor_leaves_only_the_new_text_in_doubt():
    calibration = Calibration()
    before, after = (request_of([user("Go."), *work(steps)]).history for steps in (20, 21))
    estimator = calibration.estimator(before).after(before, before.weight + 77, 32768)
    assert estimator.estimate(before) == Count(before.weight + 77, 0)
    assert estimator.estimate(after).in_doubt == pytest.approx(after.weight - before.weight, rel=0.05)


def test_one_agents_tools_do_not_skew_anothers_count():
    calibration, plain = Calibration(), request_of([user("Go.")]).history
    heavy = request_of({"messages": [user("Go.")], "tools": [{"description": prose(random.Random(0), 900)}]})
    calibration.learn(heavy.history, 5000, 16384)
    assert estimate_of(calibration, plain).tokens == plain.weight


@given(st.lists(st.tuples(st.integers(0, 6), st.floats(1, 200)), max_size=6))
def test_no_reports_raise_another_conversations_estimate_beyond_a_bound(reports):
    calibration = Calibration()
    for steps, rate in reports:
        calibration.learn(HISTORIES[steps], int(rate * HISTORIES[steps].weight), 131_072)
    assert estimate_of(calibration, HISTORIES[-1]).tokens <= 2100 + 1.4 * HISTORIES[-1].weight


def test_a_conversation_learns_a_rate_that_is_too_high_to_share():
    estimator = Calibration().estimator(HISTORIES[0])
    for history in HISTORIES[:-1]:
        estimator = estimator.after(history, 3 * history.weight, 131_072)
    assert estimator.estimate(HISTORIES[-1]).tokens == pytest.approx(3 * HISTORIES[-1].weight, rel=0.05)


def test_overhead_is_at_most_half_the_window():
    calibration, history = Calibration(), request_of([user("Go.")]).history
    assert (
        calibration.estimator(history).after(history, 7000, 4096).fixed(history)
        <= 2048 + 4 * history.fixed_weight
    )


def test_reasoning_that_a_template_drops_is_not_taken_for_truncation():
    thought = {"role": "assistant", "content": "Yes.", "reasoning_content": prose(random.Random(0), 3000)}
    thinking, plain = request_of([user("Go."), thought, user("Why?")]), request_of([user("Go."), *work(9)])
    assert not is_far_below(40, thinking.history, Count(thinking.history.weight))
    assert is_far_below(40, plain.history, Count(plain.history.weight))


def test_the_estimate_takes_any_text():
    assert estimate("") == 0
    assert all(estimate(text * 50) > 0 for text in ("\ud83d", "=", " ", "\0", "語"))


def test_a_tokenizer_that_is_not_there_names_the_setting(tmp_path):
    with pytest.raises(SettingsError, match=r"^tokenizer: cannot load"):
        weigher(str(tmp_path / "missing.json"))
