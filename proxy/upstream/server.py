"""One upstream: the link to it, its models and their queues, and the probes that find out what it is.

Routes that name the same URL share one server.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from weakref import WeakKeyDictionary, WeakValueDictionary

from cachetools import TTLCache

from proxy.admission.cache_kind import CacheKind
from proxy.admission.pool import Pool
from proxy.cache_misses import CacheWatch
from proxy.dialects.request import Request
from proxy.errors import Failure
from proxy.lru import LRU
from proxy.upstream import counting
from proxy.upstream.account import account_id
from proxy.upstream.checks import Checks
from proxy.upstream.health import HANGS, REFUSES, UNHEARD, Health
from proxy.upstream.kinds import GENERIC, ServerKind, Survey, identify
from proxy.upstream.kinds.llama_server import LlamaServer
from proxy.upstream.link import Headers, Link
from proxy.upstream.llama import LlamaApi
from proxy.upstream.load import Load
from proxy.upstream.model import Model
from proxy.upstream.probe import Inconclusive, Probe, Unanswered

log = logging.getLogger("elbowroom")

_MODELS = 64
_CREDENTIALS = 256
_SENDERS, _HARM_SECONDS = 512, 300
# A local server is restarted with other settings all the time, and answers in a millisecond.
_FRESH_SECONDS = {"llama": 0.25, "volatile": 0.25, "local": 1, "unknown": 60, "listed": 600}
_GENERIC_SECONDS = 600  # finding that a server is of no particular kind takes it four questions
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
        self.kind = GENERIC
        self.kv_cache: CacheKind = "auto"
        self.route_names: list[str] = []
        self.models: LRU[str, Model] = LRU(_MODELS)
        self.pools: WeakValueDictionary[str | None, Pool] = WeakValueDictionary()
        """One for all models, or one for each if the server loads them on demand."""
        self.load = Load()
        self.looked_at = 0.0
        """When `look_again` last found a window, in Unix seconds."""
        self.health = Health(link.root, self._health_changed)
        self.checks = Checks(link, self.health, lambda: self.kind)
        self.failures: TTLCache[Hashable, list[float]] = TTLCache(_SENDERS, _HARM_SECONDS)
        """When it last failed each sender's requests, unless it has answered one of them since."""
        self.crashed_under: TTLCache[Hashable, bool] = TTLCache(_SENDERS, _HARM_SECONDS)
        """The senders whose requests it had when it went down."""
        link.on_unreachable = lambda: self.health.mark_down(REFUSES)
        link.on_work = self.checks.keep_watch
        self._max_queue = max_queue
        self._caches: WeakKeyDictionary[Pool, CacheWatch] = WeakKeyDictionary()
        self._announced: tuple[ServerKind, Survey] | None = None
        self._generic_until: LRU[int, float] = LRU(_CREDENTIALS)
        self._probes, self._counts = _Backoff(), _Backoff()
        self._list_waits = False
        """Its model list alone went unanswered, so it is never asked for that beside a request."""
        self._retry: asyncio.Task[None] | None = None

    @property
    def _is_local(self) -> bool:
        """No provider serves plain HTTP."""
        return self.link.root.startswith("http://")

    def model(self, name: str) -> Model:
        return self.models.get_or_add(name, lambda: Model(name, self._pool(None), lambda: self.kind))

    def known_window(self, name: str) -> int | None:
        """As the server last gave it, for this model or else for all. Nothing is asked."""
        if (model := self.models.get(name)) and model.survey.window:
            return model.survey.window
        return self._announced[1].window if self._announced and isinstance(self.kind, LlamaServer) else None

    async def log_identity(self, headers: Headers) -> None:
        """Say in the log what the server is, with no model named. Raises a Failure or Inconclusive."""
        kind = await self.identify(probe := Probe(self.link, headers))
        is_the_same_for_all = isinstance(kind, LlamaServer)
        self._announce(await kind.survey(probe, "", Survey()) if is_the_same_for_all else Survey())

    async def identify(self, probe: Probe) -> ServerKind:
        """The kind that the server shows itself to be to this probe's key."""
        credentials, now = account_id(probe.headers), time.monotonic()
        if self.kind is GENERIC and (
            not self._probes.is_over or now < self._generic_until.get(credentials, 0)
        ):
            return GENERIC
        kind = await identify(probe, self.kind)
        is_unwell = any(status == 429 or status >= 500 for status in probe.statuses)
        if kind is self.kind is GENERIC and not is_unwell:
            self._generic_until[credentials] = now + _GENERIC_SECONDS
        if kind is not GENERIC or not (is_unwell or probe.statuses & {401, 403}):
            self.kind = kind
        if probe.statuses and not is_unwell and self.health.outage in (None, *UNHEARD):
            self.health.mark_up()
        return kind

    def went_away(self) -> None:
        """Whatever answers next at this address may be of another kind."""
        self._generic_until.clear()

    def _health_changed(self) -> None:
        """It may be restarted as another server, so the next request asks what it is."""
        self.checks.note_change()
        self.went_away()
        self._probes.reset()
        self._counts.reset()
        may_restart = self.health.outage not in (None, HANGS) and self._is_local
        for model in self.models.values():
            if may_restart and not model.survey.window:
                model.adopt(model.survey)  # no probe would show that its errors no longer hold
            model.expire_probes()
        for pool in self.pools.values() if may_restart else ():
            pool.forget_server()

    async def probe(
        self, model: Model, account_id: int, headers: Headers, on_load: Callable[[], object], *, now: bool
    ) -> None:
        """Follow a server that restarts with another window or model. `now` is for a sign of that.

        `on_load` is called before a wait for the model to load. Once a probe has timed out, no request waits
        for another until one has been answered.
        """
        probed, source = model.account(account_id).probed, self._source(model.survey)
        is_due = probed is None or time.monotonic() - probed >= _FRESH_SECONDS[source]
        if not (is_due or (now and source in ("llama", "volatile", "local"))):
            return
        if self.kind is GENERIC and source == "unknown" and self._may_be_disturbed():
            return
        if not self._probes.seconds or (self._list_waits and self._probes.is_over):
            await self._probe(model, account_id, Probe(self.link, headers, on_load, is_urgent=now))
        elif self._probes.is_over and (self._retry is None or self._retry.done()):
            self._retry = asyncio.create_task(self._probe_again(model, account_id, headers))

    @property
    def can_look_again(self) -> bool:
        """Whether its windows can be asked for with no request. That must load no model, and wake none."""
        is_harmless = self.kind is not GENERIC and not (self.kind.loads_on_demand or self.kind.routing_header)
        return is_harmless and self.health.is_up and self.checks.may_ask()

    async def look_again(self, headers: Headers) -> None:
        """Follow a restart that no request has met yet, for the status page."""
        probe = Probe(self.link, headers)  # it asks each question once, however many models there are
        with suppress(Failure, Inconclusive):
            for model in self.models.values():
                if model.survey.window:
                    found = await self.kind.survey(probe, model.name, model.survey)
                    self.looked_at = time.time() if found.window else self.looked_at
                    if found != model.survey:
                        self._take(model, found)

    def _source(self, known: Survey) -> str:
        if known.is_llama:
            return "llama"
        if self.kind.is_volatile or not known.window:
            return "volatile" if self.kind.is_volatile else "unknown"
        # A router's windows take a question to each of its workers.
        return "local" if self._is_local and not self.kind.routing_header else "listed"

    def _may_be_disturbed(self) -> bool:
        """llama-cpp-python lists no window, and ends a running reply for whoever asks for its model list."""
        is_known = any(model.survey.window for model in self.models.values())
        return bool(self.link.working) and self._is_local and not is_known

    async def _probe(self, model: Model, account_id: int, probe: Probe) -> None:
        try:
            kind = await self.identify(probe)
            self._take(model, await kind.survey(probe, model.name, model.survey))
        except Unanswered:
            self._probes.extend()
            self._list_waits = self.kind is GENERIC and bool(probe.statuses)
            if not (model.survey.window or self._list_waits):
                with suppress(Inconclusive):
                    self._take(model, await GENERIC.survey(probe, model.name, model.survey))
        except Inconclusive:
            pass
        except Failure:
            model.expire_probes()
            self.went_away()
            raise
        else:
            self._probes.reset()
            model.account(account_id).probed = time.monotonic()

    async def _probe_again(self, model: Model, account_id: int, headers: Headers) -> None:
        with suppress(Failure):  # the request that goes to the server meanwhile meets it too
            await self._probe(model, account_id, Probe(self.link, headers))

    def _take(self, model: Model, found: Survey) -> None:
        known = model.survey
        # A client with a wrong key is shown less than the last one was, and that is no change of server.
        is_less = not found.window or found == Survey(known.window)
        if found != known and not is_less:
            model.adopt(found)
            model.pool = self._pool(model.name if self.kind.loads_on_demand else None)
            # Whatever name a client gives llama-server's model, it is the same cache.
            model.cache = (
                self._caches.setdefault(model.pool, CacheWatch()) if found.is_llama else CacheWatch()
            )
            self._announce(found)
        if found.is_llama:
            model.cache.note_process(found.process, found.slots)
            model.pool.note_process(found.process.mark)

    def _pool(self, model: str | None) -> Pool:
        return self.pools.setdefault(model, Pool(self.kv_cache, self._max_queue))

    def _announce(self, found: Survey) -> None:
        if (self.kind, found) != self._announced:
            self._announced = self.kind, found
            names = ", ".join(self.route_names)
            log.info("route %s: %s: %s", names, self.link.root, _describe(self.kind, found, self.kv_cache))

    def llama(self, model: Model, headers: Headers) -> LlamaApi | None:
        """llama-server's own endpoints for this model, or None if another program runs it."""
        if not model.survey.is_llama:
            return None
        return LlamaApi(self.link, self.kind.llama_root(model.name), model.name, headers, model.missing_paths)

    async def count(self, model: Model, request: Request, headers: Headers) -> int | None:
        """The server's own count of the prompt, if it can give one."""
        llama = self.llama(model, headers)
        if llama is None or not self._counts.is_over:
            return None
        try:
            tokens = await counting.count(llama, request)
        except Unanswered:
            self._counts.extend()
            return None
        self._counts.reset()
        return tokens

    async def close(self) -> None:
        await self.checks.close()
        if self._retry:
            self._retry.cancel()
            await asyncio.wait([self._retry])
        await self.link.close()


def _describe(kind: ServerKind, survey: Survey, kv_cache: str) -> str:
    if not survey.window:
        return (
            f"{'up' if kind is GENERIC else kind.name}; each model's window is looked up at its first request"
        )
    if kind is GENERIC:
        return f"window {survey.window}, from the model list"
    found = f"{kind.name}, window {survey.window}"
    if not survey.is_llama:
        return found
    found += f", {survey.slots} slot{'s' * (survey.slots != 1)}"
    return found if kv_cache == "auto" else f"{found}, {kv_cache} KV cache as configured"
