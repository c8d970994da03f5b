"""The phases that follow an answer: diagnosing a rejection, and learning from a reply."""

import logging
import time

from proxy.budget.calibration import is_far_below
from proxy.diagnosis import Loading, Overflow, PoolExhausted, diagnose
from proxy.dialects.base import Report
from proxy.errors import unavailable
from proxy.pipeline.conversations import Turn
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.sending import Outgoing
from proxy.upstream.relay import Rejection

log = logging.getLogger("elbowroom")

_AT_THE_WINDOW = 0.98


async def find_cure(exchange: Exchange, outgoing: Outgoing, rejection: Rejection) -> bool:
    """Put a cure for this rejection on trial. False if there is none."""
    sent, trial = outgoing.request, exchange.trial
    diagnosis = diagnose(rejection.answer.status, rejection.payload, sent.body, sent.dialect.fields)
    if isinstance(diagnosis, Loading):
        exchange.model.surveyed.clear()
        raise unavailable(f"The upstream at {exchange.route.link.root} is still loading its model.")
    if isinstance(diagnosis, Overflow) and exchange.model.survey.is_llama:
        await exchange.route.refresh(exchange.model, exchange.headers, now=True)
    if not trial.cure(diagnosis, exchange.model, outgoing.prompt, sent, time.monotonic()):
        return False
    exchange.outcome.causes.append(type(diagnosis).__name__)
    return True


def learn(exchange: Exchange, outgoing: Outgoing, report: Report) -> None:
    exchange.trial.teach(exchange.model, exchange.route.name, time.monotonic())
    sent, prompt = outgoing.request, outgoing.prompt
    if report.error:
        exchange.outcome.error = "upstream_error"
        if isinstance(diagnose(200, report.error, sent.body, sent.dialect.fields), PoolExhausted):
            exchange.model.pool.exhausted()
    if actual := _believed_size(exchange, outgoing, report):
        exchange.outcome.measured(actual, report)
        exchange.model.errors.append((prompt.estimate - actual) / actual)
        exchange.conversation.anchor = exchange.model.calibration.learn(sent.history, actual, exchange.window)
        exchange.trial.anchor = None
    cached = report.cached_tokens if actual else None
    exchange.conversation.record(
        Turn(actual or prompt.count.tokens, cached, prompt.compacted_from is not None)
    )


def _believed_size(exchange: Exchange, outgoing: Outgoing, report: Report) -> int | None:
    size, count, window = report.prompt_tokens, outgoing.prompt.count, exchange.window
    if not size or outgoing.request.is_hosted:
        return None
    if size > (2 * window if window else 8 * count.highest + 32768):
        return None
    if is_far_below(size, outgoing.request.history, count):
        if exchange.model.is_news("truncated"):
            log.warning(
                "route %s: the upstream counted %d tokens in a prompt of about %d. If it truncates prompts "
                "in silence, set context_window to its real window",
                *(exchange.route.name, size, count.tokens),
            )
        return None
    return size


def was_cut_off(exchange: Exchange, outgoing: Outgoing, report: Report) -> bool:
    """Whether the reply ran into the window or into a cap of ours. The client's own cap is its own affair."""
    budget, cap, written = outgoing.prompt.budget, outgoing.request.cap, report.reply_tokens
    if budget is None or report.hit_limit is False:
        return False
    is_ours = cap is not None and cap != exchange.cap
    if written is None:
        return bool(report.hit_limit) and (is_ours or cap is None)
    if cap is not None and written >= cap:
        return is_ours
    total = (report.prompt_tokens or outgoing.prompt.count.tokens) + written
    if report.hit_limit:
        return is_ours or total >= _AT_THE_WINDOW * budget.window
    return total >= budget.window
