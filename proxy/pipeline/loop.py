"""The phases of a request in order, and the one loop.

    place → shape → admit → send → check → decide → commit
      ↑                                      │
      └──────────── another attempt ─────────┘

One pass from shape to check is a round. After each round, the decide phase returns a plan for another
attempt, or None if the request is over. A request of our own, such as for a summary, goes through the same
loop. The loop notes each round in the request's journal, and the admit and send phases add their timings.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from proxy.conversation.conversations import Sent
from proxy.errors import Failure
from proxy.pipeline.admit.admitting import admit, save_paused_reply
from proxy.pipeline.admit.queueing import GoesElsewhere
from proxy.pipeline.attempt import Attempt, Job, Result, Round
from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.pipeline.check import check
from proxy.pipeline.client import Client
from proxy.pipeline.commit.committing import commit
from proxy.pipeline.decide.decision import Options, best_of, decide
from proxy.pipeline.decide.repair_search import with_repairs_to_try
from proxy.pipeline.decide.resuming import after_pause, ways_to_go_on
from proxy.pipeline.outcome import Journal
from proxy.pipeline.place.fallback import for_fallback
from proxy.pipeline.place.moving import Move
from proxy.pipeline.place.outages import failover_for, may_be_the_servers_fault, may_repeat, watched
from proxy.pipeline.place.placement import larger_than, place, with_routing_key
from proxy.pipeline.send.hidden_overflow import with_overflow_noted
from proxy.pipeline.send.outgoing import Outgoing
from proxy.pipeline.send.sending import Paused, failed, send
from proxy.pipeline.shape.probing import probe
from proxy.pipeline.shape.shaping import shape, unchanged
from proxy.pipeline.shape.summary import notes_in
from proxy.reply.reply import Reply
from proxy.upstream.failover import Failover
from proxy.upstream.link import broken_off
from proxy.upstream.model import Model
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")


async def run(job: Job, journal: Journal, reply: Reply, client: Client | None) -> Result:
    """Make attempts until one can be answered, and store what they have shown.

    Returns the result that the client is to get. A job with no client must not stream.
    """
    loop = _Loop(job, journal, reply, client, failover_for(job, client))
    try:
        await loop.make_attempts()
    finally:
        # Commit even if the client has left, since the server's answers still hold for later requests.
        if journal.rounds:
            # If a fallback answered, what the first route's servers said does not hold for it.
            answered = loop.jobs[best_of(journal.rounds).server]
            rounds = [past for past in journal.rounds if loop.jobs[past.server].route is answered.route]
            journal.actual, journal.misses = commit(answered, rounds)
            journal.usage = reply.usage
    # An earlier round may have done better than the last, but a reply that went on can't be taken back.
    is_shown = reply.has_shown_attempt or reply.has_shown_unfinished
    best = journal.rounds[-1] if is_shown else best_of(journal.rounds)
    if not journal.is_dry_run:
        journal.reported = best.attempt or journal.reported
    journal.note_place(job, loop.jobs[best.server].route, best.server)
    return best.result


async def _ask_for_summary(job: Job) -> str | None:
    reply = Reply(job.request)
    with suppress(TimeoutError):
        async with asyncio.timeout(job.settings.summary_timeout):
            await run(job, Journal(), reply, None)
    if not (notes := notes_in(reply.content(), reply.seen()[1], job.request)):
        log.warning("route %s: the model gave no summary", job.route.name)
    return notes or None


@dataclass
class _Loop:
    job: Job
    journal: Journal
    reply: Reply
    client: Client | None
    failover: Failover
    jobs: dict[Server, Job] = field(default_factory=dict)
    """The job as each server got it. A fallback's server gets another model name and other headers."""
    writer: Model | None = None
    """The model that wrote the last part of the reply."""

    async def make_attempts(self) -> None:
        server = None
        plan: AttemptPlan | None = AttemptPlan()
        while plan:
            if plan.delay:
                await asyncio.sleep(plan.delay)
            # A replay usually stays on its server, since its changes answer that server's errors.
            if server is None or plan.moves:
                server = await self._place(plan)
            job = self.jobs[server]
            move = Move(job, server)
            try:
                done = await watched(
                    self.failover, job, server, self.reply, partial(self._round, job, server, plan, move)
                )
            except Paused:
                plan = after_pause(plan)
                await save_paused_reply(job, server, server.model(job.request.model))
            except GoesElsewhere:
                plan = move.plan(plan)
            else:
                plan = self._decide(plan, job, done) if done else plan.otherwise

    def _decide(self, plan: AttemptPlan, job: Job, done: Round) -> AttemptPlan | None:
        """Note the round, and return the plan for the next attempt. None means that the request is over."""
        self.journal.rounds.append(done)
        following = decide(self.journal.rounds, self._options(job, done))
        if following and following.moves and (self.reply.has_content or self.reply.unfinished):
            # The next server must go on from the reply so far, so it makes the same retry as this one did.
            return replace(following, retry=plan.retry)
        return following

    async def _place(self, plan: AttemptPlan) -> Server:
        job, failover, self.journal.reported = self.job, self.failover, None
        with self.journal.waiting_for_a_server():
            route, choices = (job.route, [job.only_on]) if job.only_on else await failover.choices(plan.avoid)
        server = place(job, route, choices)
        self.jobs[server] = job if route is job.route else await for_fallback(job, route)
        self.journal.note_place(job, route, server)
        return server

    def _options(self, job: Job, done: Round) -> Options:
        may_move = may_repeat(self.reply) and not job.is_our_own
        has_peer = may_move and may_be_the_servers_fault(done.result) and self.failover.can_do_better()
        larger = larger_than(job, done.server) if may_move else ()
        is_dry_run, has_shown_attempt = job.settings.dry_run, self.reply.has_shown_attempt
        return Options(job.route.servers, larger, has_peer, is_dry_run, job.is_our_own, has_shown_attempt)

    async def _round(self, job: Job, server: Server, plan: AttemptPlan, move: Move) -> Round | None:
        """Go once through the phases. Returns None if the attempt could do no better than the last."""
        journal, attempt = self.journal, None
        try:
            if job.settings.dry_run:
                return await self._dry_run(job, server)
            await probe(job, server, self._keep_alive, may_have_changed=plan.probes)
            job = with_routing_key(job, server)
            attempt = await self._shape(job, server, plan)
            if attempt is None:
                return None
            attempt = with_overflow_noted(job, server.kind, attempt)
            await self._publish(job, attempt, attempt)
            # A keep-alive fixes the response's status at 200. A prompt that is too long gets none unless it
            # must queue, because agents recover from an overflow only if they see the server's status 400.
            if not attempt.prompt.is_too_long or attempt.model.pool.running:
                self._keep_alive()
            should_leave = move.is_due if move.is_possible and may_repeat(self.reply) else None
            # The admit phase may send the request ahead. The send phase then only reads its response.
            outgoing = Outgoing(job, server, attempt, journal)
            self.failover.join_queue(server)
            async with outgoing, admit(outgoing, should_leave) as claim:
                self.failover.leave_queue(server)
                if plan.cause:
                    journal.replays.append(plan.cause)
                self.writer = attempt.model
                result = await send(outgoing, claim, self.reply, self.client)
            if verdict := await check(job, attempt, result, self.reply):
                return Round(server, attempt, result, verdict)
            if not attempt.retry:
                result = await with_repairs_to_try(job, server, attempt, result)
            return Round(server, attempt, result)
        except Failure as failure:
            return Round(server, attempt, failed(failure))

    async def _shape(self, job: Job, server: Server, plan: AttemptPlan) -> Attempt | None:
        """Shape the first attempt that meets the plan, or return None if there is none.

        Raises a Failure if an interrupted reply can't go on in any way.
        """
        is_fallback, model = job.route is not self.job.route, server.model(job.request.model)
        is_another_model = is_fallback and self.writer is not None and not model.is_same_as(self.writer)
        for way in ways_to_go_on(plan, self.reply, is_another_model=is_another_model):
            attempt = await shape(job, server, way, self.journal.reported, self._keep_alive, _ask_for_summary)
            if attempt and plan.is_met_by(attempt):
                return attempt
        if self.reply.unfinished and not plan.otherwise:
            raise broken_off()
        return None

    async def _dry_run(self, job: Job, server: Server) -> Round:
        """Work out the changes for the log, and send the original."""
        try:
            await probe(job, server, self._keep_alive, may_have_changed=False)
            shaped = await shape(job, server, AttemptPlan(), None, self._keep_alive, None)
        except Failure as failure:
            if failure.status >= 500:
                raise
            shaped = replace(await unchanged(job, server), changes=(f"refuse:{failure.code}",))
        original = await unchanged(job, server)
        await self._publish(job, with_overflow_noted(job, server.kind, shaped or original), original)
        result = await send(Outgoing(job, server, original, self.journal), None, self.reply, self.client)
        return Round(server, original, result)

    def _keep_alive(self) -> None:
        if self.client and not self.job.settings.dry_run:
            self.client.keep_alive()

    async def _publish(self, job: Job, shaped: Attempt, sent: Attempt) -> None:
        """Make the header and the status page describe this attempt.

        `shaped` and `sent` differ only in a dry run, where the original request is sent.
        """
        self.journal.reported, conversation = shaped, job.conversation
        if job.is_our_own:
            return
        if shaped is sent and (prompt := shaped.prompt).uncut and prompt.cut:
            turn, before, after = conversation.turn_count + 1, prompt.compacted_from, prompt.count.tokens
            await conversation.cuts.note(prompt.uncut, prompt.cut, turn, before=before, after=after)
        fixed = sent.prompt.estimator.fixed(sent.request.history)
        if not shaped.has_suffix:  # a suffix takes room in this request only
            conversation.budget = shaped.prompt.budget
        conversation.sent = Sent(sent.prompt.count.tokens, fixed, sent.limits.window)
