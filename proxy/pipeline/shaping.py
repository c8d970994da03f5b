"""Shaping a request into an attempt: repair, filter, budget and compact, cap.

It works from the attempt's `terms`, and leaves the learning to the commit.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from proxy.budget.limits import least
from proxy.dialects.request import Request
from proxy.param_filter import Rule
from proxy.pipeline.attempt import Attempt, Cures, Job
from proxy.pipeline.capping import reply_room, with_cap
from proxy.pipeline.fitting import Fitter
from proxy.pipeline.prefill import should_ask_in_stream
from proxy.pipeline.prompt import Prompt
from proxy.pipeline.queueing import read_progress
from proxy.pipeline.sending import ask_for_summary
from proxy.pipeline.terms import Terms
from proxy.repairs import Repair, repaired, table
from proxy.upstream.kinds import GENERIC
from proxy.upstream.kinds.anthropic import Anthropic
from proxy.upstream.model import Model, UnreportedCut
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")

OnWait = Callable[[], object]
Ask = Callable[[Prompt], Awaitable[str | None]]


async def shape(job: Job, server: Server, cures: Cures, earlier: Attempt | None, on_wait: OnWait) -> Attempt:
    """The next attempt. `on_wait` is called before a step that may take minutes. Raises a Failure."""
    model = server.model(job.request.model)
    model.size_pool(job.route.settings.context_window)
    terms = Terms.of(job, model, cures)
    request, repairs = _repair(job.request, terms, server)
    request, filtered = _filter(request, terms.rules, model)
    summarizer = _Summarizer(job, server, terms, on_wait)
    fitter = _fitter(job, server, terms, summarizer)
    prompt = await fitter.recall(request)
    if prompt.needs_cut and (survey := model.survey).is_llama:
        # A cut is not undone, so first make sure that the window is still what it was.
        await server.probe(model, job.account_id, job.headers, on_wait, now=True)
        if model.survey != survey:
            return await shape(job, server, cures, earlier, on_wait)
    if prompt.needs_cut:
        prompt = await _unless_too_long(fitter, await fitter.compact(request, prompt), terms)
    _warn_if_crowded(job, prompt, terms)
    has_summary = summarizer.has_answered
    early = model.unreported_cuts.get(job.conversation.id)
    if early and early.made_at == prompt.cut.made_at:
        prompt, has_summary = replace(prompt, compacted_from=early.compacted_from), early.has_summary
    if earlier and earlier.prompt.compacted_from is not None and prompt.cut:
        # To the client, a cut that an earlier attempt made is as new as one that this attempt made.
        prompt = replace(prompt, compacted_from=earlier.prompt.compacted_from)
        has_summary = has_summary or "summary" in earlier.changes
    capped, lowered = with_cap(job, prompt, terms)
    changes = (*["alias"] * job.is_aliased, *repairs, *filtered, *["summary"] * has_summary)
    changes += (*_cut_changes(prompt), *lowered)
    if not job.settings.dry_run and should_ask_in_stream(server, model, capped, prompt.count.tokens):
        capped, changes = capped.streamed(), (*changes, "ask:progress")
    room, progress = reply_room(prompt, capped), partial(read_progress, server, model, job.headers)
    return Attempt(model, cures, terms.limits, prompt, capped, terms.cap, room, changes, progress)


async def cut_early(job: Job, server: Server, share: float, ask: Ask) -> Prompt | None:
    """Cut an answered request as if only this share of its budget were there. None if it makes no new cut."""
    terms = Terms.of(job, server.model(job.request.model), Cures())
    request, _ = _repair(job.request, terms, server)
    request, _ = _filter(request, terms.rules, terms.model)
    policy = replace(job.route.policy, threshold=job.route.policy.threshold * share)
    fitter = replace(_fitter(job, server, terms, ask), policy=policy)
    current = await fitter.recall(request)
    if not (current.budget and current.needs_cut):
        return None
    # The next turn's room counts as reserve, or a small saving would be judged not worth a prefill.
    budget = replace(current.budget, reserve=current.budget.window - current.budget.trigger)
    prompt = await fitter.compact(request, replace(current, budget=budget))
    if prompt.compacted_from is None:
        return None
    has_summary = prompt.cut.summary_end != current.cut.summary_end
    unreported = UnreportedCut(prompt.cut.made_at, prompt.compacted_from, has_summary)
    terms.model.unreported_cuts[job.conversation.id] = unreported
    return prompt


async def unchanged(job: Job, server: Server) -> Attempt:
    """The request as it came, for a dry run."""
    terms = Terms.of(job, server.model(job.request.model), Cures())
    fitter = replace(_fitter(job, server, terms, None), window=None, input_limit=None)
    prompt = await fitter.recall(job.request)
    return Attempt(terms.model, terms.cures, terms.limits, prompt, prompt.request)


@dataclass
class _Summarizer:
    job: Job
    server: Server
    terms: Terms
    on_wait: OnWait
    has_answered: bool = False

    async def __call__(self, question: Prompt) -> str | None:
        self.on_wait()
        terms, request = self.terms, question.request
        progress = partial(read_progress, self.server, terms.model, self.job.headers)
        attempt = Attempt(
            terms.model,
            terms.cures,
            terms.limits,
            question,
            request,
            room=request.cap,
            read_progress=progress,
        )
        answer = await ask_for_summary(self.job, self.server, attempt)
        self.has_answered = bool(answer)
        return answer or None


def runs_its_own_model(server: Server, model: Model) -> bool:
    """False for a provider, and for a server of no known kind, which may be a gateway to one."""
    return model.survey.is_llama or not (server.kind is GENERIC or isinstance(server.kind, Anthropic))


def _repair(request: Request, terms: Terms, server: Server) -> tuple[Request, list[str]]:
    """Two repairs are made before any refusal. A provider gets the billing line, which Anthropic reads."""
    unasked = [table.BROKEN_ARGUMENTS, *[table.BILLING_LINE] * runs_its_own_model(server, terms.model)]
    return repaired(request, terms.repairs.union(map(Repair, unasked)))


def _filter(request: Request, rules: tuple[Rule, ...], model: Model) -> tuple[Request, list[str]]:
    # llama-server ends a stream with `timings`, which hold the same counts as its usage.
    filtered, applied = (request if model.survey.is_llama else request.asking_for_usage()).filtered(rules)
    asks_for_usage = filtered.reports_usage and not request.reports_usage
    return filtered, [*["ask:usage"] * asks_for_usage, *map(str, applied)]


def _fitter(job: Job, server: Server, terms: Terms, summarizer: Ask | None) -> Fitter:
    route, conversation, model, cures = job.route, job.conversation, terms.model, terms.cures
    # A cut that a guess has forced is its conversation's alone, and goes when the guess does.
    owner = (job.account_id, conversation.id) if terms.guessed.window or terms.guessed.prompt else None
    return Fitter(
        policy=route.policy,
        calibration=model.calibrations[route.settings.tokenizer],
        cuts=job.cuts,
        scope=(model.name, terms.stated.window, terms.stated.prompt, owner),
        window=terms.limits.window,
        input_limit=terms.limits.prompt,
        cap=terms.cap,
        raised_reserve=max(conversation.raised_reserve, cures.reserve),
        anchor=cures.anchor or conversation.anchor,
        media_cost=cures.media_cost,
        shares_cache=model.pool.is_shared,
        count_exactly=partial(server.count, model, headers=job.headers),
        summarize=summarizer if route.settings.summarize and not job.settings.dry_run else None,
    )


async def _unless_too_long(fitter: Fitter, prompt: Prompt, terms: Terms) -> Prompt:
    """Refuse only on an exact count and a stated limit. On any guess, the upstream has the last word."""
    limit = least(terms.stated.window, terms.stated.prompt)
    if limit and prompt.count.tokens >= limit:
        prompt = await fitter.confirmed(prompt)
        if prompt.count.is_exact and prompt.count.tokens >= limit:
            raise prompt.refusal(fitter.policy, limit)
    return prompt


def _cut_changes(prompt: Prompt) -> Iterator[str]:
    if prompt.compacted_from is not None:
        yield f"compact:{prompt.compacted_from}>{prompt.count.tokens}"
    yield from prompt.cut.changes


def _warn_if_crowded(job: Job, prompt: Prompt, terms: Terms) -> None:
    budget, model = prompt.budget, terms.model
    if budget and budget.is_crowded and budget.window == terms.stated.window and model.should_warn("crowded"):
        log.warning(
            "route %s: an agent's system prompt and tools take %d tokens of a %d window, which leaves too "
            "little to work in; a window of %d would do",
            *(job.route.name, budget.fixed, budget.window, budget.window_that_would_do(job.route.policy)),
        )
