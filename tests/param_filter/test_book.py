"""A book of rules warns once, forgets and stays small."""

from proxy.param_filter import LearnedRules, Rule, strip_rule
from proxy.param_filter.book import LIFETIME_SECONDS, MAX_RULES


def test_a_rule_is_new_once_until_it_expires() -> None:
    now = 0.0
    book = LearnedRules(clock=lambda: now)
    assert book.learn(strip_rule("seed"))

    now = LIFETIME_SECONDS - 1
    assert not book.learn(strip_rule("seed"))
    assert book.learn(strip_rule("store"))
    assert book.active() == (strip_rule("seed"), strip_rule("store"))

    now = LIFETIME_SECONDS
    assert book.active() == (strip_rule("store"),)
    assert book.learn(strip_rule("seed"))


def test_a_flood_of_rules_pushes_out_the_oldest() -> None:
    book = LearnedRules()
    flood = [strip_rule(f"field_{n}") for n in range(1000)]

    for rule in flood:
        book.learn(rule)

    assert book.active() == tuple(flood[-MAX_RULES:])


def test_a_rename_replaces_its_reverse() -> None:
    book = LearnedRules()
    back = Rule(("max_completion_tokens",), rename_to="max_tokens")

    book.learn(Rule(("max_tokens",), rename_to="max_completion_tokens"))
    book.learn(back)

    assert book.active() == (back,)
