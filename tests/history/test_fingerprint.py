from itertools import takewhile

from hypothesis import given
from hypothesis import strategies as st

from proxy.history.fingerprint import prefix_marks
from tests.agents import assistant, request_of, system, user

WORDS = st.lists(st.sampled_from("abc"), min_size=1, max_size=8)


def fingerprint_of(words, rules="Be brief."):
    turns = [(assistant if number % 2 else user)(word) for number, word in enumerate(words)]
    return request_of([system(rules), *turns]).history.fingerprint


def common_start(one, other):
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


@given(WORDS, WORDS)
def test_two_fingerprints_share_what_their_histories_share(one, other):
    first, second = fingerprint_of(one), fingerprint_of(other, rules="Be kind.")
    assert first.messages_shared_with(second) == common_start(one, other)
    assert first.turns_shared_with(second) == common_start(one[1::2], other[1::2])
    assert first.fixed != second.fixed


@given(WORDS, WORDS)
def test_a_mark_is_equal_only_for_the_same_digests_in_the_same_order(one, other):
    assert (prefix_marks(map(hash, one))[-1] == prefix_marks(map(hash, other))[-1]) == (one == other)
