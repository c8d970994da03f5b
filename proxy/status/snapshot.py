"""The proxy's state at one moment, as the JSON that the status page draws.

It is read from what the pipeline keeps anyway, so a request pays nothing for it. It holds numbers and names,
and no prompt text or key. Names of agents and models are the clients' own text.
"""

import time
from statistics import median

from proxy.dialects.jsontree import Json
from proxy.pipeline.conversations import Conversation, Conversations
from proxy.upstream.model import Model
from proxy.upstream.route import Route
from proxy.upstream.router import Router

CONVERSATIONS_SHOWN = 50
_LONGEST_NAME = 80


def snapshot(router: Router, conversations: Conversations) -> Json:
    pools = {pool for route in router.routes.values() for pool in route.pools}
    states = {claim.conversation: "waiting" for pool in pools for claim in pool.waiting}
    states |= {claim.conversation: "running" for pool in pools for claim in pool.running}
    # One that has been in a long prefill is not the latest, and is the one that people look for.
    known = sorted(conversations.latest(), key=lambda conversation: conversation.id not in states)
    return {
        "upstreams": [_upstream(route) for route in router.routes.values()],
        "conversations_known": len(known),
        "conversations": [
            _conversation(conversation, states.get(conversation.id, "idle"))
            for conversation in known[:CONVERSATIONS_SHOWN]
        ],
    }


def _upstream(route: Route) -> Json:
    pools = route.pools
    models = sorted(route.models, key=lambda model: -len(model.errors))
    return {
        "route": route.name,
        "url": route.place().link.root,
        "running": sum(len(pool.running) for pool in pools),
        "waiting": sum(len(pool.waiting) for pool in pools),
        "models": [_model(model, route.settings.context_window) for model in models],
    }


def _model(model: Model, configured: int | None) -> Json:
    pool, accounts, limits = (
        model.pool,
        model.accounts.values(),
        model.widest_limits(configured, time.monotonic()),
    )
    window, sources = limits.window, {model.survey.window: "discovered", configured: "configured"}
    rules = (rule.describe() for account in accounts for rule in account.rules.active())
    errors = [abs(error) for error in model.errors]
    return {
        "name": model.name[:_LONGEST_NAME],
        "window": window,
        "window_source": sources.get(window, "learned") if window else None,
        "reply_limit": limits.cap.allowed if limits.cap else None,
        "slots": pool.slots,
        "kv_cache": "shared" if pool.is_shared else "split" if pool.slots else None,
        "capacity": pool.capacity if pool.is_shared else None,
        "claimed": pool.claimed,
        "estimate_error": {
            "samples": len(errors),
            "median": round(median(errors), 4) if errors else None,
            "worst": round(max(errors), 4) if errors else None,
        },
        "rules": list(dict.fromkeys(rules)),
        "repairs": sorted(
            {str(repair) for account in accounts for repair in account.repairs.active(time.monotonic())}
        ),
    }


def _conversation(conversation: Conversation, state: str) -> Json:
    budget, turns = conversation.budget, conversation.turns
    prompt = turns[-1].prompt if turns else None
    # The fixed part is an estimate, and the prompt is a measurement.
    fixed = min(budget.fixed, prompt or budget.fixed) if budget else None
    return {
        "id": conversation.id,
        "agent": conversation.agent,
        "route": conversation.route,
        "model": conversation.model[:_LONGEST_NAME],
        "state": state,
        "seconds_ago": max(round(time.time() - conversation.last_seen), 0),
        "window": budget.window if budget else None,
        "trigger": budget.trigger if budget else None,
        "reserve": budget.reserve if budget else None,
        "prompt": prompt,
        "fixed": fixed,
        "history": None if prompt is None or fixed is None else prompt - fixed,
        "turn_count": conversation.turn_count,
        "turns": [
            {"prompt": turn.prompt, "cached": turn.cached, "compacted": turn.compacted} for turn in turns
        ],
    }
