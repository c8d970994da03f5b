"""The model list: every model that has a route, with the window that an agent should assume."""

import asyncio
import json
import time
from dataclasses import replace

from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, text_at, try_parse
from proxy.errors import Failure, unavailable
from proxy.upstream.discovery import window_of
from proxy.upstream.link import Answer, Dropped, Headers
from proxy.upstream.route import Route
from proxy.upstream.router import Router

_ASK_SECONDS = 10
_WILDCARDS = frozenset("*?[")


async def all_models(router: Router, client_headers: Headers, query: str) -> Answer:
    """One upstream's list keeps all that it holds. Of several, one that is down lists the route's names."""
    if len(router.routes) == 1:
        route = next(iter(router.routes.values()))
        answer = await _ask(route, client_headers, query)
        listing = try_parse(answer.body) if answer.status == 200 else None
        if listing is None:
            return replace(answer, body=route.redacted(answer.body))
        return replace(answer, body=json.dumps(listing | {"data": _entries(router, route, listing)}).encode())

    async def entries(route: Route) -> list[Json]:
        try:
            return _entries(router, route, try_parse((await _ask(route, client_headers, query)).body) or {})
        except Failure:
            return _entries(router, route, {})

    data = [
        entry for listed in await asyncio.gather(*map(entries, router.routes.values())) for entry in listed
    ]
    return Answer(
        200, [(b"content-type", b"application/json")], json.dumps({"object": "list", "data": data}).encode()
    )


def advertised_props(answer: Answer, window: int) -> Answer:
    """llama-server's `/props`, where some agents look first."""
    props = try_parse(answer.body) or {}
    if not isinstance(defaults := props.get("default_generation_settings"), dict):
        return answer
    props["default_generation_settings"] = defaults | {"n_ctx": window}
    return replace(answer, body=json.dumps(props).encode())


async def _ask(route: Route, client_headers: Headers, query: str) -> Answer:
    headers = route.headers(client_headers, anthropic=b"anthropic-version" in dict(client_headers))
    link = route.place().link
    try:
        async with asyncio.timeout(_ASK_SECONDS):
            return await link.fetch("GET", f"/v1/models{query}", headers)
    except (TimeoutError, Dropped):
        raise unavailable(f"The upstream at {link.root} did not list its models.") from None


def _entries(router: Router, route: Route, listing: Json) -> list[Json]:
    listed = {text_at(entry, "id"): entry for entry in objects(listing.get("data"))}
    named = [name for name in route.settings.models if not _WILDCARDS & set(name)]
    # A server with one model answers to any name.
    unlisted = (
        next(iter(listed.values())) if len(listed) == 1 else {"object": "model", "owned_by": route.name}
    )
    entries = []
    for name in dict.fromkeys([*listed, *named, *route.settings.aliases]):
        if router.find(name) is route:
            entry = listed.get(route.upstream_name(name), unlisted) | {"id": name}
            window = _window(route, route.upstream_name(name), entry)
            entries.append(entry | {"context_length": window} if window else entry)
    return entries


def _window(route: Route, name: str, entry: Json) -> int | None:
    configured = route.settings.advertised_window or route.settings.context_window
    known = route.place().models.get(name)
    return (
        configured
        or window_of(entry)
        or (known.widest_limits(None, time.monotonic()).window if known else None)
    )
