"""The two types that repairs are written with: a `Flaw` that a request can have, and a `Repair` of one."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto

from proxy.dialects.request import Request


class Guess(Enum):
    """Whether a repair is tried when the refusal's words point to no flaw, and what that repair loses."""

    NEVER = auto()
    LOSSLESS = auto()
    LOSSY = auto()  # the model loses sight of something
    SCHEMA = auto()  # the server no longer enforces a part of a tool's schema


@dataclass(frozen=True, eq=False)
class Flaw:
    """Something in a request that some upstream refuses. A request has the flaw if `fix` changes it."""

    name: str
    """The name that follows `repair:` in the header and the log."""
    fix: Callable[..., Request]
    """Returns the repaired request. If the flaw has `targets`, a set of them is its second argument."""
    _: KW_ONLY
    says: re.Pattern[str] | None = None
    """The words of an error that states this flaw.

    The repair is then learned for other conversations too, so a lossy one needs strict words.
    """
    unless: re.Pattern[str] | None = None
    """The words of an error that rules this flaw out."""
    near: re.Pattern[str] | None = None
    """The words of an error that points to a few flaws, this one among them. Only those are then guessed."""
    guess: Guess = Guess.NEVER
    targets: Callable[[Request, str], Iterable[Hashable]] | None = None
    """Given the request and the error's words, returns which images, keywords or limits to repair.

    Targets are kept as lessons, so they are numbers, keywords and hashes, and never text from the request.
    """
    is_one_of_many: bool = False
    """Whether an error that states the flaw leaves its target open. The targets are then guessed in order."""
    may_come_from_a_cut: bool = False
    """Whether a cut can bring the flaw about. Its repair is then made once more, after the cut."""

    @property
    def is_lossless(self) -> bool:
        return self.guess is Guess.LOSSLESS

    def repairs(self, request: Request, words: str = "") -> list["Repair"]:
        """Return a repair for each target, or a single repair if the flaw has no targets."""
        targets = self.targets(request, words) if self.targets else [None]
        return [Repair(self, target) for target in dict.fromkeys(targets)]


@dataclass(frozen=True, slots=True)
class Repair:
    """The decision to fix one flaw, at one of its targets if it has any."""

    flaw: Flaw
    target: Hashable = None

    def __str__(self) -> str:
        return f"repair:{self.flaw.name}"
