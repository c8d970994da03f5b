"""One route: its upstream, the credentials that go there, and what is known of its models."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress

from proxy.admission.pool import DEFAULT_SLOTS, Pool
from proxy.budget.counting import weigher
from proxy.budget.reserve import Policy
from proxy.dialects import DIALECTS
from proxy.dialects.reader import Reader
from proxy.dialects.request import Request
from proxy.errors import Failure
from proxy.lru import LRU
from proxy.param_filter import strip_rule
from proxy.settings import RouteSettings
from proxy.upstream import discovery
from proxy.upstream.discovery import CannotCount, Inconclusive, Survey
from proxy.upstream.link import Headers, Link
from proxy.upstream.model import Model

log = logging.getLogger("elbowroom")

CREDENTIALS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
_NOT_FORWARDED = re.compile(
    rb"host|connection|keep-alive|transfer-encoding|te|trailer|upgrade|expect|proxy-.*|cookie|origin|referer"
    rb"|sec-.*|accept-encoding|content-(?:length|encoding|type|md5)"
)
_MODELS = 64
_CREDENTIALS_PER_MODEL = 64
# llama-server is restarted with other flags all the time, and answers in a millisecond.
_FRESH_SECONDS = {"llama": 0.25, "unknown": 60, "listed": 600}


class Route:
    def __init__(
        self, name: str, settings: RouteSettings, forwards_authorization: bool, pool_for: Callable[..., Pool]
    ) -> None:
        self.name, self.settings = name, settings
        self.link = Link(settings.upstream)
        self.policy = Policy(settings.completion_reserve_tokens, settings.compaction_threshold)
        self.rules = tuple(map(strip_rule, settings.strip_params))
        weigh = weigher(settings.tokenizer)
        self.readers = {dialect: Reader(dialect, weigh) for dialect in DIALECTS}
        self.models: LRU[str, Model] = LRU(_MODELS)
        self._forwards_authorization = forwards_authorization
        self._pool_for = pool_for
        self._announced: Survey | None = None
        self._added = {
            name.lower().encode(): text.get_secret_value().encode() for name, text in settings.headers.items()
        }
        self._secrets = [secret.split()[-1].encode() for secret in settings.secrets]  # less any "Bearer"

    def headers(self, client: Headers, *, lend_key: bool = True, anthropic: bool = False) -> Headers:
        """The client's headers as this upstream may see them."""
        added = self._added if lend_key else {}
        sent = [
            (name, value)
            for name, value in client
            if (self._forwards_authorization if name in CREDENTIALS else not _NOT_FORWARDED.fullmatch(name))
            and value.isascii()
        ]
        if lend_key and self.settings.key and not any(name in CREDENTIALS for name, _ in sent):
            key = self.settings.key.get_secret_value().encode()
            added = {b"authorization": b"Bearer " + key} | ({b"x-api-key": key} if anthropic else {}) | added
        return [*(header for header in sent if header[0] not in added), *added.items()]

    def redacted(self, body: bytes) -> bytes:
        """Some providers quote a key in the error that refuses it."""
        for secret in self._secrets:
            if len(secret) >= 8:  # a shorter one is a placeholder, and would match ordinary words
                body = body.replace(secret, b"[redacted]")
        return body

    def upstream_name(self, model: str) -> str:
        return self.settings.aliases.get(model, model)

    def model(self, name: str) -> Model:
        if name not in self.models:
            self.models[name] = Model(name, self.settings.context_window, self._pool_for(self, None))
        return self.models[name]

    async def refresh(self, model: Model, headers: Headers, *, now: bool = False) -> None:
        """Follow a server that restarts with another window or model. `now` is for a sign of that."""
        known = model.survey
        who = hash(tuple(value for name, value in headers if name in CREDENTIALS))
        fresh = _FRESH_SECONDS["llama" if known.is_llama else "listed" if known.window else "unknown"]
        if time.monotonic() - model.surveyed.get(who, -fresh) >= fresh or (now and known.window):
            try:
                with suppress(Inconclusive):
                    self._take(model, await discovery.survey(self.link, model.name, headers))
                    if len(model.surveyed) >= _CREDENTIALS_PER_MODEL:
                        model.surveyed.clear()
                    model.surveyed[who] = time.monotonic()
            except Failure:
                model.surveyed.clear()
                raise
        capacity = model.survey.window or model.limits.window(time.monotonic())
        if capacity:
            model.pool.resize(capacity, model.survey.slots or model.pool.slots)

    def _take(self, model: Model, found: Survey) -> None:
        # A client with a wrong key is shown less than the last one was, and that is no change of server.
        is_less = not found.window or (found.window == model.survey.window and not found.is_llama)
        if found == model.survey or is_less:
            return
        model.adopt(found)
        model.pool = self._pool_for(self, model.name if found.is_router else None)
        self.announce(found)

    def announce(self, found: Survey) -> None:
        if found != self._announced:
            self._announced = found
            log.info("route %s: %s: %s", self.name, self.link.root, describe(found, self.settings.kv_cache))

    @property
    def pools(self) -> set[Pool]:
        return {model.pool for model in self.models.values()}

    async def count(self, model: Model, request: Request, headers: Headers) -> int | None:
        if not model.survey.is_llama or request.dialect.name in model.uncountable:
            return None
        try:
            return await discovery.count(self.link, request, headers)
        except CannotCount:
            model.uncountable.add(request.dialect.name)
            return None


def describe(survey: Survey, kv_cache: str) -> str:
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
