"""Ollama. It chooses a window as it loads a model, and shows it only while the model is loaded.

It reads a chat request's cap only from `max_tokens`, and lets a reply run past the window.
"""

from dataclasses import replace
from typing import Any

from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, count_at, text_at
from proxy.lru import LRU
from proxy.upstream.kinds.base import ModelCard, ServerKind, Survey, holds
from proxy.upstream.probe import Probe
from proxy.upstream.traits import Traits

_REMEMBERED = 1024


class Ollama(ServerKind):
    name = "Ollama"
    traits = Traits(runs_its_own_model=True, is_free=True, knows_only_functions=True, truncates=True)
    lists_no_windows = True
    loads_on_demand = True
    is_volatile = True
    how_to_enlarge = "Raise OLLAMA_CONTEXT_LENGTH, or the model's num_ctx, to {}"

    def __init__(self) -> None:
        self._capabilities: LRU[str, list[Any]] = LRU(_REMEMBERED)
        """Each model's capabilities by its digest. Ollama reads the model's file each time it is asked."""

    async def recognise(self, probe: Probe) -> bool:
        return isinstance((await probe.get("/api/ps")).get("models"), list)

    async def cards(self, probe: Probe) -> dict[str, ModelCard]:
        cards = {}
        for entry in objects((await probe.get("/api/tags")).get("models")):
            name = text_at(entry, "name")
            loaded, able = await _find(probe, "/api/ps", name), await self._capabilities_of(probe, entry)
            cards[name] = ModelCard(
                window=count_at(loaded, "context_length"),
                is_loaded=None if entry.get("remote_host") else bool(loaded),
                takes_images=holds(able, "vision"),
                takes_tools=holds(able, "tools"),
                is_for_embeddings=bool(holds(able, "embedding")),
            )
        return cards

    async def survey(self, probe: Probe, model: str, known: Survey) -> Survey:
        found = await _survey_loaded(probe, model)
        if found.window and found == known:
            return known
        if model.endswith((":cloud", "-cloud")) or "remote_host" in await _find(probe, "/api/tags", model):
            return Survey()  # it runs elsewhere, so there is nothing to load
        # A loaded model is loaded again, since another client may have chosen a num_ctx that we won't get.
        await probe.load("/api/generate", {"model": model})
        return await _survey_loaded(probe, model)

    def traits_of(self, survey: Survey) -> Traits:
        """Ollama's cloud models cost money, and they are the ones that show no window."""
        return self.traits if survey.window else replace(self.traits, is_free=False)

    async def _capabilities_of(self, probe: Probe, entry: Json) -> list[Any] | None:
        digest = text_at(entry, "digest")
        if known := self._capabilities.get(digest):
            return known
        if entry.get("remote_host"):
            return None
        able = (await probe.post("/api/show", {"model": entry.get("name")})).get("capabilities")
        if not isinstance(able, list):
            return None
        return self._capabilities.get_or_add(digest, lambda: able) if digest else able


async def _survey_loaded(probe: Probe, model: str) -> Survey:
    loaded = await _find(probe, "/api/ps", model)
    window, identity = count_at(loaded, "context_length"), hash(text_at(loaded, "digest"))
    return Survey(window, shares_cache=False, identity=identity)


async def _find(probe: Probe, path: str, model: str) -> Json:
    entries = objects((await probe.get(path)).get("models"))
    return next((entry for entry in entries if _in_full(text_at(entry, "name")) == _in_full(model)), {})


def _in_full(name: str) -> str:
    """Spell a name one way. Ollama ignores its case, and the default registry, namespace and tag."""
    name = name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"
