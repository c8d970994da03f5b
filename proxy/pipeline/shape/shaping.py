"""Shaping a request into an attempt: repair its history, filter its parameters, fit it and cap it.

Shaping works from the `EffectiveLimits`, and leaves all learning to the commit phase.
"""

import logging
from collections.abc import Awaitable, Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from proxy.budget.calibration import Count
from proxy.budget.limits import least
from proxy.dialects.plain_tools import ClientForms, with_plain_tools
from proxy.dialects.request import Request
from proxy.param_filter import Rule
from proxy.pipeline.attempt import Adjustments, Attempt, Job
from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.pipeline.mending import Mending
from proxy.pipeline.prompt import Prompt
from proxy.pipeline.shape.capping import reply_room, with_cap
from proxy.pipeline.shape.effective_limits import EffectiveLimits
from proxy.pipeline.shape.fitting import Fitter
from proxy.pipeline.shape.measuring import Meter
from proxy.pipeline.shape.suffix import suffix_for
from proxy.pipeline.shape.summary import with_short_thought
from proxy.recovery.repairs import Repair, repaired, table
from proxy.reply.draft import Draft
from proxy.settings.overruled import overruled
from proxy.upstream.model import Model
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")

OnWait = Callable[[], object]
Ask = Callable[[Job], Awaitable[str | None]]
"""Runs a request of our own, and gives the model's answer if there is one."""


async def shape(
    job: Job, server: Server, plan: AttemptPlan, earlier: Attempt | None, on_wait: OnWait, ask: Ask | None
) -> Attempt | None:
    """The next attempt, or None if this server can't make the plan's retry. Raises a Failure.

    `on_wait` is called before a step that may take minutes.
    """
    model, retry = server.model(job.request.model), plan.retry
    model.size_pool(job.route.settings.context_window)
    begun = plan.draft or (retry.draft if retry else None)
    request, forms, translated = _translate(job.request, model)
    mending = Mending.of(request, forms, job.route.settings, model)
    draft = begun or Draft(frozenset(mending.tools.schemas))
    effective = EffectiveLimits.of(job, model, plan.adjustments)
    request, repairs = _repair(request, effective)
    request, filtered = _filter(request, effective.rules, model)
    suffix = await suffix_for(request, draft, mending, model.traits, server.llama(model, job.headers))
    if suffix is None:
        return None
    if plan.is_resumed:  # the stream that was interrupted gave no count
        suffix.draft.spent = max(suffix.draft.spent, suffix.carried_tokens)
    effective = effective.after_writing(suffix.draft.spent)
    summarizer = _Summarizer(job, server, on_wait, ask) if ask and job.route.settings.summarize else None
    meter = replace(
        _meter(job, server, effective),
        can_continue=mending.can_continue,
        suffix=suffix.tokens,
        needed=retry.needs_files if retry else frozenset(),
    )
    confirm = partial(_confirm_the_window, job, server, model, on_wait)
    try:
        prompt = await Fitter(meter, job.cuts, _scope(job, effective), summarizer, confirm).fit(request)
    except _ServerChanged:
        return await shape(job, server, plan, earlier, on_wait, ask)
    prompt = await _unless_too_long(meter, prompt, effective)
    _warn_about_the_window(job, prompt, effective)
    has_summary = bool(summarizer and summarizer.has_answered)
    if earlier and earlier.prompt.compacted_from is not None and prompt.cut:
        # To the client, a cut that an earlier attempt made is as new as one that this attempt made.
        prompt = replace(prompt, compacted_from=earlier.prompt.compacted_from)
        has_summary = has_summary or "summary" in earlier.changes
    capped, lowered = with_cap(job, prompt, effective)
    if prompt.cut and (again := [one for one in effective.repairs if one.flaw.may_come_from_a_cut]):
        capped, after_cut = repaired(capped, again)
        repairs += [name for name in after_cut if name not in repairs]
    changes = (
        *(["alias"] if job.is_aliased else []),
        *translated,
        *repairs,
        *filtered,
        *(["summary"] if has_summary else []),
        *_cut_changes(prompt),
        *lowered,
        *(f"dropped:{drop.name}" for drop in effective.dropped),
    )
    room = reply_room(prompt, capped)
    wants_stream = mending.needs_stream(capped, effective.cap) and not plan.adjustments.is_unstreamed
    if wants_stream or (draft.is_carried and not capped.streams):
        capped, changes = capped.streamed(), (*changes, "ask:stream")
    return Attempt(
        model=model,
        adjustments=plan.adjustments,
        limits=effective.limits,
        prompt=prompt,
        request=suffix.after(capped),
        wanted_cap=effective.cap,
        room=room,
        changes=changes,
        mending=mending,
        retry=retry,
        draft=suffix.draft,
        carried_tokens=suffix.carried_tokens,
        is_resumed=plan.is_resumed,
    )


