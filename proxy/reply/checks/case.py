"""The types that checks are written with: what a check is given, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from proxy.compactor.overwrites import Danger
from proxy.dialects.events import Call, Content, Stop
from proxy.dialects.toolbox import Toolbox
from proxy.history.timeline import Timeline
from proxy.reply.draft import Draft, Note, from_us

_NO_WORDS = "Let me think."  # most templates refuse a note that follows a result with no turn between


@dataclass(frozen=True, slots=True)
class Case:
    """A finished draft, with all that a check needs to know about its request and its attempt."""

    draft: Draft
    calls: tuple[Call, ...]
    """The draft's calls, without a last one that was cut off."""
    stop: Stop
    tools: Toolbox
    timeline: Timeline
    """The whole history, as the client sent it."""
    mends: bool = True
    """Whether every problem is mended. On a provider, only those that the proxy caused are."""
    is_cut_off: bool = False
    """Whether the reply met the window or the proxy's cap. The client's own cap does not count."""
    is_unparsed: bool = False
    """Whether the server's parser failed on the reply."""
    is_streamed: bool = True
    """Whether the client has already seen the events in `draft.shown`."""
    has_stop_sequences: bool = False
    danger: Danger = field(default_factory=Danger)
    """The files that the calls would damage because the cut hides their text."""
    was_told_of_loop: bool = False
    """Whether the model was told of a loop in one of the conversation's last few turns."""

    def note(self, words: str) -> Note:
        """Return a note that shows the model its text without its calls, and then says these words."""
        return Note(Content(text=self.draft.text.strip() or _NO_WORDS), words)

    def results(self, faults: dict[int, str]) -> Note:
        """Return a note that gives each call a result. `faults` holds the words for a call, by its index.

        The model's turn stays as it was written, so the server's cache still holds it.
        """
        others = "This call was not run, because another call of the same turn was not. Make it again."
        results = tuple(from_us(faults.get(number, others)) for number in range(len(self.calls)))
        return Note(Content(self.draft.thinking, self.draft.text, self.calls), results=results)


@dataclass(frozen=True, slots=True)
class Retry:
    """One way to have the model try again."""

    name: str
    """The name that follows `mend:` in the log."""
    draft: Draft
    """The draft that the next attempt starts from."""
    most: int = 1
    """How often the retry may be tried for one reply."""
    is_progress: bool = False
    """Whether the model only goes on, and so the retry doesn't count towards the limit for all kinds."""
    needs_room: bool = False
    """Whether the retry is skipped if no deeper cut makes more room."""
    needs_files: frozenset[str] = frozenset()
    """The paths of the files that the next cut should keep whole."""
    needs_files_of: tuple[Call, ...] = ()
    """The retry is skipped if these calls would still damage a file after the next cut."""


@dataclass(frozen=True, slots=True)
class Problem:
    name: str
    """The name that follows `unmended=` in the log if no retry helps."""
    retries: tuple[Retry, ...]
    """The retries, best first. One that the server can't do, or that is used up, is skipped."""


@dataclass(frozen=True, slots=True)
class Check:
    """A test for one problem, with the words that the report uses for it."""

    find: Callable[[Case], Problem | None]
    problem: str
    """The name of the problem that `find` returns."""
    description: str
    """A reply that has the problem, in words that can follow "The turn ended in"."""
    retries: Mapping[str, str]
    """For the name of each retry that `find` returns, a sentence that says what was done."""
    is_our_fault: bool = False
    """Whether the proxy's cut or cap causes the problem. Such a check runs on a provider too."""

    def run(self, case: Case) -> Problem | None:
        """Return what `find` finds, after making sure that the report has words for its names."""
        if problem := self.find(case):
            assert problem.name == self.problem, f"the check's `problem` is not {problem.name!r}"
            for retry in problem.retries:
                assert retry.name in self.retries, f"the check's `retries` lack {retry.name!r}"
        return problem


@dataclass(frozen=True, slots=True)
class Fix:
    """A change to a reply's calls that needs no second generation."""

    apply: Callable[[Case], tuple[Call, ...]]
    name: str
    """The name that follows `mend:` in the log."""
    description: str
    """A sentence for the report that says what was done."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """What the client gets of a draft if no retry does better."""

    unseen_text: str
    calls: tuple[Call, ...]
    is_an_answer: bool
    """Whether the draft is good enough to replace the drafts of earlier attempts."""
    fixes: tuple[str, ...] = ()
    problem: Problem | None = None
    has_ended: bool = False
    """Whether a reply that was cut off counts as complete, because only copies of its calls were lost."""
