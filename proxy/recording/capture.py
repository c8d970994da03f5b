"""Making a recording's entry from a request that has ended."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from proxy.compactor.cut import Fate
from proxy.dialects.jsontree import Json
from proxy.dialects.request import Request
from proxy.history.view import History
from proxy.pipeline.attempt import Attempt, Failed, Job, Replied, Result, Unavailable
from proxy.pipeline.outcome import Outcome
from proxy.pipeline.prompt import Prompt
from proxy.recording.entry import Call, Entry, FateRun, RecordedAttempt, RecordedCut, Reply
from proxy.recording.redaction import without_credentials


def entry_of(job: Job, outcome: Outcome, turn: int, time: float) -> Entry:
    said = outcome.said
    calls = [Call(call.id, call.name, call.arguments) for call in said.calls]
    return Entry(
        turn=turn,
        time=round(time, 3),
        api=outcome.dialect,
        error=outcome.error,
        request=_body(job.request),
        attempts=[_attempt(job, *sent) for sent in _sent(outcome)],
        reply=Reply(said.thinking, said.text, calls, list(said.blocks), outcome.stop.name.lower()),
    )


def _sent(outcome: Outcome) -> Iterator[tuple[Attempt, str, Result | None]]:
    """Yield each attempt that reached a server, with that server and its result, or None if interrupted."""
    journal = outcome.journal
    rounds = [(past.attempt, past.server.link.root, past.result) for past in journal.rounds if past.attempt]
    yield from (each for each in rounds if not _was_turned_away(each[2]))
    last, watch = journal.reported, journal.prefill
    is_unfinished = all(attempt is not last for attempt, *_ in rounds) and not journal.is_dry_run
    if last and is_unfinished and journal.place and watch and watch.was_interrupted:
        yield last, journal.place.server, None


def _was_turned_away(result: Result) -> bool:
    """Whether the queue was full or the server could not be reached, so that nothing was sent."""
    return isinstance(result, Unavailable | Failed) and result.failure.code in ("queue_full", "unavailable")


def _attempt(job: Job, attempt: Attempt, server: str, result: Result | None) -> RecordedAttempt:
    counted = result.report.sent_tokens if isinstance(result, Replied) else None
    return RecordedAttempt(
        server=server,
        retry=attempt.retry.name if attempt.retry else None,
        changes=list(attempt.changes),
        window=attempt.limits.window,
        tokens=counted or attempt.prompt.count.tokens,
        cut=RecordedCut(_runs(job.request.history, attempt.prompt)),
        body=_body(attempt.request),
    )


def _body(request: Request) -> Json:
    return without_credentials(request.body, request.dialect.fields.history)


def _runs(history: History, prompt: Prompt) -> list[FateRun]:
    """Say what the cut did to the client's messages, in runs of neighbours that have the same fate."""
    if not (prompt.uncut and prompt.cut):
        return []
    numbers = _client_numbers(history, prompt.uncut.history)
    runs: list[FateRun] = []
    for index, (fate, reason) in zip(prompt.uncut.indices, prompt.cut.fates(), strict=False):
        if (number := numbers.get(index)) is None:
            continue
        why = reason.name.lower() if reason and fate is not Fate.GONE else None
        run = FateRun(number, number, fate.name.lower(), why)
        if runs and (runs[-1].last + 1, runs[-1].fate, runs[-1].reason) == (number, run.fate, run.reason):
            run = replace(run, first=runs.pop().first)
        runs.append(run)
    return runs


def _client_numbers(client: History, repaired: History) -> dict[int, int]:
    """Map each repaired entry's index to its number in the client's history. Repairs add and remove some."""
    if len(client.entries) == len(repaired.entries):
        return {index: index + 1 for index in range(len(client.entries))}
    ours, theirs = ([entry.digest for entry in history.entries] for history in (repaired, client))
    return {
        index: original + 1
        for _, start, stop, first, end in SequenceMatcher(None, ours, theirs).get_opcodes()
        for index, original in zip(range(start, stop), range(first, end), strict=False)
    }
