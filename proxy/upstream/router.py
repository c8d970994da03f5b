"""Which route a model name takes. A name goes nowhere that the settings don't send it."""

from proxy.errors import Failure, invalid
from proxy.settings import RouteSettings, Settings
from proxy.upstream.link import Link, links_to
from proxy.upstream.route import Route
from proxy.upstream.server import Server

_LONGEST_NAME = 1024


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
            if len(choice := [*route.servers, *(route.fallback.servers if route.fallback else ())]) > 1:
                for server in choice:
                    server.health.is_tracked = True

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

    def close_queues(self) -> None:
        for server in self._servers.values():
            for pool in server.pools.values():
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
            server.kv_cache = route.kv_cache
        return server
