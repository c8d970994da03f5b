"""The store of all that has been learned about one model on one server.

Every lesson expires, because upstreams gain features, keys move to other tiers and a model may be replaced
under its name. Using a lesson does not renew it. The store is bounded, and a lesson that is lost costs a
replay when it is needed again.
"""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import reduce
from operator import and_, attrgetter
from typing import TypeVar

from cachetools import Cache, LRUCache, TLRUCache

from proxy.budget.limits import NO_LIMITS, Limits
from proxy.budget.truncation import Plateau
from proxy.param_filter import Rule
from proxy.recovery.repairs import Repair
from proxy.recovery.scope import Scope

LIFETIME_SECONDS = 3600
# Finding a silent truncation again costs truncated prompts, so that lesson lasts longer.
PLATEAU_SECONDS = 24 * 3600
MOST_SCOPES = 2048
MOST_IN_A_SCOPE = 256


@dataclass(frozen=True, slots=True)
class UnconfirmedGuess:
    """A guess that one success has followed. It is used again only after another refusal."""

    limits: Limits = NO_LIMITS
    left_out: frozenset[Repair] = frozenset()
    """The repairs that left out media for their size."""
    repairs: frozenset[Repair] = frozenset()


@dataclass(frozen=True, slots=True)
class ExceedsListedWindow:
    """The fact that a prompt larger than the window in the model list has had a reply."""


Fact = Rule | Repair | Limits | Plateau | UnconfirmedGuess | ExceedsListedWindow
_Fact = TypeVar("_Fact", bound=Fact)


@dataclass(frozen=True, slots=True)
class _Lesson:
    fact: Fact
    until: float


class Lessons:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._by_scope: LRUCache[Scope, TLRUCache[Hashable, _Lesson]] = LRUCache(MOST_SCOPES)

    def learn(self, scope: Scope, fact: Fact) -> bool:
        """Keep a fact, or renew it. Returns whether it is new."""
        if scope not in self._by_scope:
            self._by_scope[scope] = TLRUCache(
                MOST_IN_A_SCOPE, lambda _, lesson, now: lesson.until, self._clock
            )
        lessons, topic = self._by_scope[scope], _topic(fact)
        is_new = topic not in lessons
        lifetime = PLATEAU_SECONDS if isinstance(fact, Plateau) else LIFETIME_SECONDS
        lessons[topic] = _Lesson(fact, self._clock() + lifetime)
        return is_new

    def forget(self, scope: Scope, fact: Fact) -> None:
        if scope in self._by_scope:
            self._by_scope[scope].pop(_topic(fact), None)

    def recall(self, kind: type[_Fact], *scopes: Scope) -> list[_Fact]:
        """Return the facts of one kind that hold in any of these scopes, oldest first."""
        lessons = [lesson for scope in scopes for lesson in _in_force(self._by_scope.get(scope))]
        lessons.sort(key=attrgetter("until"))
        return [lesson.fact for lesson in lessons if isinstance(lesson.fact, kind)]

    def limits(self, *scopes: Scope) -> Limits:
        """Return the tightest of the limits that hold in any of these scopes."""
        return reduce(and_, self.recall(Limits, *scopes), NO_LIMITS)

    def shared(self, kind: type[_Fact]) -> list[tuple[Scope, _Fact]]:
        """Return the facts that hold for more than one conversation, without marking them as used."""
        return [
            (scope, lesson.fact)
            for scope in self._by_scope
            if scope.conversation is None
            for lesson in _in_force(Cache.__getitem__(self._by_scope, scope))
            if isinstance(lesson.fact, kind)
        ]


def _topic(fact: Fact) -> Hashable:
    """Return a fact's key. A scope has one fact for each key, so a later fact replaces an earlier one."""
    if isinstance(fact, Rule) and fact.rename_to:
        names = frozenset({fact.path[-1], fact.rename_to})  # a rename undoes its reverse
        return fact.path[:-1], names, fact.conditions
    return type(fact).__name__ if isinstance(fact, Plateau | UnconfirmedGuess) else fact


def _in_force(lessons: "TLRUCache[Hashable, _Lesson] | None") -> list[_Lesson]:
    # `cachetools` counts reading an item as using it, which would change what is evicted first.
    return [Cache.__getitem__(lessons, topic) for topic in lessons] if lessons is not None else []
