"""Which repairs to try next on a request that is refused. Every function here is pure.

Only a flaw that the request has is ever suspected. The flaws that a refusal states are repaired first, and
those repairs add up. Then come guesses, from those that lose least to those that lose most. Each guess
replaces the one before it.

A success ends the search, so a guess may have taken more than it had to. If the next turn is refused too,
parts of that guess are tried first. The guess thus shrinks from turn to turn, to what is really at fault.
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

_ONE_BY_ONE = 3  # steps; a request has few attempts, so later steps repair all stated flaws together


@dataclass(frozen=True, slots=True)
class _Suspects:
    """The repairs for a group of flaws that lose about as much as each other."""

    together: Repairs
    parts: Sequence[Repairs]
    """Smaller guesses, which are tried first while there are attempts to spare."""
    may_widen: bool = True
    """Whether the last attempts go to ever longer runs of parts, if there are too many to try singly."""

    def next_guess(self, tried: frozenset[Repairs], spare: int) -> Repairs:
        """Return the next guess. `spare` is how many attempts may go to guesses smaller than `together`."""
        parts = [part for part in self.parts if part not in tried and part != self.together]
        if self.may_widen and len(parts) > spare:
            lengths = (2**power for power in range(2, (len(self.parts) - 1).bit_length()))
            runs = [run for length in lengths if (run := Repairs().union(*self.parts[:length])) not in tried]
            parts = runs if len(runs) >= spare else parts
        return parts[0] if parts and spare > 0 else self.together


@dataclass(frozen=True, slots=True)
class Search:
    """The state of one request's search for repairs. `after` returns the next state."""

    request: Request
    """The request as it was when it was first refused."""
    earlier: Repairs = frozenset()
    """The guess after which the conversation's last request was answered."""
    named: Repairs = frozenset()
    """The repairs that a refusal stated, or that a template confirmed."""
    kept: Repairs = frozenset()
    """The guesses after which the refusal was about something else. They may have helped, so they stay."""
    guess: Repairs = frozenset()
    """The guess that is being tried."""
    is_explained: bool = False
    """Whether the refusal stated the flaw, so that the guess is only about where it is."""
    suspected: tuple[Flaw, ...] = ()
    """The flaws that the last refusal pointed to."""
    tried: frozenset[Repairs] = frozenset()
    """The guesses that have been tried since `suspected` last changed."""
    steps: int = 0

    @property
    def guessed(self) -> Repairs:
        return self.kept | self.guess

    @property
    def repairs(self) -> Repairs:
        return self.named | self.guessed

    def after(self, refusal: Refusal, diagnosed: Flaw | None, attempts_left: int) -> "Search | None":
        """Return the next step after `repairs` have met this refusal, or None if nothing is left to try."""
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
        """Return the repairs to add for the flaws that a refusal states."""
        if self.steps <= _ONE_BY_ONE:
            return next(self._each([diagnosed, *stated] if diagnosed else stated, words), frozenset())
        return self._together([flaw for flaw in FLAWS if flaw is diagnosed or flaw in stated], words)

    def _ranks(self, possible: list[Flaw], refusal: Refusal) -> list[_Suspects]:
        """Return the groups of repairs that may be guessed, in the order in which to try them."""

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
        """Return the next guess. One attempt is kept for each group as a whole, so the last is reached."""
        wholes = {rank.together for rank in ranks if rank.together} - self.tried
        rank = next((rank for rank in ranks if rank.together in wholes), None)
        return rank.next_guess(self.tried, spare=attempts_left - len(wholes)) if rank else None

    def _repaired_so_far(self) -> Request:
        return repaired(self.request, self.named | self.kept)[0]

    def _each(self, flaws: Iterable[Flaw], words: str) -> Iterator[Repairs]:
        """Yield the repairs for each of these flaws that the request still has, or for each target of one."""
        request = self._repaired_so_far()
        for flaw in flaws:
            repairs = [repair for repair in flaw.repairs(request, words) if repair not in self.named]
            if repaired(request, repairs)[1]:
                yield from (Repairs([one]) for one in repairs) if flaw.is_one_of_many else [Repairs(repairs)]

    def _together(self, flaws: Iterable[Flaw], words: str) -> Repairs:
        """Return the repairs for all these flaws, also for those that an earlier repair brings out."""
        request, found = self._repaired_so_far(), set[Repair]()
        for flaw in flaws:
            repairs = set(flaw.repairs(request, words)) - self.named
            request, changes = repaired(request, repairs)
            found |= repairs if changes else set()
        return frozenset(found)


def _smaller(guess: Sequence[Repair]) -> list[Repairs]:
    """Return the guess without each of its halves, and then without each of its quarters."""
    runs = (
        guess[start:end]
        for count in (2, 4)
        for start, end in pairwise(len(guess) * number // count for number in range(count + 1))
    )
    return [Repairs(guess).difference(run) for run in runs if 0 < len(run) < len(guess)]
