"""The model list: every model that has a route, with the window that an agent should assume.

What a server shows only on paths of its own is added to its entries, in the fields that OpenRouter and
llama-server use for it. No model is loaded.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace

from proxy.dialects.jsontree import Json, try_parse
from proxy.errors import Failure, unavailable
from proxy.gateway.failover import with_failover
from proxy.settings import Settings
from proxy.upstream.failover import Failover
from proxy.upstream.kinds import GENERIC, ModelCard
from proxy.upstream.kinds.base import card_of, entries_in, listed_as
from proxy.upstream.link import Answer, Headers
from proxy.upstream.probe import Inconclusive, Probe
from proxy.upstream.route import Route
from proxy.upstream.router import Router
from proxy.upstream.server import Server

_ASK_SECONDS = 10
_UNAVAILABLE = {"status": {"value": "unavailable"}}


async def all_models(settings: Settings, router: Router, client_headers: Headers, query: str) -> Answer:
    """List the models of all routes.

    With one route, the upstream's other fields are kept. With several, a route whose upstream is down is
    listed by the names in its settings.
    """
    if len(router.routes) == 1:
        route = next(iter(router.routes.values()))
        answer, cards = await _ask(settings, route, client_headers, query)
        listing = try_parse(answer.body) if answer.status == 200 else None
        if listing is None:
            return replace(answer, body=route.redacted(answer.body))
        listing["data"] = _entries(router, route, listing, cards)
        return replace(answer, body=json.dumps(listing).encode())

    async def entries(route: Route) -> list[Json]:
        with suppress(Failure):
            answer, cards = await _ask(settings, route, client_headers, query)
            if answer.status != 401 and answer.status < 500:
                return _entries(router, route, try_parse(answer.body) or {}, cards)
        return [entry | _UNAVAILABLE for entry in _entries(router, route, {}, {})]

    data = [
        entry for listed in await asyncio.gather(*map(entries, router.routes.values())) for entry in listed
    ]
    return Answer(
        200, [(b"content-type", b"application/json")], json.dumps({"object": "list", "data": data}).encode()
    )


def advertised_props(answer: Answer, window: int) -> Answer:
    """Put the advertised window into llama-server's `/props`, where some agents look for it."""
    props = try_parse(answer.body) or {}
    if not isinstance(defaults := props.get("default_generation_settings"), dict):
        return answer
    props["default_generation_settings"] = defaults | {"n_ctx": window}
    return replace(answer, body=json.dumps(props).encode())


async def _ask(
    settings: Settings, route: Route, client_headers: Headers, query: str
) -> tuple[Answer, dict[str, ModelCard]]:
    """Fetch the upstream's model list, and what its other paths say of each model."""
    headers = route.headers(client_headers, as_api_key=b"anthropic-version" in dict(client_headers))
    cards: dict[str, ModelCard] = {}

    async def ask(server: Server) -> Answer:
        nonlocal cards
        probe, kind, cards = Probe(server.link, headers, seconds=_ASK_SECONDS), server.kind, {}
        with suppress(Inconclusive):
            kind = await server.discovery.identify(probe)
            cards = {} if kind is GENERIC else await kind.cards(probe)
        try:
            return await kind.listing(probe, query)
        except Inconclusive:
            raise unavailable(f"The upstream at {server.link.root} did not list its models.") from None

    answer = await with_failover(Failover(settings, route, sender=object()), headers, ask)
    assert answer
    return answer, cards


def _entries(router: Router, route: Route, listing: Json, cards: dict[str, ModelCard]) -> list[Json]:
    listed = entries_in(listing)
    # A server with one model answers to any name.
    only = next(iter(listed)) if len(listed) == 1 else ""
    entries = []
    for name in dict.fromkeys([*listed, *route.settings.named_models, *route.settings.aliases]):
        if router.find(name) is route:
            model = route.upstream_name(name)
            source = model if model in listed else listed_as(model, listed) or only
            entry = listed.get(source, {"object": "model", "owned_by": route.name}) | {"id": name}
            entries.append(
                _with_card(entry, _completed_card(route, model, cards.get(source) or card_of(entry)))
            )
    return entries


def _completed_card(route: Route, name: str, card: ModelCard) -> ModelCard:
    """Complete a card with what the settings say, and what requests for the model have shown."""
    if known := route.place().models.get(name):
        window = card.window or known.widest_limits(None).window
        images = known.survey.takes_images if card.takes_images is None else card.takes_images
        card = replace(card, window=window, takes_images=images)
    return replace(
        card, window=route.settings.advertised_window or route.settings.context_window or card.window
    )


def _with_card(entry: Json, card: ModelCard) -> Json:
    """Add the card's facts to an entry. Of the entry's own fields, only the window is ever replaced."""
    added: Json = {}
    if card.is_loaded is not None:
        added["status"] = {"value": "loaded" if card.is_loaded else "unloaded"}
    if card.is_for_embeddings:
        added["architecture"] = {"output_modalities": ["embeddings"]}
    elif card.takes_images != card_of(entry).takes_images:
        added["architecture"] = {"input_modalities": ["text", "image"] if card.takes_images else ["text"]}
    window = {"context_length": card.window} if card.window else {}
    return entry | {name: value for name, value in added.items() if name not in entry} | window
