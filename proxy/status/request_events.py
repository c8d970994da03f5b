"""The sentences that the report gives for a request that has ended. Every function here is pure."""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.conversation.conversations import Conversation
from proxy.dialects.events import Stop
from proxy.names import shortened
from proxy.pipeline.attempt import Job
from proxy.pipeline.outcome import Journal, Outcome
from proxy.status.event_log import Event
from proxy.status.failures import FailedRequest
from proxy.status.schema import EventKind

_LEAST_HELD, _LEAST_QUEUED = 1, 30  # seconds; a shorter wait is not reported
_TOOLS_NAMED, _LONGEST_TOOL_NAME = 3, 40
_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


class Mending(NamedTuple):
    problem: str
    kind: EventKind
    text: str
    is_trouble: bool = False


_CONTINUED = "A reply met the window, and was taken up after a cut."
MENDINGS = {
    "window": Mending("window", EventKind.CONTINUED, _CONTINUED),
    "trigger": Mending("window", EventKind.CONTINUED, _CONTINUED),
    "long_thought": Mending("window", EventKind.CONTINUED, "A thought grew too long, and was ended."),
    "in_parts": Mending(
        "window", EventKind.MENDED, "A call did not fit, and the model was told to do it in parts."
    ),
    "empty": Mending("empty", EventKind.MENDED, "A reply was empty, and the model was made to go on."),
    "announcement": Mending(
        "announcement", EventKind.MENDED, "The model named a step, and was made to take it."
    ),
    "circle": Mending("circle", EventKind.MENDED, "A thought went in circles, and was ended."),
    "stray_call": Mending(
        "stray_call", EventKind.MENDED, "A call was written as plain text, and was put right."
    ),
    "unparsed": Mending(
        "unparsed", EventKind.MENDED, "The server could not parse a reply, so it was asked again."
    ),
    "arguments": Mending(
        "arguments", EventKind.MENDED, "A call had invalid arguments, and went back to the model."
    ),
    "types": Mending("", EventKind.MENDED, "An argument had the wrong type, and was converted."),
    "copies": Mending("", EventKind.MENDED, "A reply held copies of a call, and one was passed on."),
    "loop": Mending(
        "loop", EventKind.LOOP, "The model was going in a loop, and was told so.", is_trouble=True
    ),
    "text_back": Mending(
        "overwrite",
        EventKind.WRITE_STOPPED,
        "A write over a file that a cut had hidden was stopped, and the model got the text back.",
    ),
    "overwrite": Mending(
        "overwrite",
        EventKind.WRITE_STOPPED,
        "A write that would have damaged a file was stopped.",
        is_trouble=True,
    ),
}
PROBLEMS = {
    "window": "a reply that was cut off for want of room",
    "empty": "an empty reply",
    "announcement": "a reply that named a next step and made no call",
    "circle": "a reply that went in circles",
    "stray_call": "a call that was written as plain text, and so was not run",
    "unparsed": "a reply that the server could not parse",
    "arguments": "a call with invalid arguments",
    "loop": "a call that goes on with a loop, although the model was told of it",
    "overwrite": "a write that would have damaged a file, and so was not run",
}
_KIND_OF_PROBLEM = {"loop": EventKind.LOOP, "overwrite": EventKind.WRITE_STOPPED}
_LOSSES = {
    "dropped": "The server drops the request's tools or results, so the model does not see them.",
    "overflow": "The prompt was too long for the window, and the server read only a part of it.",
}


def events_of(job: Job, outcome: Outcome, failed: FailedRequest | None) -> Iterator[Event]:
    journal = outcome.journal
    if journal.held >= _LEAST_HELD:
        yield Event(
            EventKind.HELD, "Waited for a server that was down.", is_trouble=True, seconds=journal.held
        )
    if journal.queued >= _LEAST_QUEUED:
        yield Event(EventKind.QUEUED, "Waited for room on the server.", seconds=journal.queued)
    yield from _interruptions(journal)
    if outcome.is_a_turn:
        yield from _moves(job.conversation)
        yield from _cuts(job.conversation)
    if not journal.is_dry_run:
        named = {change.partition(":")[0] for change in journal.changes}
        yield from (
            Event(EventKind.DROPPED, _LOSSES[name], is_trouble=True) for name in _LOSSES if name in named
        )
    for problem, kind, text, is_trouble in dict.fromkeys(map(_mending, journal.mendings)):
        if problem != journal.unmended and (not failed or kind is EventKind.WRITE_STOPPED):
            yield Event(kind, text, is_trouble)
    if failed and failed.is_hang_up:
        yield Event(EventKind.HUNG_UP, failed.cause)
    elif failed:
        subject = f"{failed.status} {failed.error}"
        yield Event(EventKind.FAILED, failed.in_words("Failed"), is_trouble=True, subject=subject)
    elif fault := _fault(job, outcome):
        yield Event(_kind_of_fault(journal), f"The turn ended in {fault}.", is_trouble=True)


