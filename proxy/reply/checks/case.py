"""What a check is given, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass, field

from proxy.compactor.overwrites import Danger
from proxy.dialects.events import Call, Content, Stop
from proxy.dialects.toolbox import Toolbox
from proxy.history.timeline import Timeline
from proxy.reply.draft import Draft, Note, from_us

_NO_WORDS = "Let me think."  # most templates refuse a note that follows a result with no turn between


@dataclass(frozen=True, slots=True)
class Case:
    draft: Draft
    calls: tuple[Call, ...]
    """Those of the draft's calls that are whole."""
    stop: Stop
    tools: Toolbox
    timeline: Timeline
    """The whole history, as the client sent it."""
    mends: bool = True
    """False on a provider, where only what we have caused is asked again."""
    is_cut_off: bool = False
    """It met the window or a cap of ours, and not the client's own cap."""
    is_unparsed: bool = False
    """The server's parser threw on it."""
    is_streamed: bool = True
    """The client has seen all that the draft shows."""
    danger: Danger = field(default_factory=Danger)
    """What its calls would damage, given the cut."""
    was_told_of_loop: bool = False
    """In one of the conversation's last few turns."""

    def note(self, words: str) -> Note:
        """Words from us that follow the draft's text. Its calls are left out."""
        return Note(Content(text=self.draft.text.strip() or _NO_WORDS), words)

    def results(self, faults: dict[int, str]) -> Note:
        """Answers the draft's calls, with the fault of each that has one. This keeps the server's cache."""
        others = "This call was not run, because another call of the same turn was not. Make it again."
        results = tuple(from_us(faults.get(number, others)) for number in range(len(self.calls)))
        return Note(Content(self.draft.thinking, self.draft.text, self.calls), results=results)


@dataclass(frozen=True, slots=True)
class Retry:
    name: str
    """The log calls it `mend:` and this."""
    draft: Draft
    """What the next attempt starts from."""
    most: int = 1
    """How often it may be tried for one reply."""
    needs_room: bool = False
    """It is pointless unless a deeper cut makes more room."""
    needs_files: frozenset[str] = frozenset()
    """The cut is to hold these files whole."""
    needs_files_of: tuple[Call, ...] = ()
    """It is pointless unless these calls would then be safe."""


@dataclass(frozen=True, slots=True)
class Problem:
    name: str
    retries: tuple[Retry, ...]
    """The best first. Those that the server can't do, or that have been tried, are passed over."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """The draft as the client gets it if no retry does better."""

    unseen_text: str
    calls: tuple[Call, ...]
    is_an_answer: bool
    """It is to be preferred to the drafts before it."""
    fixes: tuple[str, ...] = ()
    problem: Problem | None = None
    has_ended: bool = False
    """It was cut off, but only among copies of calls that are all there."""


Check = Callable[[Case], Problem | None]
