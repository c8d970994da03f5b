"""The phases of a request in order, and the one replay loop.

    place → shape → admit → send → relay → commit
      ↑                       │
      └──────── decide ←──────┘

The phases return values. Only this module writes them down, in the request's journal.
"""

import asyncio
import math
from dataclasses import replace
from functools import partial

from proxy.errors import Failure
from proxy.pipeline.attempt import Attempt, Job, Result, Round
from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.pipeline.caller import Caller
from proxy.pipeline.commit import commit
from proxy.pipeline.conversations import Sent
from proxy.pipeline.decision import Options, best_of, decide
from proxy.pipeline.examination import examine
from proxy.pipeline.fallback import for_fallback
from proxy.pipeline.outages import failover_for, may_be_the_servers_fault, may_repeat, watched
from proxy.pipeline.outcome import Journal
from proxy.pipeline.placement import larger_than, place, with_routing_key
from proxy.pipeline.quirks import with_overflow_noted
from proxy.pipeline.sending import admit, failed, send
from proxy.pipeline.shaping import OnWait, shape, unchanged
from proxy.upstream.failover import Failover
from proxy.upstream.server import Server


async def run(job: Job, journal: Journal, caller: Caller | None) -> Result:
    """The result that the client is to get. With no caller nobody waits, and the job must not stream."""
    jobs: dict[Server, Job] = {}  # as each server got it
    try:
        await _attempts(job, jobs, journal, caller)
    finally:
        if journal.rounds:
            answered = jobs[best_of(journal.rounds).server]
            rounds = [past for past in journal.rounds if jobs[past.server].route is answered.route]
            journal.actual, journal.misses = commit(answered, rounds)
    best = best_of(journal.rounds)
    if not journal.is_dry_run:
        journal.reported = best.attempt or journal.reported
    journal.note_place(job, jobs[best.server].route, best.server)
    return best.result


async def _attempts(job: Job, jobs: dict[Server, Job], journal: Journal, caller: Caller | None) -> None:
    failover, server = failover_for(job, caller), None
    plan: AttemptPlan | None = AttemptPlan()
    while plan:
        if plan.pause:
            await asyncio.sleep(plan.pause)
        if server is None or plan.moves:  # cures hold for one server, so their replays stay
            journal.reported = None
            route, choices = await failover.choices(plan.avoid)
            server = place(job, route, choices)
            is_fallback = route is not job.route
            jobs[server] = await for_fallback(job, route, caller.model) if caller and is_fallback else job
            journal.note_place(job, route, server)
        placed = jobs[server]
        done = await watched(
            failover, placed, server, caller, partial(_round, placed, server, plan, journal, caller)
        )
        if done is None:
            plan = plan.otherwise
        else:
            journal.rounds.append(done)
            plan = decide(journal.rounds, _options(placed, done, failover, caller))


def _options(job: Job, done: Round, failover: Failover, caller: Caller | None) -> Options:
    has_peer = may_repeat(caller) and may_be_the_servers_fault(done.result) and failover.can_do_better()
    return Options(job.route.servers, larger_than(job, done.server), has_peer, job.settings.dry_run)


async def _round(
    job: Job, server: Server, plan: AttemptPlan, journal: Journal, caller: Caller | None
) -> Round | None:
    """Once through the phases, or None if the attempt could do no better than the last."""
    attempt = None
    try:
        if job.settings.dry_run:
            return await _dry_run(job, server, journal, caller)
        await _probe(job, server, plan, caller)
        job = with_routing_key(job, server)
        attempt = await _shape(job, server, plan, journal.reported, caller)
        if not plan.is_met_by(attempt):
            return None
        await job.conversation.cuts.note(attempt.prompt, job.conversation.turn_count + 1)
        _publish(job, journal, attempt, attempt)
        # Keep-alives spend the status line, and agents recover from an overflow only if it comes as a 400.
        if caller and (not attempt.prompt.is_too_long or attempt.model.pool.running):
            caller.keep_alive()
        async with admit(job, attempt) as waited:
            journal.queued += waited
            if plan.cause:
                journal.replays.append(plan.cause)
            result = await send(job, server, attempt, caller, journal)
        result = await examine(job, server, attempt, result)
    except Failure as failure:
        result = failed(failure)
    return Round(server, attempt, result)


async def _dry_run(job: Job, server: Server, journal: Journal, caller: Caller | None) -> Round:
    """Work out the changes for the log, and send the original."""
    try:
        await _probe(job, server, AttemptPlan(), None)
        shaped = await _shape(job, server, AttemptPlan(), None, None)
    except Failure as failure:
        if failure.status >= 500:
            raise
        shaped = replace(await unchanged(job, server), changes=(f"refuse:{failure.code}",))
    original = await unchanged(job, server)
    _publish(job, journal, shaped, original)
    return Round(server, original, await send(job, server, original, caller, journal))


async def _probe(job: Job, server: Server, plan: AttemptPlan, caller: Caller | None) -> None:
    model = server.model(job.request.model)
    model.routes.add(job.route.name)
    # Only a prompt that comes near the window could be cut for a window that the server no longer has.
    is_near = 2 * job.request.history.weight > (model.survey.window or math.inf)
    now = plan.probes or (is_near and not server.kind.loads_on_demand)
    await server.probe(model, job.account_id, job.headers, _on_wait(caller), now=now)


async def _shape(
    job: Job, server: Server, plan: AttemptPlan, earlier: Attempt | None, caller: Caller | None
) -> Attempt:
    return with_overflow_noted(
        job, server.kind, await shape(job, server, plan.cures, earlier, _on_wait(caller))
    )


def _on_wait(caller: Caller | None) -> OnWait:
    return caller.keep_alive if caller else lambda: None


def _publish(job: Job, journal: Journal, shaped: Attempt, sent: Attempt) -> None:
    """From here on the header and the status page describe this attempt. The two differ in a dry run."""
    journal.reported, job.conversation.budget = shaped, shaped.prompt.budget
    fixed = sent.prompt.estimator.fixed(sent.request.history)
    job.conversation.sent = Sent(sent.prompt.count.tokens, fixed, sent.limits.window)
