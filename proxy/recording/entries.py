"""What is recorded of a request that has ended, as plain JSON."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby

from proxy.compactor.cut import Fate
from proxy.dialects.jsontree import Json
from proxy.dialects.request import Request
from proxy.history.view import History
from proxy.pipeline.attempt import Attempt, Failed, Job, Replied, Result, Unavailable
from proxy.pipeline.outcome import Outcome
from proxy.pipeline.prompt import Prompt
from proxy.recording.redaction import without_credentials


def entry(job: Job, outcome: Outcome, turn: int, time: float) -> Json:
    said = outcome.said
    return {
        "turn": turn,
        "time": round(time, 3),
        "api": outcome.dialect,
        "error": outcome.error,
        "request": _body(job.request),
        "attempts": [_attempt(job, *sent) for sent in _sent(outcome)],
        "reply": {
            "thinking": said.thinking,
            "text": said.text,
            "calls": [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in said.calls],
            "blocks": list(said.blocks),
            "stop": outcome.stop.name.lower(),
        },
    }


def _sent(outcome: Outcome) -> Iterator[tuple[Attempt, str, Result | None]]:
    """Each attempt with its server and its result. One that was interrupted at its server has no result."""
    journal = outcome.journal
    rounds = [(past.attempt, past.server.link.root, past.result) for past in journal.rounds if past.attempt]
    yield from (each for each in rounds if not _was_turned_away(each[2]))
    last, watch = journal.reported, journal.prefill
    is_unfinished = all(attempt is not last for attempt, *_ in rounds) and not journal.is_dry_run
    if last and is_unfinished and journal.place and watch and watch.was_interrupted:
        yield last, journal.place.server, None


def _was_turned_away(result: Result) -> bool:
    """By the queue, or by a server that could not be reached."""
    return isinstance(result, Unavailable | Failed) and result.failure.code in ("queue_full", "unavailable")


def _attempt(job: Job, attempt: Attempt, server: str, result: Result | None) -> Json:
    counted = result.report.sent_tokens if isinstance(result, Replied) else None
    return {
        "server": server,
        "retry": attempt.retry and attempt.retry.name,
        "changes": list(attempt.changes),
        "window": attempt.limits.window,
        "tokens": counted or attempt.prompt.count.tokens,
        "cut": {"runs": _runs(job.request.history, attempt.prompt)},
        "body": _body(attempt.request),
    }


def _body(request: Request) -> Json:
    return without_credentials(request.body, request.dialect.fields.history)


def _runs(history: History, prompt: Prompt) -> list[Json]:
    """What the cut did to the client's messages, counted from 1. Any that are not listed stayed whole."""
    if not (prompt.uncut and prompt.cut):
        return []
    numbers = _client_numbers(history, prompt.uncut.history)
    fates = zip(prompt.uncut.indices, prompt.cut.fates(), strict=False)
    runs = []
    for (fate, reason), members in groupby(
        (each for each in fates if each[0] in numbers), lambda each: each[1]
    ):
        # Numbers that follow each other are equally far from their places in the group.
        for _, run in groupby(enumerate(numbers[index] for index, _ in members), lambda at: at[1] - at[0]):
            own = [number for _, number in run]
            why = reason.name.lower() if reason and fate is not Fate.GONE else None
            runs.append({"first": own[0], "last": own[-1], "fate": fate.name.lower(), "reason": why})
    return runs


def _client_numbers(client: History, repaired: History) -> dict[int, int]:
    """By the index of an entry after repairs, which may have added, changed or removed some."""
    if len(client.entries) == len(repaired.entries):
        return {index: index + 1 for index in range(len(client.entries))}
    ours, theirs = ([entry.digest for entry in history.entries] for history in (repaired, client))
    return {
        index: original + 1
        for _, start, stop, first, end in SequenceMatcher(None, ours, theirs).get_opcodes()
        for index, original in zip(range(start, stop), range(first, end), strict=False)
    }
