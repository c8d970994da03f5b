"""Turning a request's adjustments into lessons, each for the requests that it holds for.

A success after a guess proves nothing, since the error may have passed by itself. So a guess that loses
something is only noted at first. It becomes a lesson when a later request of its conversation is refused
without it and answered with it. A lesson is dropped as soon as a reply contradicts it.
"""

import logging
from dataclasses import replace

from proxy.budget.limits import NO_LIMITS, Limits
from proxy.budget.truncation import Plateau
from proxy.pipeline.attempt import Adjustments, Attempt, Job
from proxy.recovery.lessons import ExceedsListedWindow, Lessons, UnconfirmedGuess
from proxy.recovery.repairs import Repair
from proxy.recovery.scope import Scope
from proxy.upstream.model import Model

log = logging.getLogger("elbowroom")


def earlier_guess(job: Job, model: Model) -> UnconfirmedGuess:
    """The guess after which this conversation's last request was answered. It is empty if there was none."""
    return next(iter(model.lessons.recall(UnconfirmedGuess, job.scopes.conversation)), UnconfirmedGuess())


def plateau_of(job: Job, model: Model) -> Plateau:
    return next(iter(model.lessons.recall(Plateau, job.scopes.conversation)), Plateau())


def learn_stated_sizes(job: Job, attempt: Attempt) -> None:
    """Keep a window that an error has stated. It is true even if the request got no answer in the end."""
    stated = attempt.adjustments.stated
    for limits in (Limits(window=stated.window), Limits(prompt=stated.prompt)):
        _learn_limits(attempt.model.lessons, job.scopes.alike, limits)


def learn_from_reply(job: Job, attempt: Attempt) -> None:
    """Keep the changes that have led to this attempt's reply."""
    model, adjustments, scopes = attempt.model, attempt.adjustments, job.scopes
    _learn_limits(model.lessons, scopes.alike, Limits(counts_cap=adjustments.stated.counts_cap))
    _learn_limits(model.lessons, scopes.same_reply_mode, Limits(cap=adjustments.stated.cap))
    for repair in adjustments.search.named if adjustments.search else ():
        model.lessons.learn(scopes.alike, repair)
    for rule in adjustments.rules:
        if model.lessons.learn(scopes.alike, rule):
            log.warning(
                "route %s, model %a: rejected a parameter; from now on: %s",
                *(job.route.name, model.name[:80], rule.describe()),
            )
    _weigh_guesses(model.lessons, scopes.conversation, adjustments, earlier_guess(job, model))


def learn_from_size(job: Job, model: Model, prompt_tokens: int) -> None:
    """Drop each limit that is below the size of this prompt, which has been answered."""
    for scope in (job.scopes.alike, job.scopes.conversation):
        for limits in model.lessons.recall(Limits, scope):
            if limits.forbids(prompt_tokens):
                model.lessons.forget(scope, limits)
    if not model.traits.enforces_its_window and prompt_tokens > (model.survey.window or prompt_tokens):
        model.lessons.learn(job.scopes.alike, ExceedsListedWindow())


def _weigh_guesses(
    lessons: Lessons, conversation: Scope, adjustments: Adjustments, earlier: UnconfirmedGuess
) -> None:
    """Make lessons of the guesses that were needed again, and note the new ones in place of `earlier`."""
    guessed = adjustments.search.guessed if adjustments.search else frozenset[Repair]()
    # The unchanged request has failed twice before any repair is guessed. That is enough if nothing is lost.
    confirmed = {repair for repair in guessed if repair.flaw.is_lossless}
    for before, now in ((earlier.repairs, guessed), (earlier.left_out, adjustments.left_out)):
        if before <= now:
            confirmed |= before
    for repair in confirmed:
        lessons.learn(conversation, repair)
    unconfirmed = UnconfirmedGuess(adjustments.guessed, adjustments.left_out - confirmed, guessed - confirmed)
    if earlier.limits != NO_LIMITS or lessons.recall(Limits, conversation):
        _learn_limits(lessons, conversation, adjustments.guessed)
        unconfirmed = replace(unconfirmed, limits=NO_LIMITS)
    lessons.forget(conversation, earlier)
    if unconfirmed != UnconfirmedGuess():
        lessons.learn(conversation, unconfirmed)


def _learn_limits(lessons: Lessons, scope: Scope, limits: Limits) -> None:
    if limits != NO_LIMITS:
        lessons.learn(scope, limits)
