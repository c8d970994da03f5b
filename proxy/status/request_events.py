"""A request that has ended, as the events of its conversation's diary. Every function here is pure."""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.conversation.conversations import Conversation
from proxy.dialects.events import Stop
from proxy.names import shortened
from proxy.pipeline.attempt import Job
from proxy.pipeline.outcome import Journal, Outcome
from proxy.status.event_log import Event, Kind
from proxy.status.failures import FailedRequest

_LEAST_HELD, _LEAST_QUEUED = 1, 30  # seconds that are worth a mention
_TOOLS_NAMED, _LONGEST_TOOL_NAME = 3, 40
_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


class Mending(NamedTuple):
    problem: str
    kind: Kind
    text: str
    is_trouble: bool = False


_CONTINUED = "A reply met the window, and was taken up after a cut."
MENDINGS = {
    "window": Mending("window", Kind.CONTINUED, _CONTINUED),
    "trigger": Mending("window", Kind.CONTINUED, _CONTINUED),
    "long_thought": Mending("window", Kind.CONTINUED, "A thought grew too long, and was ended."),
    "in_parts": Mending(
        "window", Kind.MENDED, "A call did not fit, and the model was told to do it in parts."
    ),
    "empty": Mending("empty", Kind.MENDED, "A reply was empty, and the model was made to go on."),
    "announcement": Mending("announcement", Kind.MENDED, "The model named a step, and was made to take it."),
    "circle": Mending("circle", Kind.MENDED, "A thought went in circles, and was ended."),
    "stray_call": Mending("stray_call", Kind.MENDED, "A call was written as plain text, and was put right."),
    "unparsed": Mending(
        "unparsed", Kind.MENDED, "The server could not parse a reply, so it was asked again."
    ),
    "arguments": Mending(
        "arguments", Kind.MENDED, "A call had invalid arguments, and went back to the model."
    ),
    "types": Mending("", Kind.MENDED, "An argument had the wrong type, and was converted."),
    "copies": Mending("", Kind.MENDED, "A reply held copies of a call, and one was passed on."),
    "loop": Mending("loop", Kind.LOOP, "The model was going in a loop, and was told so.", is_trouble=True),
    "text_back": Mending(
        "overwrite",
        Kind.WRITE_STOPPED,
        "A write over a file that a cut had hidden was stopped, and the model got the text back.",
    ),
    "overwrite": Mending(
        "overwrite",
        Kind.WRITE_STOPPED,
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
_KIND_OF_PROBLEM = {"loop": Kind.LOOP, "overwrite": Kind.WRITE_STOPPED}
_LOSSES = {
    "dropped": "The server drops the request's tools or results, so the model does not see them.",
    "overflow": "The prompt was too long for the window, and the server read only a part of it.",
}


def events_of(job: Job, outcome: Outcome, failed: FailedRequest | None) -> Iterator[Event]:
    journal = outcome.journal
    if journal.held >= _LEAST_HELD:
        yield Event(Kind.HELD, "Waited for a server that was down.", is_trouble=True, seconds=journal.held)
    if journal.queued >= _LEAST_QUEUED:
        yield Event(Kind.QUEUED, "Waited for room on the server.", seconds=journal.queued)
    yield from _interruptions(journal)
    if outcome.is_a_turn:
        yield from _moves(job.conversation)
        yield from _cuts(job.conversation)
    if not journal.is_dry_run:
        named = {change.partition(":")[0] for change in journal.changes}
        yield from (Event(Kind.DROPPED, _LOSSES[name], is_trouble=True) for name in _LOSSES if name in named)
    for problem, kind, text, is_trouble in dict.fromkeys(map(_mending, journal.mendings)):
        if problem != journal.unmended and (not failed or kind is Kind.WRITE_STOPPED):
            yield Event(kind, text, is_trouble)
    if failed and failed.is_hang_up:
        yield Event(Kind.HUNG_UP, failed.cause)
    elif failed:
        yield Event(Kind.FAILED, f"Failed{failed.in_words}", True, f"{failed.status} {failed.error}")
    elif fault := _fault(job, outcome):
        yield Event(_kind_of_fault(journal), f"The turn ended in {fault}.", is_trouble=True)


def ending_of(job: Job, outcome: Outcome, failed: FailedRequest | None) -> Event:
    """How the conversation stands if no request follows this one."""
    if failed and failed.is_hang_up:
        return Event(Kind.HUNG_UP, "Stopped when the agent hung up before its reply was complete.", True)
    if failed:
        return Event(Kind.FAILED, f"Stopped after a request failed{failed.in_words}", is_trouble=True)
    said, stop = outcome.said, outcome.stop
    if (fault := _fault(job, outcome)) and not (said.calls and stop is Stop.DONE):
        return Event(_kind_of_fault(outcome.journal), f"Stopped after {fault}.", is_trouble=True)
    if said.calls:
        tools = list(dict.fromkeys(shortened(call.name, _LONGEST_TOOL_NAME) for call in said.calls))
        names = ", ".join(tools[:_TOOLS_NAMED]) + " and more" * (len(tools) > _TOOLS_NAMED)
        return Event(Kind.CALLED, f"The last reply called {names}, and no result has come.")
    if stop is Stop.LIMIT:
        return Event(Kind.ANSWERED, "Ended with a reply that reached the request's own cap.")
    if not said.text.strip():
        return Event(Kind.UNMENDED, "Stopped after a reply with no text and no call.", is_trouble=True)
    return Event(Kind.ANSWERED, "Ended with the model's answer.")


def _mending(name: str) -> Mending:
    return MENDINGS.get(name) or Mending(name, Kind.MENDED, f"A reply was mended ({name}).")


def _fault(job: Job, outcome: Outcome) -> str | None:
    """What was wrong with the reply that the agent got."""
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


def _kind_of_fault(journal: Journal) -> Kind:
    return _KIND_OF_PROBLEM.get(journal.unmended or "", Kind.UNMENDED)


def _interruptions(journal: Journal) -> Iterator[Event]:
    causes = set(journal.replays)
    is_resumed = any(past.attempt and past.attempt.is_resumed for past in journal.rounds)
    if "Paused" in causes or (is_resumed and "PoolExhausted" in causes):
        yield Event(Kind.PAUSED, "A reply was paused while the server's cache was full.")
    if is_resumed and causes & {"Dropped", "Unavailable"}:
        yield Event(Kind.RESUMED, "A server broke off a reply, which was taken up again.", is_trouble=True)


def _moves(conversation: Conversation) -> Iterator[Event]:
    turns = conversation.turns
    place, before = turns[-1].place, turns[-2].place if len(turns) > 1 else None
    if place.route != conversation.route:
        words = f"The fallback {place.route} answered, with {shortened(place.model)} at {place.server}."
        yield Event(Kind.FALLBACK, words, is_trouble=True)
    elif before and before.server != place.server:
        yield Event(Kind.MOVED, f"Moved from {before.server} to {place.server}.")


def _cuts(conversation: Conversation) -> Iterator[Event]:
    cuts, turn = conversation.cuts, conversation.turn_count
    if cuts.read_again_in == turn:
        yield Event(Kind.READ_AGAIN, "The model asked again for a file or a result that a cut had taken.")
    if (cut := cuts.in_force) and cut.first_used == turn:
        sizes = f"to {cut.after:,}" if cut.before is None else f"from {cut.before:,} to {cut.after:,}"
        fates = f"Messages gone: {cut.totals.gone:,}, shortened: {cut.totals.shortened:,}."
        yield Event(Kind.CUT, f"Cut {sizes} tokens. {fates}", subject=cut.id)
        if cut.unfit:
            words = f"The model keeps reading {cut.unfit} files that do not fit the window together."
            yield Event(Kind.UNFIT, f"{words} The task needs a larger window.", is_trouble=True)
