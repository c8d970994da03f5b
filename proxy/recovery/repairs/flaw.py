"""A row of the table of flaws, and a repair, which is a row put to use."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum, auto

from proxy.dialects.request import Request


class Guess(Enum):
    """Whether a flaw is suspected when the refusal's words don't point to it, and what its repair loses."""

    NEVER = auto()
    LOSSLESS = auto()
    LOSSY = auto()  # the model loses sight of something
    SCHEMA = auto()  # the server no longer enforces a part of a tool's schema


@dataclass(frozen=True, eq=False)
class Flaw:
    """A request has the flaw if `fix` changes it."""

    name: str
    """The header calls its repair `repair:` and this."""
    fix: Callable[..., Request]
    """Takes the request and, if the flaw has `targets`, a set of them."""
    says: re.Pattern[str] | None = None
    """Words that state this flaw. Its repair then holds for others too, so a lossy one needs strict words."""
    unless: re.Pattern[str] | None = None
    """Words that rule it out."""
    near: re.Pattern[str] | None = None
    """Words that point to it among others, so that only those are guessed at."""
    guess: Guess = Guess.NEVER
    targets: Callable[[Request, str], Iterable[Hashable]] | None = None
    """What to repair, given the request and the refusal's words: numbers, keywords and hashes, never text."""
    is_one_of_many: bool = False
    """Even words that state it leave open which target is at fault. Each is a guess, the likeliest first."""

    @property
    def is_lossless(self) -> bool:
        return self.guess is Guess.LOSSLESS

    def repairs(self, request: Request, words: str = "") -> list["Repair"]:
        targets = self.targets(request, words) if self.targets else [None]
        return [Repair(self, target) for target in dict.fromkeys(targets)]


@dataclass(frozen=True, slots=True)
class Repair:
    flaw: Flaw
    target: Hashable = None

    def __str__(self) -> str:
        return f"repair:{self.flaw.name}"
