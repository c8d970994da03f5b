"""Hypothesis strategies that several tests share."""

from itertools import pairwise

from hypothesis import strategies as st


def junk(scalars, keys):
    """Generate JSON of any shape, made of these values and keys."""
    return st.recursive(
        st.sampled_from(scalars),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(keys), inner, max_size=3),
        max_leaves=12,
    )


def pieces_of(data):
    """Generate ways to split the bytes, as a network might deliver them."""
    cuts = st.sets(st.integers(1, len(data) - 1), max_size=25).map(sorted)
    return cuts.map(lambda cuts: [data[start:end] for start, end in pairwise([0, *cuts, len(data)])])
