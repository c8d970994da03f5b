"""Which route a model name takes. A name goes nowhere that the settings don't send it."""

from weakref import WeakValueDictionary

from proxy.admission.pool import Pool
from proxy.errors import Failure, invalid
from proxy.settings import Settings
from proxy.upstream.route import Route

_LONGEST_NAME = 1024


class Router:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pools: WeakValueDictionary[tuple[str, str | None], Pool] = WeakValueDictionary()
        self.routes = {
            name: Route(name, route, settings.forwards_authorization(route), self._pool_for)
            for name, route in settings.all_routes.items()
        }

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
        for pool in self._pools.values():
            pool.close()

    async def close(self) -> None:
        for route in self.routes.values():
            await route.link.close()

    def _pool_for(self, route: Route, model: str | None) -> Pool:
        """Routes to one server share its cache. Behind a router, each model has its own."""
        pool = self._pools.setdefault((route.link.root, model), Pool("auto", self._settings.max_queue))
        if route.settings.kv_cache != "auto":
            pool.kind = route.settings.kv_cache
        return pool
