"""Searching for the repairs that a refused history needs.

llama-server renders a request in milliseconds, so the search is run against its chat template. One replay
then follows, with only the repairs that the template can't do without. Any other upstream can be asked only
by replays, so there each replay takes one step of the search.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace

from proxy.dialects.request import Request
from proxy.errors import Failure
from proxy.pipeline.attempt import Attempt, Failed, Job, Rejected, Result
from proxy.pipeline.commit.learning import earlier_guess
from proxy.pipeline.decide.decision import MAX_ATTEMPTS
from proxy.recovery.diagnosis import (
    BrokenText,
    Diagnosis,
    MisplacedSystem,
    Refusal,
    UnpairedCalls,
    read_refusal,
)
from proxy.recovery.repairs import Repair, Search, repaired, table
from proxy.recovery.repairs.flaw import Flaw
from proxy.upstream.link import Answer
from proxy.upstream.llama import LlamaApi
from proxy.upstream.server import Server
from proxy.upstream.template import CannotRender, lacks_tools, refusal_of

_MOST_STEPS = 24
_MOST_RENDERS = 64
_DIAGNOSED: dict[type[Diagnosis | None], Flaw | None] = {
    UnpairedCalls: table.UNPAIRED_CALLS,
    BrokenText: table.BROKEN_TEXT,
    MisplacedSystem: table.MISPLACED_SYSTEM,
    type(None): None,
}


async def with_repairs_to_try(job: Job, server: Server, attempt: Attempt, result: Result) -> Result:
    """Add to a rejection the repairs to try next, and the conversation's earlier guess.

    Any other result is returned as it is.
    """
    if not isinstance(result, Rejected):
        return result
    result = replace(result, earlier_guess=earlier_guess(job, attempt.model))
    if type(result.diagnosis) not in _DIAGNOSED or (refusal := _read(result.answer, attempt.request)) is None:
        return result
    search = attempt.adjustments.search or Search(attempt.request, result.earlier_guess.repairs)
    diagnosed, attempts_left = (
        _DIAGNOSED[type(result.diagnosis)],
        MAX_ATTEMPTS - attempt.adjustments.rejections - 1,
    )
    step = await asyncio.to_thread(search.after, refusal, diagnosed, attempts_left)
    if llama := server.llama(attempt.model, job.headers):
        is_refused = refusal.may_be_any_flaw
        with suppress(CannotRender):
            if is_refused := await refusal_of(llama, attempt.request) is not None:
                step = await _search_with_template(llama, search, refusal, diagnosed)
        has_results = any(entry.results for entry in attempt.request.history.entries)
        is_stuck = is_refused and has_results and (step is None or step.guess)
        if is_stuck and await lacks_tools(llama):
            return Failed(_no_tools())
    return replace(result, refusal=refusal, search=step)


async def _search_with_template(
    llama: LlamaApi, search: Search, refusal: Refusal | None, diagnosed: Flaw | None
) -> Search | None:
    """Run the search until the template renders the request. None if no repairs make it render."""
    for steps_left in range(_MOST_STEPS, 0, -1):
        if refusal is None:
            break
        certain = replace(refusal, is_complaint=True, may_be_any_flaw=True)
        if (step := await asyncio.to_thread(search.after, certain, diagnosed, steps_left)) is None:
            break
        request = repaired(step.request, step.repairs)[0]
        if (answer := await refusal_of(llama, request)) is None:
            return replace(step, named=await _fewest(llama, step), kept=frozenset(), guess=frozenset())
        search, refusal = step, _read(answer, request)
    return None


async def _fewest(llama: LlamaApi, step: Search) -> frozenset[Repair]:
    """Leave out each repair that the template doesn't need. They are tried by halves, as they may be many."""
    needed = step.repairs
    groups = [sorted(needed, key=lambda repair: table.FLAWS.index(repair.flaw))]
    for _ in range(_MOST_RENDERS):
        if not groups:
            break
        group = groups.pop()
        rest = needed.difference(group)
        if rest and await refusal_of(llama, repaired(step.request, rest)[0]) is None:
            needed = rest
        elif half := len(group) // 2:
            groups += [group[:half], group[half:]]
    return needed


def _read(answer: Answer, sent: Request) -> Refusal | None:
    # In a stream, events that only open it come before the error.
    events = answer.body.split(b"\n\n") if answer.status == 200 else []
    error = next((event for event in reversed(events) if b'"error"' in event), answer.body)
    return read_refusal(answer.status, error, sent.body, sent.dialect.fields)


def _no_tools() -> Failure:
    message = (
        "This model's chat template has no support for tool calls, and refuses a history that holds them. "
        "Use a model that has tools, or start llama-server with a --chat-template-file that has them."
    )
    return Failure(400, "template_has_no_tools", message, "tools")
