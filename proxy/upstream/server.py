"""One upstream server. It ties together the link, the health, the models and the discovery of one URL.

Routes that name the same URL share one server.
"""

from collections.abc import Callable, Hashable

from cachetools import TTLCache

from proxy.dialects.request import Request
from proxy.upstream.checks import Checks
from proxy.upstream.counting import TokenCounter
from proxy.upstream.discovery import Discovery
from proxy.upstream.health import HANGS, REFUSES, Health
from proxy.upstream.kinds import GENERIC, ServerKind
from proxy.upstream.link import Headers, Link
from proxy.upstream.llama import LlamaApi
from proxy.upstream.load import Load
from proxy.upstream.model import Model
from proxy.upstream.model_table import ModelTable

_SENDERS, _HARM_SECONDS = 512, 300


class Server:
    def __init__(self, link: Link, max_queue: int) -> None:
        self.link = link
        self.route_names: list[str] = []
        self.models = ModelTable(lambda: self.kind, max_queue)
        self.load = Load()
        self.health = Health(link.root, self._health_changed)
        self.checks = Checks(link, self.health, lambda: self.kind)
        self.discovery = Discovery(link, self.health, self.models, self.route_names)
        self.failures: TTLCache[Hashable, list[float]] = TTLCache(_SENDERS, _HARM_SECONDS)
        """When the server last failed each sender's requests, unless it has answered that sender since."""
        self.crashed_under: TTLCache[Hashable, bool] = TTLCache(_SENDERS, _HARM_SECONDS)
        """The senders whose requests the server had when it went down."""
        self._counter = TokenCounter()
        link.on_unreachable = lambda: self.health.mark_down(REFUSES)

    @property
    def kind(self) -> ServerKind:
        return self.discovery.kind

    @property
    def can_look_again(self) -> bool:
        """Whether the windows can be asked for with no request. That must load no model, and wake none."""
        is_harmless = self.kind is not GENERIC and not (self.kind.loads_on_demand or self.kind.routing_header)
        return is_harmless and self.health.is_up and self.checks.may_ask()

    @property
    def is_shutting_down(self) -> bool:
        """Whether this is a llama-server that has stopped listening.

        It then answers none of the requests that wait there, and does not exit until we hang up on them.
        """
        return self.health.outage == REFUSES and any(
            model.traits.queues_requests for model in self.models.values()
        )

    def model(self, name: str) -> Model:
        return self.models.named(name)

    def known_window(self, name: str) -> int | None:
        """The window that the server last gave for this model. The server is not asked."""
        if (model := self.models.get(name)) and model.survey.window:
            return model.survey.window
        return self.discovery.window_of_every_model

    def llama(self, model: Model, headers: Headers) -> LlamaApi | None:
        """llama-server's own endpoints for this model, or None if another program runs it."""
        if not model.survey.is_llama:
            return None
        return LlamaApi(self.link, self.kind.llama_root(model.name), model.name, headers, model.missing_paths)

    async def probe(
        self, model: Model, account_id: int, headers: Headers, on_load: Callable[[], object], *, now: bool
    ) -> None:
        """Find out how the server runs the model now. `Discovery.probe` explains the arguments."""
        await self.discovery.probe(model, account_id, headers, on_load, now=now)

    async def count(self, model: Model, request: Request, headers: Headers) -> int | None:
        """The server's own count of the prompt, if it can give one."""
        llama = self.llama(model, headers)
        return await self._counter.count(llama, request) if llama else None

    async def close(self) -> None:
        await self.checks.close()
        await self.discovery.close()
        await self.link.close()

    def _health_changed(self) -> None:
        """A server that goes down may come back as another, so the next request asks what it is."""
        self.checks.note_change()
        self.discovery.start_over()
        self._counter.backoff.reset()
        if self.health.outage not in (None, HANGS) and self.link.is_plain_http:
            self.models.forget_server()
