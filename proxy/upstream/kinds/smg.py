"""SMG, the Shepherd Model Gateway: a router in front of a fleet of servers, which it calls workers.

Its model list has no windows, so they are read from its list of workers, or else from each worker's own
model list. A conversation may land on any worker, so a model's window is the smallest among them.
"""

import asyncio
import ipaddress
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, count_at, text_at
from proxy.errors import Failure
from proxy.upstream.kinds.base import ModelCard, ServerKind, Survey, window_in
from proxy.upstream.link import Answer, Link
from proxy.upstream.probe import Inconclusive, Probe
from proxy.upstream.traits import OWN_MODEL

_WORKER_SECONDS = 2
_ERROR_CODE = b"x-smg-error-code"
_NO_WORKER = (b"call_upstream_connection_failed", b"no_available_workers")


class SMG(ServerKind):
    name = "SMG"
    traits = OWN_MODEL
    health_path = "/readiness"  # its /health is 200 even with no worker
    routing_header = b"x-smg-routing-key"
    how_to_enlarge = "Give each of SMG's workers a window of {}"

    async def recognise(self, probe: Probe) -> bool:
        """An SMG that leads to a provider is not recognised, so that it is treated as a provider."""
        return _ERROR_CODE in dict((await probe.fetch("/props")).headers) and all(
            entry.get("owned_by") == "self_hosted" for entry in (await self.entries(probe)).values()
        )

    async def cards(self, probe: Probe) -> dict[str, ModelCard]:
        cards = await super().cards(probe)
        workers = objects((await probe.get("/workers")).get("workers"))
        by_worker = await asyncio.gather(*(_windows(worker, probe.link) for worker in workers))
        for name, card in cards.items():
            known = filter(None, (windows.get(name) for windows in by_worker))
            cards[name] = replace(card, window=min(known, default=card.window))
        return cards

    async def survey(self, probe: Probe, model: str, known: Survey) -> Survey:
        if not (cards := await self.cards(probe)):
            raise Inconclusive  # it has no worker yet
        return Survey(window_in(cards, model), shares_cache=False)

    def reports_outage(self, answer: Answer) -> bool:
        """SMG gives these codes after trying its other workers. Its readiness lags minutes behind."""
        return dict(answer.headers).get(_ERROR_CODE) in _NO_WORKER


async def _windows(worker: Json, gateway: Link) -> dict[str, int | None]:
    """The window of each model that this worker serves."""
    windows = {
        text_at(model, "id"): count_at(model, "context_length") for model in objects(worker.get("models"))
    }
    if all(windows.values()) or not may_ask(url := text_at(worker, "url"), gateway):
        return windows
    link = Link(url)
    try:
        with suppress(Failure, Inconclusive):
            cards = await ServerKind().cards(Probe(link, [], seconds=_WORKER_SECONDS))  # with no key
            return {name: window or window_in(cards, name) for name, window in windows.items()}
    finally:
        await link.close()
    return windows


def may_ask(worker: str, gateway: Link) -> bool:
    """Whether a worker's URL can be used from here. Another machine's loopback address can't."""
    try:
        parts = urlsplit(worker)
    except ValueError:
        return False
    if parts.scheme not in ("http", "https") or not parts.hostname:
        return False
    return not _is_local(parts.hostname) or _is_local(urlsplit(gateway.root).hostname or "")


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified or address.is_link_local
