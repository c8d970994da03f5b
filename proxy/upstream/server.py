"""One upstream: the link to it, its models and their queues, and the probes that find out what it is.

Routes that name the same URL share one server.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from proxy.admission.pool import DEFAULT_SLOTS, CacheKind, Pool
from proxy.dialects.request import Request
from proxy.errors import Failure
from proxy.lru import LRU
from proxy.upstream import discovery
from proxy.upstream.discovery import CannotCount, Inconclusive, Survey, Unanswered
from proxy.upstream.link import Headers, Link
from proxy.upstream.model import Model

log = logging.getLogger("elbowroom")

_MODELS = 64
# llama-server is restarted with other flags all the time, and answers in a millisecond.
_FRESH_SECONDS = {"llama": 0.25, "unknown": 60, "listed": 600}
_FIRST_BACKOFF, _LONGEST_BACKOFF = 5, 300


class _Backoff:
    """A pause that doubles each time that a question goes unanswered."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._until = 0.0

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._until

    def extend(self) -> None:
        if self.is_over:  # questions that were asked together fail together
            self.seconds = min(2 * self.seconds or _FIRST_BACKOFF, _LONGEST_BACKOFF)
            self._until = time.monotonic() + self.seconds

    def reset(self) -> None:
        self.seconds = self._until = 0.0


class Server:
    def __init__(self, link: Link, max_queue: int) -> None:
        self.link = link
        self.kv_cache: CacheKind = "auto"
        self.route_names: list[str] = []
        self.models: LRU[str, Model] = LRU(_MODELS)
        self.pools: WeakValueDictionary[str | None, Pool] = WeakValueDictionary()
        """One for all models, or behind a router one for each."""
        self._max_queue = max_queue
        self._announced: Survey | None = None
        self._probes, self._counts = _Backoff(), _Backoff()
        self._retry: asyncio.Task[None] | None = None

    def model(self, name: str) -> Model:
        return self.models.get_or_add(name, lambda: Model(name, self._pool(None)))

    async def probe(
        self, model: Model, account_id: int, headers: Headers, on_load: Callable[[], object], *, now: bool
    ) -> None:
        """Follow a server that restarts with another window or model. `now` is for a sign of that.

        `on_load` is called before a wait for the model to load. Once a probe has timed out, no request waits
        for another until one has been answered.
        """
        known, probed = model.survey, model.account(account_id).probed
        fresh = _FRESH_SECONDS["llama" if known.is_llama else "listed" if known.window else "unknown"]
        if probed is not None and time.monotonic() - probed < fresh and not (now and known.is_llama):
            return
        if not self._probes.seconds:
            await self._probe(model, account_id, headers, on_load)
        elif self._probes.is_over and (self._retry is None or self._retry.done()):
            self._retry = asyncio.create_task(self._probe_again(model, account_id, headers))

    async def _probe(
        self, model: Model, account_id: int, headers: Headers, on_load: Callable[[], object]
    ) -> None:
        try:
            self._take(model, await discovery.survey(self.link, model.name, headers, on_load))
        except Unanswered:
            self._probes.extend()
            if not model.survey.window:
                with suppress(Inconclusive):
                    self._take(model, Survey(await discovery.listed_window(self.link, model.name, headers)))
        except Inconclusive:
            pass
        except Failure:
            model.expire_probes()
            raise
        else:
            self._probes.reset()
            model.account(account_id).probed = time.monotonic()

    async def _probe_again(self, model: Model, account_id: int, headers: Headers) -> None:
        with suppress(Failure):  # the request that goes to the server meanwhile meets it too
            await self._probe(model, account_id, headers, on_load=lambda: None)

    def _take(self, model: Model, found: Survey) -> None:
        # A client with a wrong key is shown less than the last one was, and that is no change of server.
        is_less = not found.window or (found.window == model.survey.window and not found.is_llama)
        if found == model.survey or is_less:
            return
        model.adopt(found)
        model.pool = self._pool(model.name if found.is_router else None)
        self.announce(found)

    def _pool(self, model: str | None) -> Pool:
        return self.pools.setdefault(model, Pool(self.kv_cache, self._max_queue))

    def announce(self, found: Survey) -> None:
        if found != self._announced:
            self._announced = found
            names = ", ".join(self.route_names)
            log.info("route %s: %s: %s", names, self.link.root, _describe(found, self.kv_cache))

    async def count(self, model: Model, request: Request, headers: Headers) -> int | None:
        """The server's own count of the prompt, if it can give one."""
        if not model.survey.is_llama or request.dialect.name in model.uncountable or not self._counts.is_over:
            return None
        try:
            tokens = await discovery.count(self.link, request, headers)
        except CannotCount:
            model.uncountable.add(request.dialect.name)
        except Unanswered:
            self._counts.extend()
        else:
            self._counts.reset()
            return tokens
        return None

    async def close(self) -> None:
        if self._retry:
            self._retry.cancel()
            await asyncio.wait([self._retry])
        await self.link.close()


def _describe(survey: Survey, kv_cache: str) -> str:
    if not survey.window:
        kind = "llama-server in router mode" if survey.is_router else "up"
        return f"{kind}; each model's window is looked up at its first request"
    if not survey.is_llama:
        return f"window {survey.window}, from the model list"
    found = f"llama-server, window {survey.window}, {survey.slots} slot{'s' * (survey.slots != 1)}"
    if kv_cache != "auto":
        return f"{found}, {kv_cache} KV cache as configured"
    if survey.slots == DEFAULT_SLOTS:
        return f'{found}, taken to share one KV cache; if it runs with -np 4, set kv_cache = "split"'
    if survey.slots == 1:
        return found
    return f'{found}, taken to split the KV cache; if it runs with -kvu, set kv_cache = "shared"'