async def unchanged(job: Job, server: Server) -> Attempt:
    """The request as it came, for a dry run."""
    effective = EffectiveLimits.of(job, server.model(job.request.model), Adjustments())
    meter = replace(_meter(job, server, effective), window=None, input_limit=None)
    prompt = await Fitter(meter, job.cuts).fit(job.request)
    return Attempt(effective.model, effective.adjustments, effective.limits, prompt, prompt.request)


@dataclass
class _Summarizer:
    job: Job
    server: Server
    on_wait: OnWait
    ask: Ask
    has_answered: bool = False

    async def __call__(self, question: Prompt) -> str | None:
        self.on_wait()
        request = question.request
        if self.server.model(request.model).traits.takes_any_cap:
            request = with_short_thought(request)
        answer = await self.ask(replace(self.job, request=request, only_on=self.server))
        self.has_answered = bool(answer)
        return answer


def _translate(request: Request, model: Model) -> tuple[Request, ClientForms, list[str]]:
    return with_plain_tools(request) if model.traits.knows_only_functions else (request, ClientForms(), [])


def _repair(request: Request, effective: EffectiveLimits) -> tuple[Request, list[str]]:
    """Make the known repairs, and the two that need no refusal first.

    Claude Code's billing line is left alone for a provider, since Anthropic reads it.
    """
    unasked = [table.BROKEN_ARGUMENTS, *[table.BILLING_LINE] * effective.model.traits.runs_its_own_model]
    return repaired(request, effective.repairs.union(map(Repair, unasked)))


def _filter(request: Request, rules: tuple[Rule, ...], model: Model) -> tuple[Request, list[str]]:
    with_usage = request if model.traits.always_reports_usage else request.asking_for_usage()
    filtered, applied = with_usage.filtered(rules)
    asks_for_usage = filtered.reports_usage and not request.reports_usage
    return filtered, [*["ask:usage"] * asks_for_usage, *map(str, applied)]


def _scope(job: Job, effective: EffectiveLimits) -> Hashable:
    """Who shares this request's cuts. One that a guess has forced is its conversation's alone."""
    is_guessed = effective.guessed.window or effective.guessed.prompt
    owner = (job.account_id, job.conversation.id) if is_guessed else None
    return effective.model.name, effective.stated.window, effective.stated.prompt, owner


def _meter(job: Job, server: Server, effective: EffectiveLimits) -> Meter:
    route, conversation, model, adjustments = (
        job.route,
        job.conversation,
        effective.model,
        effective.adjustments,
    )
    return Meter(
        policy=route.policy,
        calibration=model.calibrations[route.settings.tokenizer],
        window=None if job.is_our_own else effective.limits.window,
        input_limit=None if job.is_our_own else effective.limits.prompt,
        cap=effective.cap,
        raised_reserve=max(conversation.raised_reserve, adjustments.reserve),
        anchor=adjustments.anchor or conversation.anchor,
        media_cost=adjustments.media_cost,
        shares_cache=model.pool.cache.may_be_shared,
        count_exactly=partial(server.count, model, headers=job.headers),
    )


class _ServerChanged(Exception):
    pass


async def _confirm_the_window(job: Job, server: Server, model: Model, on_wait: OnWait) -> None:
    """A cut is not undone, so first make sure that the server has not been restarted with another window."""
    if model.traits.enforces_its_window:
        known = model.survey
        await server.probe(model, job.account_id, job.headers, on_wait, now=True)
        if model.survey != known:
            raise _ServerChanged


async def _unless_too_long(meter: Meter, prompt: Prompt, effective: EffectiveLimits) -> Prompt:
    """Refuse the prompt if an exact count is above a stated limit. On any guess, the upstream decides."""
    limit = least(effective.stated.window, effective.stated.prompt)
    if not (limit and prompt.budget and prompt.count.tokens >= limit):
        return prompt
    can_be_counted = not (prompt.count.is_exact or prompt.request.history.media)
    if can_be_counted and (exact := await meter.exact_count(prompt.request)):
        prompt = replace(prompt, count=Count(exact))
    if prompt.count.is_exact and prompt.count.tokens >= limit:
        raise prompt.refusal(meter.policy, limit)
    return prompt


def _cut_changes(prompt: Prompt) -> Iterator[str]:
    if prompt.compacted_from is not None:
        yield f"compact:{prompt.compacted_from}>{prompt.count.tokens}"
    yield from prompt.cut.changes


def _warn_about_the_window(job: Job, prompt: Prompt, effective: EffectiveLimits) -> None:
    budget, model = prompt.budget, effective.model
    if not budget or budget.window != effective.stated.window:
        return
    for name, sentence in overruled(job.route.settings, budget.window, budget.fixed).items():
        if model.should_warn(f"{job.route.name}.{name}"):
            log.warning("route %s: %s", job.route.name, sentence)
    if budget.is_crowded and model.should_warn("crowded"):
        log.warning(
            "route %s: an agent's system prompt and tools take %d tokens of a %d window, which leaves too "
            "little to work in; a window of %d would do",
            *(job.route.name, budget.fixed, budget.window, budget.window_that_would_do(job.route.policy)),
        )
