"""The models that one server has been asked for, and which of them share a queue and a prompt cache."""

from collections.abc import Callable
from weakref import WeakKeyDictionary, WeakValueDictionary

from proxy.admission.cache_kind import CacheKind
from proxy.admission.pool import Pool
from proxy.cache_misses import CacheWatch
from proxy.lru import LRU
from proxy.upstream.kinds import ServerKind, Survey
from proxy.upstream.model import Model

_MODELS = 64


class ModelTable(LRU[str, Model]):
    """The models by name. The table is bounded, since a client can send any name."""

    def __init__(self, kind: Callable[[], ServerKind], max_queue: int) -> None:
        super().__init__(_MODELS)
        self.kv_cache: CacheKind = "auto"
        self.pools: WeakValueDictionary[str | None, Pool] = WeakValueDictionary()
        """One pool under None for all models, or one under each name if the server loads them on demand."""
        self._kind, self._max_queue = kind, max_queue
        self._watches: WeakKeyDictionary[Pool, CacheWatch] = WeakKeyDictionary()

    def named(self, name: str) -> Model:
        return self.get_or_add(name, lambda: Model(name, self._pool(None), self._kind))

    def take_survey(self, model: Model, found: Survey) -> bool:
        """Give the model what a probe has found, and return whether the server runs it differently now."""
        known = model.survey
        # A client with a wrong key is shown less than the last one was, and that is no change of server.
        shows_less = not found.window or found == Survey(known.window)
        has_changed = found != known and not shows_less
        if has_changed:
            model.adopt(found)
            model.pool = self._pool(model.name if self._kind().loads_on_demand else None)
            model.cache = CacheWatch()
            if found.is_llama:  # whatever name a client gives llama-server's model, the cache is the same
                model.cache = self._watches.setdefault(model.pool, model.cache)
        if found.is_llama:
            model.cache.note_process(found.process, found.slots)
            model.pool.note_process(found.process.mark)
        return has_changed

    def forget_server(self) -> None:
        """Drop what a server that may have been restarted has shown, where no probe could show a change."""
        for model in self.values():
            if not model.survey.window:
                model.adopt(model.survey)
        for pool in self.pools.values():
            pool.forget_server()

    def _pool(self, name: str | None) -> Pool:
        return self.pools.setdefault(name, Pool(self.kv_cache, self._max_queue))
