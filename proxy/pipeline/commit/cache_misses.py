"""Gives `proxy.cache_misses` the facts of an answered request, and logs the advice that follows."""

import logging

from proxy.cache_misses import Cause, Miss, Shaping, Trace
from proxy.cache_misses.advice import advice_for_agent
from proxy.cache_misses.watch import SMALL_MISS
from proxy.conversation.conversations import Conversation
from proxy.dialects.options import options_digest
from proxy.pipeline.attempt import Attempt, Job, Replied
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")


def note_turn(
    job: Job, server: Server, attempt: Attempt, reply: Replied, size: int | None
) -> tuple[Miss, ...]:
    """Return the turn's misses. There are none unless the server reports the prompt and its cached part."""
    conversation, watch, cached = job.conversation, attempt.model.cache, reply.report.cached_tokens
    if not size or cached is None or reply.report.ran_tools:
        conversation.trace = None
        return ()
    client, sent = job.request.history, attempt.request.history
    before = conversation.trace
    conversation.trace = Trace(
        client.fingerprint,
        sent.fingerprint,
        _shaping(attempt),
        options_digest(attempt.request),
        watch.moment(server.link.api, reply.switches),
        size,
    )
    misses = watch.note_reply(before, conversation.trace, cached, client, sent)
    if before:
        lost = sum(miss.tokens for miss in misses if miss.cause in (Cause.OTHER_AGENT, Cause.UNKNOWN))
        attempt.model.pool.answered(conversation.id, was_read_again=lost > SMALL_MISS * size)
    for advice in watch.new_advice(misses, size) if misses else ():
        log.warning("route %s: %s: %s", job.route.name, server.link.root, advice.sentence)
    return misses


def advise_agent(conversation: Conversation) -> None:
    """Update the advice for an agent after its turn has been recorded, and log that advice if it is new."""
    advice = advice_for_agent(turn.misses for turn in reversed(conversation.turns))
    if advice and not conversation.advice:
        log.warning("route %s, conversation %d: %s", conversation.route, conversation.id, advice.sentence)
    conversation.advice = advice


def _shaping(attempt: Attempt) -> Shaping:
    cut, is_repaired = attempt.prompt.cut, any(change.startswith("repair:") for change in attempt.changes)
    kept = tuple((step.start, step.stop, step.weight) for step in cut.steps)
    digest = hash((kept, cut.summary_end, cut.covers)) if cut else 0
    return Shaping(cut.made_at, digest, cut.tools.levels, is_repaired)
