"""The phases that shape a request before it is sent: repair, filter, budget and compact."""

import logging
from functools import partial

from proxy.dialects.request import Request
from proxy.history import repair as repairs
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.fitting import Fitter, Prompt, is_over
from proxy.pipeline.sending import ask_aside
from proxy.upstream.model import Repair

log = logging.getLogger("elbowroom")


def repair(exchange: Exchange) -> Request:
    request = exchange.request
    wanted = exchange.model.repairs | exchange.trial.repairs
    if Repair.TEXT in wanted and any(entry.broken_text for entry in request.history.everything):
        request = request.with_whole_text()
        exchange.changed(Repair.TEXT.value)
    if Repair.SYSTEM in wanted and (joined := request.with_one_system_message()) is not request:
        request = joined
        exchange.changed(Repair.SYSTEM.value)
    if edits := repairs.mend_arguments(request.history):
        request = request.edited(edits)
        exchange.changed("repair:arguments")
    if Repair.PAIRS in wanted and not request.is_hosted and (edits := repairs.pair_calls(request.history)):
        request = request.edited(edits)
        exchange.changed(Repair.PAIRS.value)
    return request


def filter_parameters(exchange: Exchange, request: Request) -> Request:
    filtered, applied = request.asking_for_usage().filtered(exchange.rules)
    if filtered.reports_usage and not request.reports_usage:
        exchange.changed("ask:usage")
    for rule in applied:
        exchange.changed(str(rule))
    return filtered


async def fit(exchange: Exchange, request: Request) -> Prompt:
    """Budget the request, and compact it if it is over."""
    model = exchange.model
    fitter = _fitter(exchange)
    prompt = await fitter.recall(request)
    if is_over(prompt) and model.survey.is_llama:
        # A cut is not undone, so first make sure that the window is still what it was.
        await exchange.route.refresh(model, exchange.headers, now=True)
        if model.epoch != fitter.scope:
            fitter = _fitter(exchange)
            prompt = await fitter.recall(request)
    _warn_if_crowded(exchange, prompt)
    if is_over(prompt):
        prompt = await fitter.compact(request, prompt)
    _name_the_cut(exchange, prompt)
    exchange.conversation.budget = prompt.budget
    exchange.outcome.planned(prompt)
    return prompt


def _fitter(exchange: Exchange) -> Fitter:
    route, model, conversation = exchange.route, exchange.model, exchange.conversation
    summarizes = route.settings.summarize and not exchange.settings.dry_run
    return Fitter(
        policy=route.policy,
        calibration=model.calibration,
        cuts=exchange.cuts,
        scope=model.epoch,
        window=exchange.window,
        cap=exchange.cap,
        raised_reserve=conversation.raised_reserve,
        anchor=exchange.trial.anchor or conversation.anchor,
        is_contended=model.pool.is_shared,
        count_exactly=partial(route.count, model, headers=exchange.headers),
        ask=partial(ask_aside, exchange) if summarizes else None,
    )


def _name_the_cut(exchange: Exchange, prompt: Prompt) -> None:
    if prompt.compacted_from is not None:
        exchange.changed(f"compact:{prompt.compacted_from}>{prompt.count.tokens}")
    if prompt.cut.start:
        exchange.changed(f"cut:{prompt.cut.start}")
    if prompt.cut.clips:
        exchange.changed(f"shorten:{len(prompt.cut.clips)}")


def _warn_if_crowded(exchange: Exchange, prompt: Prompt) -> None:
    budget = prompt.budget
    if budget and budget.is_crowded and exchange.trial.window is None and exchange.model.is_news("crowded"):
        log.warning(
            "route %s: an agent's system prompt and tools take %d tokens of a %d window, which leaves too "
            "little to work in; a window of %d would do",
            *(
                exchange.route.name,
                budget.fixed,
                budget.window,
                budget.window_that_would_do(exchange.route.policy),
            ),
        )
