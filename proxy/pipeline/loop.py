"""The phases of a request in order, and the one replay loop.

    place → shape → admit → send → relay → commit
      ↑                       │
      └──────── decide ←──────┘

The phases return values. Only this module writes them down, in the request's journal.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from proxy.errors import Failure
from proxy.pipeline.attempt import Attempt, Job, Rejected, Replied, Result, Round, Unavailable
from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.pipeline.caller import Caller
from proxy.pipeline.commit import commit
from proxy.pipeline.conversations import Sent
from proxy.pipeline.decision import (
    best_of,
    casts_doubt_on_server,
    decide,
    elsewhere,
    outage_shown_by,
)
from proxy.pipeline.examination import examine
from proxy.pipeline.fallback import for_fallback
from proxy.pipeline.outcome import Journal
from proxy.pipeline.placement import counted_in_load, larger_than, place, with_routing_key
from proxy.pipeline.quirks import with_overflow_noted
from proxy.pipeline.sending import admit, failed, send
from proxy.pipeline.shaping import OnWait, shape, unchanged
from proxy.upstream.link import broken_off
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
    # A fallback may cost money, so it gets only what a client is waiting for.
    fallback = job.route.fallback if caller and not job.settings.dry_run else None
    routes = [job.route, fallback] if fallback else [job.route]
    servers = [server for route in routes for server in route.servers]
    plan: AttemptPlan | None = AttemptPlan()
    server = None
    while plan:
        if plan.pause:
            await asyncio.sleep(plan.pause)
        if server is None or server in plan.avoid:  # cures hold for one server, so their replays stay
            route, server = place(job, routes, plan.avoid)
            jobs[server] = (
                await for_fallback(job, route, caller.model) if caller and route is fallback else job
            )
            journal.reported = None
            journal.note_place(job, route, server)
        if len(servers) == 1:
            done = await _round(job, server, plan, journal, caller)
            _note_health(done)
        else:
            others = [other for other in servers if other is not server and other not in plan.avoid]
            done = await _watched_round(jobs[server], server, others, plan, journal, caller)
        if done is None:
            plan = plan.otherwise and replace(plan.otherwise, avoid=plan.avoid)
            continue
        journal.rounds.append(done)
        if job.settings.dry_run:
            plan = elsewhere(journal.rounds, servers)
        else:
            larger = larger_than(jobs[server], server) if len(servers) > 1 else ()
            plan = decide(journal.rounds, servers, larger)


async def _watched_round(
    job: Job,
    server: Server,
    others: Sequence[Server],
    plan: AttemptPlan,
    journal: Journal,
    caller: Caller | None,
) -> Round | None:
    """A round that ends as Unavailable if its server goes down while one of `others` can take over."""

    def has_content() -> bool:
        return bool(caller and caller.relay and caller.relay.has_content)

    def can_move() -> bool:
        return not has_content() and any(other.health.is_up for other in others)

    health = server.health
    with counted_in_load(job, server):
        try:
            async with health.watching(job.headers, can_move):
                done = await _round(job, server, plan, journal, caller)
        except Failure as failure:  # content may have come between the check and the interruption
            return Round(server, None, failed(broken_off() if has_content() else failure))
        if done and not isinstance(done.result, Unavailable) and can_move() and await _has_gone_down(done):
            return replace(done, result=failed(health.failure()))
    _note_health(done)
    return done


def _note_health(done: Round | None) -> None:
    """What a round shows of its server. Of a server that may not be checked, nothing else is known."""
    if done is None:
        return
    health, result = done.server.health, done.result
    if isinstance(result, Unavailable):
        health.mark_down("is not ready")
    elif isinstance(result, Replied | Rejected) and not casts_doubt_on_server(result):
        health.mark_up()
    elif isinstance(result, Rejected) and not health.is_tracked:
        health.mark_down(f"answers {result.answer.status}")


async def _has_gone_down(done: Round) -> bool:
    if outage := outage_shown_by(done):
        done.server.health.mark_down(outage)
        return True
    return casts_doubt_on_server(done.result) and not await done.server.health.check()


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
    await server.probe(model, job.account_id, job.headers, _on_wait(caller), now=plan.probes)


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
