"""Finds out what kind of server an upstream is and how it runs each model, and keeps that up to date.

A request probes its server when the last answer has grown stale. Once a probe has timed out, requests stop
waiting for probes until one has been answered.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from proxy.errors import Failure
from proxy.lru import LRU
from proxy.upstream.account import account_id
from proxy.upstream.backoff import Backoff
from proxy.upstream.health import NO_ANSWER, Health
from proxy.upstream.kinds import GENERIC, ServerKind, Survey, identify
from proxy.upstream.link import Headers, Link
from proxy.upstream.model import Model
from proxy.upstream.model_table import ModelTable
from proxy.upstream.probe import Inconclusive, Probe, Unanswered

log = logging.getLogger("elbowroom")

_FRESH_SECONDS = {"local": 0.25, "unknown": 60, "listed": 600}
"""How long a window is trusted, by where it came from. A local server is restarted with other settings all
the time, and answers in a millisecond."""
_GENERIC_SECONDS = 600  # it takes four questions to find that a server is of no known kind
_ACCOUNTS = 256


class Discovery:
    def __init__(self, link: Link, health: Health, models: ModelTable, route_names: Sequence[str]) -> None:
        self.kind = GENERIC
        self.looked_at = 0.0
        """When `look_again` last found a window, in Unix seconds."""
        self._link, self._health, self._models, self._route_names = link, health, models, route_names
        self._last_logged: tuple[ServerKind, Survey] | None = None
        self._generic_until: LRU[int, float] = LRU(_ACCOUNTS)
        """For each account, until when the server is taken to be of no known kind without asking."""
        self._backoff = Backoff()
        self._list_is_slow = False
        """Whether only the model list went unanswered. It is then never asked for while a request runs."""
        self._background: asyncio.Task[None] | None = None

    @property
    def window_of_every_model(self) -> int | None:
        """The last window found on a server that runs one model under any name."""
        return self._last_logged[1].window if self._last_logged and self.kind.answers_to_any_name else None

    async def log_identity(self, headers: Headers) -> None:
        """Say in the log what the server is, before any model is named. Raises a Failure or Inconclusive."""
        probe = Probe(self._link, headers)
        kind = await self.identify(probe)
        self._log(await kind.survey(probe, "", Survey()) if kind.answers_to_any_name else Survey())

    async def identify(self, probe: Probe) -> ServerKind:
        """Return the kind that the server shows itself to be to this probe's key."""
        account, now = account_id(probe.headers), time.monotonic()
        may_ask = self._backoff.is_over and now >= self._generic_until.get(account, 0)
        if self.kind is GENERIC and not may_ask:
            return GENERIC
        kind = await identify(probe, self.kind)
        is_unwell = any(status == 429 or status >= 500 for status in probe.statuses)
        if kind is self.kind is GENERIC and not is_unwell:
            self._generic_until[account] = now + _GENERIC_SECONDS
        if kind is not GENERIC or not (is_unwell or probe.statuses & {401, 403}):
            self.kind = kind
        if probe.statuses and not is_unwell and self._health.outage in (None, *NO_ANSWER):
            self._health.mark_up()
        return kind

    def doubt_kind(self) -> None:
        """Have the next probe ask what the server is, since another program may answer at its address."""
        self._generic_until.clear()

    def start_over(self) -> None:
        """Have the next request for each model probe the server."""
        self.doubt_kind()
        self._backoff.reset()
        for model in self._models.values():
            model.expire_probes()

    async def probe(
        self, model: Model, account: int, headers: Headers, on_load: Callable[[], object], *, now: bool
    ) -> None:
        """Bring the model's survey up to date, if it is stale.

        With `now`, a local server is asked even if the survey is fresh. `on_load` is called before a wait for
        the model to load.
        """
        probed, source = model.account(account).probed, self._source_of_window(model.survey)
        is_stale = probed is None or time.monotonic() - probed >= _FRESH_SECONDS[source]
        if not (is_stale or (now and source == "local")):
            return
        if not self._backoff.is_over or (source == "unknown" and self._would_disturb_a_reply()):
            return
        if not self._backoff.has_failed or self._list_is_slow:
            await self._survey(model, account, Probe(self._link, headers, on_load, is_urgent=now))
        elif self._background is None or self._background.done():
            self._background = asyncio.create_task(self._survey_in_background(model, account, headers))

    async def look_again(self, headers: Headers) -> None:
        """Ask for the known windows again, so that the status page shows a restart before a request does."""
        probe = Probe(self._link, headers)  # it asks each question once, however many models there are
        with suppress(Failure, Inconclusive):
            for model in self._models.values():
                if not model.survey.window:
                    continue
                found = await self.kind.survey(probe, model.name, model.survey)
                if found.window:
                    self.looked_at = time.time()
                if found != model.survey:
                    self._take(model, found)

    async def close(self) -> None:
        if self._background:
            self._background.cancel()
            await asyncio.wait([self._background])

    def _source_of_window(self, known: Survey) -> str:
        if known.is_llama or self.kind.is_volatile:
            return "local"
        if not known.window:
            return "unknown"
        # A router is asked seldom even if it is local, since its windows take a question to each worker.
        return "local" if self._link.is_plain_http and not self.kind.routing_header else "listed"

    def _would_disturb_a_reply(self) -> bool:
        """Whether this may be a busy llama-cpp-python, which ends its reply when asked for its model list."""
        lists_windows = any(model.survey.window for model in self._models.values())
        is_busy = bool(self._link.working)
        return self.kind is GENERIC and is_busy and self._link.is_plain_http and not lists_windows

    async def _survey(self, model: Model, account: int, probe: Probe) -> None:
        try:
            kind = await self.identify(probe)
            self._take(model, await kind.survey(probe, model.name, model.survey))
        except Unanswered:
            self._backoff.extend()
            self._list_is_slow = self.kind is GENERIC and bool(probe.statuses)
            if not (model.survey.window or self._list_is_slow):
                with suppress(Inconclusive):
                    self._take(model, await GENERIC.survey(probe, model.name, model.survey))
        except Inconclusive:
            pass
        except Failure:
            model.expire_probes()
            self.doubt_kind()
            raise
        else:
            self._backoff.reset()
            model.account(account).probed = time.monotonic()

    async def _survey_in_background(self, model: Model, account: int, headers: Headers) -> None:
        with suppress(Failure):  # the request that goes to the server meanwhile meets the same failure
            await self._survey(model, account, Probe(self._link, headers))

    def _take(self, model: Model, found: Survey) -> None:
        if self._models.take_survey(model, found):
            self._log(found)

    def _log(self, found: Survey) -> None:
        if (self.kind, found) != self._last_logged:
            self._last_logged = self.kind, found
            description = _describe(self.kind, found, self._models.kv_cache)
            log.info("route %s: %s: %s", ", ".join(self._route_names), self._link.root, description)


def _describe(kind: ServerKind, survey: Survey, kv_cache: str) -> str:
    if not survey.window:
        name = "up" if kind is GENERIC else kind.name
        return f"{name}; each model's window is looked up at its first request"
    if kind is GENERIC:
        return f"window {survey.window}, from the model list"
    found = f"{kind.name}, window {survey.window}"
    if not survey.is_llama:
        return found
    found += f", {survey.slots} slot{'s' * (survey.slots != 1)}"
    return found if kv_cache == "auto" else f"{found}, {kv_cache} KV cache as configured"
