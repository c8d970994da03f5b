"""The sentences that the report gives for a request that has ended. Every function here is pure."""

from collections.abc import Iterator

from proxy.conversation.conversations import Conversation
from proxy.dialects.events import Stop
from proxy.names import shortened
from proxy.pipeline.attempt import Job
from proxy.pipeline.outcome import Journal, Outcome
from proxy.reply.checks import DESCRIPTIONS, PROBLEM_DESCRIPTIONS, PROBLEM_OF
from proxy.status.event_log import Event
from proxy.status.failures import FailedRequest
from proxy.status.schema import EventKind

_LEAST_HELD, _LEAST_QUEUED = 1, 30  # seconds; a shorter wait is not reported
_TOOLS_NAMED, _LONGEST_TOOL_NAME = 3, 40
_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")

# A mending is reported as MENDED and as no trouble, and a problem as UNMENDED, unless it is listed here.
_KIND_OF_MENDING = {
    "window": EventKind.CONTINUED,
    "trigger": EventKind.CONTINUED,
    "long_thought": EventKind.CONTINUED,
    "loop": EventKind.LOOP,
    "text_back": EventKind.WRITE_STOPPED,
    "overwrite": EventKind.WRITE_STOPPED,
}
_TROUBLING_MENDINGS = {"loop", "overwrite"}
_KIND_OF_PROBLEM = {"loop": EventKind.LOOP, "overwrite": EventKind.WRITE_STOPPED}

# The changes that mean that the model did not see a part of its prompt.
_LOSSES = {
    "dropped": "The server drops the request's tools or results, so the model does not see them.",
    "overflow": "The prompt was too long for the window, and the server read only a part of it.",
}


def events_of(job: Job, outcome: Outcome, failed: FailedRequest | None) -> Iterator[Event]:
    """Yield everything about a request that is worth a line in the report."""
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
        yield from _losses(journal)
    yield from _mendings(journal, has_failed=bool(failed))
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


def _losses(journal: Journal) -> Iterator[Event]:
    changes = {change.partition(":")[0] for change in journal.changes}
    for change, text in _LOSSES.items():
        if change in changes:
            yield Event(EventKind.DROPPED, text, is_trouble=True)


def _mendings(journal: Journal, *, has_failed: bool) -> Iterator[Event]:
    """Report the mendings that worked. A write that was stopped is reported even if the request failed."""
    events: dict[str, Event] = {}  # by their text, which two mendings may share
    for name in journal.mendings if has_failed else journal.mendings_that_led_to_the_answer:
        kind = _KIND_OF_MENDING.get(name, EventKind.MENDED)
        was_in_vain = journal.unmended and PROBLEM_OF.get(name) == journal.unmended
        if was_in_vain or (has_failed and kind is not EventKind.WRITE_STOPPED):
            continue
        text = DESCRIPTIONS.get(name, f"A reply was mended ({name}).")
        events[text] = Event(kind, text, is_trouble=name in _TROUBLING_MENDINGS)
    yield from events.values()


def _fault(job: Job, outcome: Outcome) -> str | None:
    """Name what was wrong with the reply that the agent got, or give None."""
    journal = outcome.journal
    if problem := journal.unmended:
        found = (past.verdict.problem for past in journal.rounds if past.verdict)
        times = sum(each is not None and each.name == problem for each in found)
        if problem == "empty" and times > 1:
            return f"{_NUMBERS[times] if times < len(_NUMBERS) else times} empty replies"
        return PROBLEM_DESCRIPTIONS.get(problem, f"an unusable reply ({problem})")
    if outcome.cut_off:
        return PROBLEM_DESCRIPTIONS["window"]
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
