"""A route as status.json shows it: its servers' health, its requests, and what is known of its models."""

from collections.abc import Sequence
from statistics import median

from proxy.names import shortened
from proxy.param_filter import Rule
from proxy.recovery.repairs import Repair
from proxy.status import schema
from proxy.status.phases import RequestState
from proxy.upstream.model import Model
from proxy.upstream.route import Route
from proxy.upstream.server import Server


def describe(route: Route, all_requests: Sequence[RequestState]) -> schema.Upstream:
    # Routes to one server share its queue, so a route's figures are counted from its own requests.
    requests = [state for state in all_requests if state.request.route == route.name]
    running = sum(state.is_running for state in requests)
    # Plain completions belong to no conversation, so only their claims show them.
    plain_running = sum(claim.owner is route for pool in route.pools for claim in pool.running)
    plain_waiting = sum(claim.owner is route for pool in route.pools for claim in pool.waiting)
    models = [(server, model) for server in route.servers for model in _models(route, server)]
    models.sort(key=lambda pair: -len(pair[1].errors))  # the most used first
    return schema.Upstream(
        route=route.name,
        url=route.place().link.root,
        servers=[_server(route, server) for server in route.servers],
        running=running + plain_running,
        waiting=len(requests) - running + plain_waiting,
        models=[_model(route, server, model, requests) for server, model in models],
    )


def _models(route: Route, server: Server) -> list[Model]:
    return [model for model in server.models.values() if route.name in model.routes]


def _server(route: Route, server: Server) -> schema.Server:
    health = server.health
    advice = {each.cause: each.sentence for model in _models(route, server) for each in model.advice}
    return schema.Server(
        url=server.link.root,
        health="unknown" if health.since is None else "up" if health.is_up else "down",
        fault=health.fault,
        since=health.since,
        last_known=health.last_known,
        advice=[schema.Advice(cause, sentence) for cause, sentence in advice.items()],
    )


def _model(route: Route, server: Server, model: Model, requests: Sequence[RequestState]) -> schema.Model:
    pool, configured = model.pool, route.settings.context_window
    limits = model.widest_limits(configured)
    source = _window_source(limits.window, configured, model.survey.window)
    claims = [state.claim for state in requests if state.claim and state.model is model]
    # A plain completion's claim names no model, so it is shown with the first model that uses its cache.
    if model is next(each for each in _models(route, server) if each.pool is pool):
        claims += (claim for claim in pool.running if claim.owner is route)
    return schema.Model(
        name=shortened(model.name),
        server=server.link.root,
        window=limits.window,
        window_source=source,
        may_have_changed=source == "discovered" and _window_predates_outage(server, model),
        reply_limit=limits.cap.allowed if limits.cap else None,
        slots=model.survey.slots or pool.slots,
        kv_cache="shared" if pool.is_shared else "split" if pool.slots else None,
        is_kv_cache_proved=pool.cache.known is not None,
        capacity=pool.capacity if pool.is_shared else None,
        claimed=sum(claim.tokens_after(0) for claim in claims),
        estimate_error=_estimate_error(model),
        rules=list(dict.fromkeys(rule.describe() for _, rule in model.lessons.shared(Rule))),
        repairs=sorted({str(repair) for _, repair in model.lessons.shared(Repair)}),
    )


def _window_source(
    window: int | None, configured: int | None, discovered: int | None
) -> schema.WindowSource | None:
    if not window:
        return None
    if window == configured:
        return "configured"
    return "discovered" if window == discovered else "learned"


def _window_predates_outage(server: Server, model: Model) -> bool:
    outages = server.health.outages
    is_unasked = all(account.probed is None for account in model.accounts.values())
    return bool(outages) and is_unasked and server.discovery.looked_at < outages[-1].start


def _estimate_error(model: Model) -> schema.EstimateError:
    if not (errors := [abs(error) for error in model.errors]):
        return schema.EstimateError(samples=0)
    return schema.EstimateError(len(errors), median=round(median(errors), 4), worst=round(max(errors), 4))
