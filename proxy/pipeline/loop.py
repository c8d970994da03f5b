"""The phases of a request in order, and the one replay loop.

    place → shape → admit → send → relay → commit
      ↑                       │
      └──────── decide ←──────┘

The phases return values. Only this module writes them down, in the request's journal.
"""

import asyncio
from dataclasses import replace

from proxy.errors import Failure
from proxy.pipeline.attempt import Attempt, Job, Result, Round
from proxy.pipeline.caller import Caller
from proxy.pipeline.commit import commit
from proxy.pipeline.decision import Plan, best_of, decide
from proxy.pipeline.examination import examine
from proxy.pipeline.outcome import Journal
from proxy.pipeline.quirks import naming_overflow
from proxy.pipeline.sending import admit, failed, send
from proxy.pipeline.shaping import shape, unchanged
from proxy.upstream.server import Server


async def run(job: Job, journal: Journal, caller: Caller | None) -> Result:
    """The result that the client is to get. With no caller nobody waits, and the job must not stream."""
    try:
        if job.settings.dry_run:
            await _dry_run(job, journal, caller)
        else:
            await _attempts(job, journal, caller)
    finally:
        journal.actual = commit(job, journal.rounds)
    return best_of(journal.rounds).result


async def _attempts(job: Job, journal: Journal, caller: Caller | None) -> None:
    plan: Plan | None = Plan()
    while plan:
        if plan.pause:
            await asyncio.sleep(plan.pause)
        server, attempt = job.route.place(plan.avoid), None
        try:
            attempt = await _prepare(job, server, plan, journal.reported, caller)
            if not plan.is_met_by(attempt):
                plan = plan.otherwise and replace(plan.otherwise, avoid=plan.avoid)
                continue
            _publish(job, journal, attempt, caller)
            async with admit(job, attempt) as waited:
                journal.queued += waited
                if plan.cause:
                    journal.replays.append(plan.cause)
                result = await send(job, server, attempt, caller)
            result = await examine(job, server, attempt, result)
        except Failure as failure:
            result = failed(failure)
        journal.rounds.append(Round(server, attempt, result))
        plan = decide(journal.rounds, job.route.servers)
    journal.reported = best_of(journal.rounds).attempt or journal.reported


async def _dry_run(job: Job, journal: Journal, caller: Caller | None) -> None:
    """Work out the changes for the log, and send the original, once."""
    server = job.route.place()
    try:
        shaped = await _prepare(job, server, Plan(), None, None)
    except Failure as failure:
        if failure.status >= 500:
            raise
        shaped = replace(await unchanged(job, server), changes=(f"refuse:{failure.code}",))
    _publish(job, journal, shaped, None)
    original = await unchanged(job, server)
    journal.rounds.append(Round(server, original, await send(job, server, original, caller)))


async def _prepare(
    job: Job, server: Server, plan: Plan, earlier: Attempt | None, caller: Caller | None
) -> Attempt:
    on_wait = caller.keep_alive if caller else lambda: None
    model = server.model(job.request.model)
    model.routes.add(job.route.name)
    await server.probe(model, job.account_id, job.headers, on_wait, now=plan.probes)
    return naming_overflow(job, server.kind, await shape(job, server, plan.cures, earlier, on_wait))


def _publish(job: Job, journal: Journal, attempt: Attempt, caller: Caller | None) -> None:
    """From here on the header and the status page describe this attempt."""
    journal.reported, job.conversation.budget = attempt, attempt.prompt.budget
    # Keep-alives spend the status line, and agents recover from an overflow only if it comes as a 400.
    if caller and (not attempt.prompt.is_too_long or attempt.model.pool.running):
        caller.keep_alive()