def ending_of(job: Job, outcome: Outcome, failed: FailedRequest | None) -> Event:
    """Say how the conversation has ended, if no request follows this one."""
    if failed and failed.is_hang_up:
        text = "Stopped when the agent hung up before its reply was complete."
        return Event(EventKind.HUNG_UP, text, is_trouble=True)
    if failed:
        return Event(EventKind.FAILED, failed.in_words("Stopped after a request failed"), is_trouble=True)
    said, stop = outcome.said, outcome.stop
    if (fault := _fault(job, outcome)) and not (said.calls and stop is Stop.DONE):
        return Event(_kind_of_fault(outcome.journal), f"Stopped after {fault}.", is_trouble=True)
    if said.calls:
        tools = list(dict.fromkeys(shortened(call.name, _LONGEST_TOOL_NAME) for call in said.calls))
        names = ", ".join(tools[:_TOOLS_NAMED]) + (" and more" if len(tools) > _TOOLS_NAMED else "")
        return Event(EventKind.CALLED, f"The last reply called {names}, and no result has come.")
    if stop is Stop.LIMIT:
        return Event(EventKind.ANSWERED, "Ended with a reply that reached the request's own cap.")
    if not said.text.strip():
        return Event(EventKind.UNMENDED, "Stopped after a reply with no text and no call.", is_trouble=True)
    return Event(EventKind.ANSWERED, "Ended with the model's answer.")


def _mending(name: str) -> Mending:
    return MENDINGS.get(name) or Mending(name, EventKind.MENDED, f"A reply was mended ({name}).")


def _fault(job: Job, outcome: Outcome) -> str | None:
    """Name what was wrong with the reply that the agent got, or give None."""
    journal = outcome.journal
    if problem := journal.unmended:
        found = (past.verdict.problem for past in journal.rounds if past.verdict)
        times = sum(each is not None and each.name == problem for each in found)
        if problem == "empty" and times > 1:
            return f"{_NUMBERS[times] if times < len(_NUMBERS) else times} empty replies"
        return PROBLEMS.get(problem, f"an unusable reply ({problem})")
    if outcome.cut_off:
        return PROBLEMS["window"]
    # A one-shot request often asks for a few tokens on purpose, as for a title.
    if outcome.stop is Stop.LIMIT and not (job.conversation.is_one_shot or job.request.wants_no_reply):
        return "a reply that was cut off at the agent's own cap"
    return None


def _kind_of_fault(journal: Journal) -> EventKind:
    return _KIND_OF_PROBLEM.get(journal.unmended or "", EventKind.UNMENDED)


def _interruptions(journal: Journal) -> Iterator[Event]:
    causes = set(journal.replays)
    is_resumed = any(past.attempt and past.attempt.is_resumed for past in journal.rounds)
    if "Paused" in causes or (is_resumed and "PoolExhausted" in causes):
        yield Event(EventKind.PAUSED, "A reply was paused while the server's cache was full.")
    if is_resumed and causes & {"Dropped", "Unavailable"}:
        yield Event(
            EventKind.RESUMED, "A server broke off a reply, which was taken up again.", is_trouble=True
        )


def _moves(conversation: Conversation) -> Iterator[Event]:
    turns = conversation.turns
    place, before = turns[-1].place, turns[-2].place if len(turns) > 1 else None
    if place.route != conversation.route:
        words = f"The fallback {place.route} answered, with {shortened(place.model)} at {place.server}."
        yield Event(EventKind.FALLBACK, words, is_trouble=True)
    elif before and before.server != place.server:
        yield Event(EventKind.MOVED, f"Moved from {before.server} to {place.server}.")


def _cuts(conversation: Conversation) -> Iterator[Event]:
    cuts, turn = conversation.cuts, conversation.turn_count
    if cuts.read_again_in == turn:
        yield Event(
            EventKind.READ_AGAIN, "The model asked again for a file or a result that a cut had taken."
        )
    if (cut := cuts.in_force) and cut.first_used == turn:
        sizes = f"to {cut.after:,}" if cut.before is None else f"from {cut.before:,} to {cut.after:,}"
        fates = f"Messages gone: {cut.totals.gone:,}, shortened: {cut.totals.shortened:,}."
        yield Event(EventKind.CUT, f"Cut {sizes} tokens. {fates}", subject=cut.id)
        if cut.unfit:
            words = f"The model keeps reading {cut.unfit} files that do not fit the window together."
            yield Event(EventKind.UNFIT, f"{words} The task needs a larger window.", is_trouble=True)
