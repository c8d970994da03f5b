"""Which repairs to try next on a request that is refused. Every function here is pure.

Only a flaw that the request has is ever suspected. Those that the refusal's words point to come first, and
their repairs add up. Then come guesses, each in the place of the last, unless the last changed the complaint.
Flaws that are repaired together are all kept, though fewer might have done.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from proxy.diagnosis import Refusal
from proxy.dialects.request import Request
from proxy.repairs.flaw import Flaw, Guess, Repair
from proxy.repairs.table import FLAWS, repaired

Repairs = frozenset[Repair]

_ONE_BY_ONE = 3  # a request has few attempts, so after so many the remaining suspects are repaired together


@dataclass(frozen=True, slots=True)
class Search:
    request: Request
    """As it was first refused."""
    named: Repairs = frozenset()
    """A refusal pointed to these, or changed when they were made."""
    guess: Repairs = frozenset()
    tried: frozenset[Repairs] = frozenset()
    """The guesses at the present complaint."""
    fingerprint: int = 0
    steps: int = 0

    @property
    def repairs(self) -> Repairs:
        return self.named | self.guess

    def holds_for_others(self, repair: Repair) -> bool:
        return repair in self.named or (repair in self.guess and repair.flaw.guess is not Guess.LOSSY)

    def after(self, refusal: Refusal, diagnosed: Flaw | None = None) -> "Search | None":
        """The next step, now that `repairs` have met this refusal, or None if nothing is left to try."""
        search = replace(self, guess=frozenset(), fingerprint=refusal.fingerprint, steps=self.steps + 1)
        if refusal.fingerprint != self.fingerprint:
            search = replace(search, named=self.repairs, tried=frozenset())
        words = refusal.text
        possible = [flaw for flaw in FLAWS if not (flaw.unless and flaw.unless.search(words))]
        named = [flaw for flaw in possible if refusal.is_complaint and flaw.says and flaw.says.search(words)]
        if self.steps < _ONE_BY_ONE:
            found = next(search._each([diagnosed, *named] if diagnosed else named, words), None)
        else:
            found = search._together([flaw for flaw in FLAWS if flaw is diagnosed or flaw in named], words)
        if found:
            return replace(search, named=search.named | found)
        guesses = search._guesses(possible, refusal)
        guess = next((guess for guess in guesses if guess and guess not in search.tried), None)
        return replace(search, guess=guess, tried=search.tried | {guess}) if guess else None

    def _guesses(self, possible: list[Flaw], refusal: Refusal) -> Iterator[Repairs]:
        words = refusal.text
        if near := [
            flaw for flaw in possible if refusal.is_complaint and flaw.near and flaw.near.search(words)
        ]:
            groups = [near]
        else:
            ranks = [Guess.LOSSLESS, Guess.LOSSY, Guess.SCHEMA] if refusal.may_be_any_flaw else []
            groups = [[flaw for flaw in possible if flaw.guess is rank] for rank in ranks]
        for flaws in groups:
            yield from islice(self._each(flaws, words), _ONE_BY_ONE)
            yield self._together(flaws, words)

    def _each(self, flaws: Iterable[Flaw], words: str) -> Iterator[Repairs]:
        """The repairs for each of these flaws that the request still has."""
        request = repaired(self.request, self.named)[0]
        for flaw in flaws:
            repairs = flaw.repairs(request, words) - self.named
            if repaired(request, repairs)[1]:
                yield repairs

    def _together(self, flaws: Iterable[Flaw], words: str) -> Repairs:
        """The repairs for all of them, and for those of them that these repairs bring out."""
        request, found = repaired(self.request, self.named)[0], set[Repair]()
        for flaw in flaws:
            repairs = flaw.repairs(request, words) - self.named
            request, changes = repaired(request, repairs)
            found |= repairs if changes else set()
        return frozenset(found)
