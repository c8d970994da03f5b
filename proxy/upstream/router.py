"""Which route a model name takes. A name goes nowhere that the settings don't send it."""

import asyncio
from functools import partial

from proxy.errors import Failure, invalid
from proxy.settings import RouteSettings, Settings
from proxy.upstream.link import Link, links_to
from proxy.upstream.route import Route
from proxy.upstream.server import Server

_LONGEST_NAME = 1024
_QUICK_CHECK_SECONDS = 0.25


class Router:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._servers: dict[tuple[str, str], Server] = {}
        self.routes = {
            name: Route(name, route, self._servers_of(name, route), settings.forwards_authorization(route))
            for name, route in settings.all_routes.items()
        }
        for route in self.routes.values():
            route.fallback = self.routes.get(route.settings.fallback or "")
            servers = [*route.servers, *(route.fallback.servers if route.fallback else ())]
            if len(servers) > 1:
                for server in servers:
                    server.health.has_stand_in = True
        for server in self._servers.values():
            named = [self.routes[name].settings for name in server.route_names]
            takes_keys = any(route.secrets or route.forward_authorization for route in named)
            server.checks.may_ask = partial(_may_ask, server, takes_keys)

    def find(self, model: str) -> Route | None:
        name = self._settings.route_for(model)
        return None if name is None else self.routes[name]

    def resolve(self, name: str) -> Route:
        if len(name) > _LONGEST_NAME:
            raise invalid(f"'model' is longer than {_LONGEST_NAME} characters.", "model")
        if route := self.find(name):
            return route
        wanted = f"the model {name[:80]!r}" if name else "a request that names no model"
        raise Failure(
            404, "model_not_found", f"No route takes {wanted}. /v1/models lists the models.", "model"
        )

    async def watch(self) -> None:
        """Check the servers for someone who looks at the status. A slow check shows at the next look."""
        if checks := [check for server in self._servers.values() if (check := server.checks.refresh())]:
            await asyncio.wait(checks, timeout=_QUICK_CHECK_SECONDS)

    def close_queues(self) -> None:
        for server in self._servers.values():
            server.checks.stop_holding()
            for pool in server.models.pools.values():
                pool.close()

    async def close(self) -> None:
        for server in self._servers.values():
            await server.close()

    def _servers_of(self, name: str, route: RouteSettings) -> list[Server]:
        return [self._server(name, route, link) for link in links_to(route.upstream)]

    def _server(self, name: str, route: RouteSettings, link: Link) -> Server:
        server = self._servers.setdefault((link.api, link.query), Server(link, self._settings.max_queue))
        server.route_names.append(name)
        if route.kv_cache != "auto":
            server.models.kv_cache = route.kv_cache
        return server


def _may_ask(server: Server, takes_keys: bool) -> bool:
    """Whether the server may be checked only to show its health. A provider may not.

    No provider serves plain HTTP, but a gateway to one does. So a server of no known kind that takes keys is
    asked only whether it is back.
    """
    if server.kind.traits.runs_its_own_model:
        return True
    return server.link.is_plain_http and not (takes_keys and server.health.is_up)
