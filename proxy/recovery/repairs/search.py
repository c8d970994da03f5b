"""Which repairs to try next on a request that is refused. Every function here is pure.

Only a flaw that the request has is ever suspected. Those that the refusal states come first, and their
repairs add up. Then come guesses, each in the place of the last, from those that lose least to those that
lose most. A success ends the search, so a guess may have taken more than it had to. If it is needed again,
parts of it are tried first, and so it shrinks from turn to turn until only what is at fault is left.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from proxy.dialects.request import Request
from proxy.recovery.diagnosis import Refusal
from proxy.recovery.repairs.flaw import Flaw, Guess, Repair
from proxy.recovery.repairs.table import FLAWS, repaired

Repairs = frozenset[Repair]

_ONE_BY_ONE = 3  # a request has few attempts, so after so many the stated flaws are repaired together


@dataclass(frozen=True, slots=True)
class _Suspects:
    """Some flaws that lose about as much as each other."""

    together: Repairs
    parts: Sequence[Repairs]
    """Smaller guesses, which are tried first while there are attempts to spare."""
    may_widen: bool = True
    """If the parts are too many to try one by one, the last attempts go to ever longer runs of them."""

    def next_guess(self, tried: frozenset[Repairs], spare: int) -> Repairs:
        """`spare` is how many attempts may go to anything smaller than all of them together."""
        parts = [part for part in self.parts if part not in tried and part != self.together]
        if self.may_widen and len(parts) > spare:
            lengths = (2**power for power in range(2, (len(self.parts) - 1).bit_length()))
            runs = [run for length in lengths if (run := Repairs().union(*self.parts[:length])) not in tried]
            parts = runs if len(runs) >= spare else parts
        return parts[0] if parts and spare > 0 else self.together


@dataclass(frozen=True, slots=True)
class Search:
    request: Request
    """As it was first refused."""
    earlier: Repairs = frozenset()
    """The guess after which the conversation's last request was answered."""
    named: Repairs = frozenset()
    """A refusal stated these, or a template confirmed them."""
    kept: Repairs = frozenset()
    """Guesses after which the refusal was about something else. They may have helped, so they stay."""
    guess: Repairs = frozenset()
    is_explained: bool = False
    """The refusal stated the flaw, and the guess is only about where it is."""
    suspected: tuple[Flaw, ...] = ()
    """The flaws that the last refusal pointed to."""
    tried: frozenset[Repairs] = frozenset()
    """The guesses since the refusals began to point to those."""
    steps: int = 0

    @property
    def guessed(self) -> Repairs:
        return self.kept | self.guess

    @property
    def repairs(self) -> Repairs:
        return self.named | self.guessed

    def after(self, refusal: Refusal, diagnosed: Flaw | None, attempts_left: int) -> "Search | None":
        """The next step, now that `repairs` have met this refusal, or None if nothing is left to try."""
        words = refusal.text

        def is_said(pattern: re.Pattern[str] | None) -> bool:
            return bool(refusal.is_complaint and pattern and pattern.search(words))

        possible = [flaw for flaw in FLAWS if not (flaw.unless and flaw.unless.search(words))]
        stated = [flaw for flaw in possible if is_said(flaw.says)]
        moved_on = replace(
            self, kept=self.guessed, guess=frozenset(), tried=frozenset(), steps=self.steps + 1
        )
        if found := moved_on._named([flaw for flaw in stated if not flaw.is_one_of_many], diagnosed, words):
            return replace(moved_on, named=self.named | found)

        unplaced = [flaw for flaw in stated if flaw.is_one_of_many]
        suspected = tuple(unplaced or (flaw for flaw in possible if is_said(flaw.near)))
        search = replace(self, guess=frozenset()) if suspected == self.suspected else moved_on
        search = replace(search, suspected=suspected, is_explained=bool(unplaced))
        guess = search._next_guess(search._ranks(possible, refusal), attempts_left)
        return replace(search, guess=guess, tried=search.tried | {guess}) if guess else None

    def _named(self, stated: list[Flaw], diagnosed: Flaw | None, words: str) -> Repairs:
        if self.steps <= _ONE_BY_ONE:
            return next(self._each([diagnosed, *stated] if diagnosed else stated, words), frozenset())
        return self._together([flaw for flaw in FLAWS if flaw is diagnosed or flaw in stated], words)

    def _ranks(self, possible: list[Flaw], refusal: Refusal) -> list[_Suspects]:
        """What may be guessed, in the order to try it."""

        def suspects(flaws: Sequence[Flaw]) -> _Suspects:
            return _Suspects(self._together(flaws, refusal.text), list(self._each(flaws, refusal.text)))

        def of_rank(*ranks: Guess) -> list[Flaw]:
            return [flaw for flaw in possible if flaw.guess in ranks and refusal.may_be_any_flaw]

        if self.suspected:
            flaws, pointed = list(self.suspected), suspects(self.suspected)
            ranks = [pointed if pointed.together else suspects(of_rank(Guess.LOSSLESS))]
        else:
            order = (Guess.LOSSLESS, Guess.LOSSY, Guess.SCHEMA)
            flaws, ranks = of_rank(*order), [suspects(of_rank(rank)) for rank in order]
            ranks.append(_Suspects(self._together(flaws, refusal.text), ()))  # one flaw may hide another
        earlier = [repair for flaw in flaws for repair in self.earlier if repair.flaw is flaw]
        if repaired(self._repaired_so_far(), earlier)[1]:
            ranks.insert(0, _Suspects(frozenset(earlier), _smaller(earlier), may_widen=False))
        return ranks

    def _next_guess(self, ranks: list[_Suspects], attempts_left: int) -> Repairs | None:
        """An attempt is kept for each rank as a whole, so that the last of them is reached."""
        wholes = {rank.together for rank in ranks if rank.together} - self.tried
        rank = next((rank for rank in ranks if rank.together in wholes), None)
        return rank.next_guess(self.tried, spare=attempts_left - len(wholes)) if rank else None

    def _repaired_so_far(self) -> Request:
        return repaired(self.request, self.named | self.kept)[0]

    def _each(self, flaws: Iterable[Flaw], words: str) -> Iterator[Repairs]:
        """The repairs for each of these flaws that the request still has, or for each place of one."""
        request = self._repaired_so_far()
        for flaw in flaws:
            repairs = [repair for repair in flaw.repairs(request, words) if repair not in self.named]
            if repaired(request, repairs)[1]:
                yield from (Repairs([one]) for one in repairs) if flaw.is_one_of_many else [Repairs(repairs)]

    def _together(self, flaws: Iterable[Flaw], words: str) -> Repairs:
        """The repairs for all of them, and for those of them that these repairs bring out."""
        request, found = self._repaired_so_far(), set[Repair]()
        for flaw in flaws:
            repairs = set(flaw.repairs(request, words)) - self.named
            request, changes = repaired(request, repairs)
            found |= repairs if changes else set()
        return frozenset(found)


def _smaller(guess: Sequence[Repair]) -> list[Repairs]:
    """The guess without each of its halves, and then without each of its quarters."""
    runs = (
        guess[start:end]
        for count in (2, 4)
        for start, end in pairwise(len(guess) * number // count for number in range(count + 1))
    )
    return [Repairs(guess).difference(run) for run in runs if 0 < len(run) < len(guess)]
