"""A row of the table of flaws, and a repair, which is a row put to use."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum, auto

from proxy.dialects.request import Request


class Guess(Enum):
    """Whether a flaw is suspected when the refusal's words don't point to it."""

    NEVER = auto()
    LOSSLESS = auto()  # its repair loses nothing
    LOSSY = auto()  # the model loses sight of something, so a guess holds for its own conversation only
    SCHEMA = auto()  # its repair loosens a tool's schema


@dataclass(frozen=True, eq=False)
class Flaw:
    """A request has the flaw if `fix` changes it."""

    name: str
    """The header calls its repair `repair:` and this."""
    fix: Callable[..., Request]
    """Takes the request and, if the flaw has `targets`, a set of them."""
    says: re.Pattern[str] | None = None
    """Words that point to this flaw."""
    unless: re.Pattern[str] | None = None
    """Words that rule it out."""
    near: re.Pattern[str] | None = None
    """Words that point to it among others, so that only those are guessed at."""
    guess: Guess = Guess.NEVER
    targets: Callable[[Request, str], Iterable[Hashable]] | None = None
    """What to repair, given the request and the refusal's words: numbers, keywords and hashes, never text."""

    def repairs(self, request: Request, words: str = "") -> frozenset["Repair"]:
        return frozenset(
            Repair(self, target) for target in (self.targets(request, words) if self.targets else [None])
        )


@dataclass(frozen=True, slots=True)
class Repair:
    flaw: Flaw
    target: Hashable = None

    def __str__(self) -> str:
        return f"repair:{self.flaw.name}"
