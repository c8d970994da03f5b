"""A route as JSON: its servers' health, its own requests, and what is known of its models."""

from collections.abc import Sequence
from statistics import median

from proxy.dialects.jsontree import Json
from proxy.names import shortened
from proxy.param_filter import Rule
from proxy.recovery.repairs import Repair
from proxy.status.phases import Standing
from proxy.upstream.model import Model
from proxy.upstream.route import Route
from proxy.upstream.server import Server


def describe(route: Route, requests: Sequence[Standing]) -> Json:
    """Routes to one server share its queue, so a route's figures come from its requests."""
    own = [standing for standing in requests if standing.request.route == route.name]
    running = sum(standing.is_running for standing in own)
    # Plain completions belong to no conversation, so only their claims show them.
    plain_running = sum(claim.owner is route for pool in route.pools for claim in pool.running)
    plain_waiting = sum(claim.owner is route for pool in route.pools for claim in pool.waiting)
    models = [(server, model) for server in route.servers for model in _models(route, server)]
    models.sort(key=lambda pair: -len(pair[1].errors))
    return {
        "route": route.name,
        "url": route.place().link.root,
        "servers": [_server(route, server) for server in route.servers],
        "running": running + plain_running,
        "waiting": len(own) - running + plain_waiting,
        "models": [_model(route, server, model, own) for server, model in models],
    }


def _models(route: Route, server: Server) -> list[Model]:
    return [model for model in server.models.values() if route.name in model.routes]


def _server(route: Route, server: Server) -> Json:
    health = server.health
    advice = {each.cause: each.sentence for model in _models(route, server) for each in model.advice}
    return {
        "url": server.link.root,
        "health": "unknown" if health.since is None else "up" if health.is_up else "down",
        "fault": health.fault,
        "since": health.since and round(health.since, 1),
        "last_known": health.last_known and round(health.last_known, 1),
        "advice": [{"cause": cause, "text": sentence} for cause, sentence in advice.items()],
    }


def _may_have_changed(server: Server, model: Model) -> bool:
    """Its server has been down, and has not given the window since."""
    outages = server.health.outages
    is_unasked = all(account.probed is None for account in model.accounts.values())
    return bool(outages) and is_unasked and server.looked_at < outages[-1].start


def _model(route: Route, server: Server, model: Model, requests: Sequence[Standing]) -> Json:
    pool, configured = model.pool, route.settings.context_window
    limits = model.widest_limits(configured)
    window, sources = limits.window, {model.survey.window: "discovered", configured: "configured"}
    source = sources.get(window, "learned") if window else None
    rules = (rule.describe() for _, rule in model.lessons.shared(Rule))
    claims = [each.claim for each in requests if each.claim and each.model is model]
    if model is next(each for each in _models(route, server) if each.pool is pool):
        claims += (claim for claim in pool.running if claim.owner is route)
    errors = [abs(error) for error in model.errors]
    return {
        "name": shortened(model.name),
        "server": server.link.root,
        "window": window,
        "window_source": source,
        "may_have_changed": source == "discovered" and _may_have_changed(server, model),
        "reply_limit": limits.cap.allowed if limits.cap else None,
        "slots": model.survey.slots or pool.slots,
        "kv_cache": "shared" if pool.is_shared else "split" if pool.slots else None,
        "capacity": pool.capacity if pool.is_shared else None,
        "claimed": sum(claim.held() for claim in claims),
        "estimate_error": {
            "samples": len(errors),
            "median": round(median(errors), 4) if errors else None,
            "worst": round(max(errors), 4) if errors else None,
        },
        "rules": list(dict.fromkeys(rules)),
        "repairs": sorted({str(repair) for _, repair in model.lessons.shared(Repair)}),
    }
