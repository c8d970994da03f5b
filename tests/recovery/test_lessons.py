"""The store keeps each lesson in its scope, forgets it in time and stays small."""

from dataclasses import replace

from proxy.budget.limits import NO_LIMITS, Limits
from proxy.budget.truncation import Plateau
from proxy.dialects.strip_rules import strip_rule
from proxy.param_filter import Rule
from proxy.recovery.lessons import LIFETIME_SECONDS, MOST_IN_A_SCOPE, MOST_SCOPES, Lessons
from proxy.recovery.scope import Scope

ALIKE = Scope(1, "chat")
OWN = replace(ALIKE, conversation=1)
SEED, STORE = strip_rule("seed"), strip_rule("store")


def test_each_lesson_expires_by_itself_and_using_it_does_not_renew_it():
    now = 0
    lessons = Lessons(clock=lambda: now)
    assert lessons.learn(ALIKE, SEED)
    lessons.learn(ALIKE, Limits(window=4096))

    now = LIFETIME_SECONDS - 1
    lessons.learn(ALIKE, STORE)
    lessons.learn(ALIKE, Limits(prompt=8000))
    assert not lessons.learn(ALIKE, STORE)
    assert lessons.recall(Rule, ALIKE) == [SEED, STORE]
    assert lessons.limits(ALIKE) == Limits(4096, 8000)

    now = LIFETIME_SECONDS
    assert lessons.shared(Rule) == [(ALIKE, STORE)]
    assert lessons.limits(ALIKE) == Limits(prompt=8000)
    assert lessons.learn(ALIKE, SEED)


def test_a_silent_truncation_is_still_known_after_a_long_pause():
    now = 0
    lessons = Lessons(clock=lambda: now)
    for window in (None, 4096):
        lessons.learn(OWN, Plateau(window=window))

    now = 8 * LIFETIME_SECONDS
    assert lessons.recall(Plateau, OWN) == [Plateau(window=4096)]


def test_a_lesson_stays_in_its_scope():
    lessons = Lessons()
    lessons.learn(OWN, Limits(4096))

    assert lessons.limits(ALIKE, OWN) == Limits(4096)
    assert lessons.limits(ALIKE, replace(OWN, conversation=2), replace(OWN, account=2)) == NO_LIMITS
    assert lessons.shared(Limits) == []


def test_a_flood_of_rules_pushes_out_only_the_oldest_of_its_own_scope():
    lessons, flood = Lessons(), [strip_rule(f"field_{number}") for number in range(1000)]
    lessons.learn(OWN, SEED)

    for rule in flood:
        lessons.learn(ALIKE, rule)

    assert set(lessons.recall(Rule, ALIKE, OWN)) == {SEED, *flood[-MOST_IN_A_SCOPE:]}


def test_a_flood_of_conversations_spares_the_scopes_that_are_in_use():
    lessons = Lessons()
    lessons.learn(ALIKE, SEED)

    for number in range(1, 2 * MOST_SCOPES):
        assert lessons.recall(Rule, ALIKE) == [SEED]
        lessons.learn(replace(OWN, conversation=number), Plateau())

    assert lessons.recall(Plateau, OWN) == []


def test_a_rename_replaces_its_reverse():
    lessons, back = Lessons(), Rule(("max_completion_tokens",), rename_to="max_tokens")

    lessons.learn(ALIKE, Rule(("max_tokens",), rename_to="max_completion_tokens"))
    lessons.learn(ALIKE, back)

    assert lessons.recall(Rule, ALIKE) == [back]
