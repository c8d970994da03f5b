"""Shaping a request into an attempt: repair, filter, budget and compact, cap.

It reads what is known of the model, the account and the conversation, and leaves the storing to the commit.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from proxy.budget.limits import Limits, least
from proxy.dialects.request import Request
from proxy.history import repair as repairs
from proxy.param_filter import Rule
from proxy.pipeline.attempt import Attempt, Cures, Job
from proxy.pipeline.capping import cap_for_shared_cache, cap_for_window
from proxy.pipeline.fitting import Fitter, Prompt, is_over
from proxy.pipeline.sending import ask_aside
from proxy.upstream.account import Repair
from proxy.upstream.model import Model
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")


@dataclass(frozen=True, slots=True)
class _Known:
    """All that holds for this request: configured, discovered, learned and on trial."""

    stated: Limits
    limits: Limits
    """The stated ones and the guesses."""
    rules: tuple[Rule, ...]
    repairs: frozenset[Repair]
    cap: int | None
    """The reply that the client is ready for, within what the model can give."""

    @classmethod
    def of(cls, job: Job, model: Model, cures: Cures) -> "_Known":
        now, route, account = time.monotonic(), job.route, model.account(job.account_id)
        stated = model.limits(account, route.settings.context_window, now) & cures.stated
        guessed = model.guesses(job.account_id, job.conversation.id).current(now) & cures.guessed
        limits = stated & guessed & cures.once
        cap = job.request.cap or route.settings.max_output_tokens
        rules = (*route.rules, *account.rules.active(), *cures.rules)
        cap = limits.cap.lower(cap) if cap and limits.cap else cap
        return cls(stated, limits, rules, cures.repairs | account.repairs, cap)


async def shape(
    job: Job, server: Server, cures: Cures, earlier: Attempt | None, on_wait: Callable[[], object]
) -> Attempt:
    """The next attempt. `on_wait` is called before a step that may take minutes. Raises a Failure."""
    model = server.model(job.request.model)
    known = _Known.of(job, model, cures)
    request, changes = _repair(job.request, known.repairs)
    request, filtered = _filter(request, known.rules, model)
    summaries: list[str] = []

    async def ask(question: Prompt) -> str | None:
        on_wait()
        aside = Attempt(model, cures, known.limits, question, question.request, room=question.request.cap)
        summaries.append(await ask_aside(job, server, aside))
        return summaries[-1] or None

    fitter = _fitter(job, server, model, known, cures, ask)
    prompt = await fitter.recall(request)
    if is_over(prompt) and (survey := model.survey).is_llama:
        # A cut is not undone, so first make sure that the window is still what it was.
        await server.probe(model, job.account_id, job.headers, on_wait, now=True)
        if model.survey != survey:
            return await shape(job, server, cures, earlier, on_wait)
    _warn_if_crowded(job, model, prompt, known)
    if is_over(prompt):
        prompt = await fitter.compact(request, prompt)
    has_summary = any(summaries)
    if earlier and earlier.prompt.compacted_from is not None and prompt.cut:
        # To the client, a cut that an earlier attempt made is as new as one that this attempt made.
        prompt = replace(prompt, compacted_from=earlier.prompt.compacted_from)
        has_summary = has_summary or "summary" in earlier.changes
    capped, lowered = _cap(job, model, prompt, known, cures)
    changes += [*filtered, *["summary"] * has_summary, *_cut_changes(prompt), *lowered]
    room = capped.cap or prompt.reply_room
    if prompt.budget and room:
        room = min(room, max(prompt.budget.window - prompt.count.lowest, 0))
    named = ("alias", *changes) if job.is_aliased else tuple(changes)
    return Attempt(model, cures, known.limits, prompt, capped, known.cap, room, named)


def unchanged(job: Job, model: Model) -> Attempt:
    """The request as it came, for a dry run."""
    calibration = model.calibrations[job.route.settings.tokenizer]
    count = calibration.estimate(job.request.history, job.conversation.anchor)
    limits = _Known.of(job, model, Cures()).limits
    return Attempt(model, Cures(), limits, Prompt(job.request, count, count.tokens), job.request)


def _repair(request: Request, wanted: frozenset[Repair]) -> tuple[Request, list[str]]:
    changes = []
    if Repair.TEXT in wanted and any(entry.broken_text for entry in request.history.everything):
        request = request.with_whole_text()
        changes.append(Repair.TEXT.value)
    if Repair.SYSTEM in wanted and (joined := request.with_one_system_message()) is not request:
        request = joined
        changes.append(Repair.SYSTEM.value)
    if edits := repairs.mend_arguments(request.history):
        request = request.edited(edits)
        changes.append("repair:arguments")
    if Repair.PAIRS in wanted and not request.is_hosted and (edits := repairs.pair_calls(request.history)):
        request = request.edited(edits)
        changes.append(Repair.PAIRS.value)
    return request, changes


def _filter(request: Request, rules: tuple[Rule, ...], model: Model) -> tuple[Request, list[str]]:
    # llama-server ends a stream with `timings`, which hold the same counts as its usage.
    filtered, applied = (request if model.survey.is_llama else request.asking_for_usage()).filtered(rules)
    asks_for_usage = filtered.reports_usage and not request.reports_usage
    return filtered, [*["ask:usage"] * asks_for_usage, *map(str, applied)]


def _fitter(
    job: Job,
    server: Server,
    model: Model,
    known: _Known,
    cures: Cures,
    ask: Callable[[Prompt], Awaitable[str | None]],
) -> Fitter:
    route, conversation = job.route, job.conversation
    return Fitter(
        policy=route.policy,
        calibration=model.calibrations[route.settings.tokenizer],
        cuts=job.cuts,
        scope=(model.name, known.stated.window, known.stated.prompt),
        window=known.limits.window,
        cap=known.cap,
        raised_reserve=max(conversation.raised_reserve, cures.reserve),
        anchor=cures.anchor or conversation.anchor,
        is_contended=model.pool.is_shared,
        count_exactly=partial(server.count, model, headers=job.headers),
        ask=ask if route.settings.summarize and not job.settings.dry_run else None,
    )


def _cap(job: Job, model: Model, prompt: Prompt, known: _Known, cures: Cures) -> tuple[Request, list[str]]:
    request, limits, limit = prompt.request, known.limits, known.cap
    if limit:
        is_imposed = (
            limits.window != known.stated.window or limits.window == job.route.settings.context_window
        )
        limit = cap_for_window(
            limit, prompt, limits, is_cautious=cures.is_cap_cautious, is_imposed=is_imposed
        )
    if model.pool.is_shared:
        share = model.pool.share(job.conversation.id, time.monotonic())
        if (each := cap_for_shared_cache(prompt, share)) is not None:
            limit = least(limit, limits.cap.lower(each) if limits.cap else each)
    capped = request if limit is None else request.capped(limit)
    if capped is request:
        return request, []
    change = f"cap:{request.cap or 'none'}>{capped.cap}"
    if request.cap is not None:
        return capped, [change]
    # The filter has not seen this field, and the model may know it by another name.
    capped, applied = capped.filtered(known.rules)
    return capped, [change, *map(str, applied)]


def _cut_changes(prompt: Prompt) -> Iterator[str]:
    if prompt.compacted_from is not None:
        yield f"compact:{prompt.compacted_from}>{prompt.count.tokens}"
    yield from prompt.cut.changes


def _warn_if_crowded(job: Job, model: Model, prompt: Prompt, known: _Known) -> None:
    budget = prompt.budget
    if budget and budget.is_crowded and budget.window == known.stated.window and model.should_warn("crowded"):
        log.warning(
            "route %s: an agent's system prompt and tools take %d tokens of a %d window, which leaves too "
            "little to work in; a window of %d would do",
            *(job.route.name, budget.fixed, budget.window, budget.window_that_would_do(job.route.policy)),
        )
