"""Which runs of counts show a window. Each pair is a prompt's true size and the count that was reported."""

from types import SimpleNamespace

import pytest

from proxy.budget.truncation import Plateau

SIZES = range(1000, 20_000, 700)
TRUNCATED = {
    "at a token": [(size, min(size, 4096)) for size in SIZES],
    "by whole messages": [(size, size if size < 4096 else 4096 - size * 7 % 900) for size in SIZES],
    "slowly": [(size, min(size, 4096)) for size in range(3900, 5000, 20)],
    "from the start": [(15_700, 3574), (16_400, 3574)],
}
HARMLESS = {
    "true counts": [(size, size) for size in SIZES],
    "text that is cheap": [(size, 2000 + size // 5) for size in SIZES],
    "a placeholder": [(size, 100) for size in SIZES],
    "only what was not cached": [(size, 2000 + size % 7) for size in range(2000, 30_000, 2000)],
    "reasoning dropped once": [(size, size - 4000 * (size > 12_000)) for size in SIZES],
    "the same prompt again": [(5000, 5000)] * 9,
    "cuts": [(size, size) for size in [*SIZES, *SIZES]],
}


def window_after(counts, unsure=0):
    plateau = Plateau()
    for size, count in counts:
        plateau = plateau.after(count, SimpleNamespace(weight=size + unsure, unsure_weight=unsure))
    return plateau.window


@pytest.mark.parametrize("how", TRUNCATED)
def test_counts_that_stop_growing_show_the_window(how):
    assert 3500 <= window_after(TRUNCATED[how]) <= 4096


@pytest.mark.parametrize("why", HARMLESS)
def test_other_low_counts_show_none(why):
    assert window_after(HARMLESS[why]) is None


def test_a_shortfall_that_dropped_reasoning_explains_shows_none():
    assert window_after([(5000, 9000), (6000, 8000), (7000, 7000)], unsure=4000) is None


def test_a_slightly_larger_count_raises_the_window():
    assert window_after([(3000, 3000), (4500, 3000), (3300, 3300)]) == 3300


def test_a_far_larger_count_takes_the_window_back():
    assert window_after([*TRUNCATED["at a token"], (20_000, 20_000)]) is None
