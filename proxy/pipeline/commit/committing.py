"""Storing a request's results when it ends: its prompt's size, its turn and its lessons."""

import logging
import time
from collections.abc import Sequence

from proxy.budget.calibration import is_far_below
from proxy.cache_misses import Miss
from proxy.conversation.conversations import Place, Turn
from proxy.dialects.codec import ReplyReport
from proxy.pipeline.attempt import Attempt, Failed, Job, Lost, Rejected, Replied, Result, Round, Unavailable
from proxy.pipeline.check import was_cut_off
from proxy.pipeline.commit.cache_misses import advise_agent, note_turn
from proxy.pipeline.commit.learning import learn_from_reply, learn_from_size, learn_stated_sizes, plateau_of
from proxy.pipeline.decide.decision import best_of
from proxy.pipeline.shape.planning import unanswered_message
from proxy.recovery.diagnosis import Overflow
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")

_MOST_OVERHEAD = 32768  # a hidden system prompt, or tools that the provider adds
_MOST_TOKENS_IN_A_FILE = 1 << 20


def commit(job: Job, rounds: Sequence[Round]) -> tuple[int | None, tuple[Miss, ...]]:
    """Store what the rounds have shown.

    Returns the answered prompt's size, if the upstream's count can be believed, and the turn's cache misses.
    """
    if not rounds:
        return None, ()
    for past in rounds:
        if past.attempt:
            _keep_regardless(job, past, past.attempt)
    best = best_of(rounds)
    if not (best.attempt and isinstance(best.result, Replied)):
        if _was_too_long(best.result) and not job.is_our_own:
            job.cuts.refuse(unanswered_message(job.request.timeline))
        return None, ()
    learn_from_reply(job, best.attempt)
    if job.is_our_own:
        return None, ()
    # A suffix is no part of the next turn's prompt, so a count that holds one is not kept.
    counted = best_of([past for past in rounds if past.attempt and not past.attempt.has_suffix] or [best])
    if counted.attempt and not counted.attempt.has_suffix and isinstance(counted.result, Replied):
        return _keep_turn(job, counted.server, counted.attempt, counted.result, best)
    return _keep_turn(job, best.server, best.attempt, Replied(ReplyReport(), best.result.answer), best)


def _keep_turn(
    job: Job, server: Server, attempt: Attempt, reply: Replied, best: Round
) -> tuple[int | None, tuple[Miss, ...]]:
    """Record the turn in its conversation.

    `attempt` is the one whose prompt the server counted. `best` is the round that answered, which may have
    cut deeper.
    """
    conversation, report, last = job.conversation, reply.report, (best.attempt or attempt).prompt
    conversation.anchor = attempt.prompt.estimator.anchor  # an exact count may have moved it
    if sent := _believed_size(job, attempt, report):
        _keep_size(job, attempt, sent)
    actual = report.prompt_tokens if sent else None
    misses = note_turn(job, server, attempt, reply, actual)
    size, cached = actual or attempt.prompt.count.tokens, report.cached_tokens if actual else None
    if last.cut != attempt.prompt.cut:
        size, cached, conversation.trace = last.count.tokens, None, None
    place = Place(job.route.name, best.server.link.root, job.request.model)
    conversation.record(Turn(time.time(), place, size, cached, last.compacted_from is not None, misses))
    conversation.cuts.note_answer(last.cut, conversation.turn_count)
    advise_agent(conversation)
    return actual, misses


def _was_too_long(result: Result) -> bool:
    if isinstance(result, Rejected):
        return isinstance(result.diagnosis, Overflow)
    return isinstance(result, Failed) and result.failure.code == "context_length_exceeded"


def _keep_regardless(job: Job, past: Round, attempt: Attempt) -> None:
    """Store what a round has shown even if the request got no answer in the end."""
    learn_stated_sizes(job, attempt)
    budget = attempt.prompt.budget
    if isinstance(past.result, Lost | Unavailable):
        attempt.model.expire_probes()
    # Where a reply can be continued, a long one needs no larger reserve.
    if (
        isinstance(past.result, Replied)
        and budget
        and not attempt.mending.can_continue
        and was_cut_off(attempt, past.result.report)
    ):
        job.conversation.raise_reserve(budget.doubled_reserve)
    if attempt.retry and attempt.retry.name == "loop":
        job.conversation.told_of_loop = job.conversation.turn_count


def _keep_size(job: Job, attempt: Attempt, actual: int) -> None:
    """Calibrate the estimates against the upstream's count of this prompt."""
    model, conversation = attempt.model, job.conversation
    learn_from_size(job, model, actual)
    model.errors.append((attempt.prompt.estimate - actual) / actual)
    history, window = attempt.request.history, attempt.limits.window
    model.calibrations[job.route.settings.tokenizer].learn(history, actual, window)
    conversation.anchor = attempt.prompt.estimator.after(history, actual, window).anchor


def _believed_size(job: Job, attempt: Attempt, report: ReplyReport) -> int | None:
    """The upstream's count of the prompt, unless it is absurd or comes from a silently truncated prompt."""
    size, count, history = report.sent_tokens, attempt.prompt.count, attempt.request.history
    most = max(
        2 * (attempt.limits.window or 0),
        8 * count.highest + _MOST_OVERHEAD,
        _MOST_TOKENS_IN_A_FILE * bool(count.new_media),
    )
    if not size or size > most or attempt.request.is_hosted:
        return None
    if is_short := is_far_below(size, history, count):
        _warn_of_truncation(job, attempt, size)
    if not attempt.model.traits.enforces_its_window:
        before = plateau_of(job, attempt.model)
        plateau = before.after(size, history)
        attempt.model.lessons.learn(job.scopes.conversation, plateau)
        is_short = is_short or plateau.is_short
        if plateau.window not in (None, before.window):
            job.conversation.anchor = None  # the counts that led up to this were short already
            _warn_of_truncation(job, attempt, size)
    return None if is_short else size


def _warn_of_truncation(job: Job, attempt: Attempt, size: int) -> None:
    if attempt.model.should_warn("truncation"):
        log.warning(
            "route %s: the upstream counted %d tokens in a prompt of about %d, so it seems to truncate in "
            "silence. A conversation whose count stops growing is fitted to that count; set context_window "
            "to fit them all from the start",
            *(job.route.name, size, attempt.prompt.count.tokens),
        )
