"""llama.cpp's server, with one model or as a router of several."""

from dataclasses import replace

from proxy.cache_misses import Process
from proxy.dialects.jsontree import Json, at, count_at, text_at
from proxy.upstream.kinds.base import ModelCard, ServerKind, Survey
from proxy.upstream.probe import Probe, escaped
from proxy.upstream.traits import OWN_MODEL

_HOW_TO_ENLARGE = "Start llama-server with a -c that gives each slot {}"


class LlamaServer(ServerKind):
    name = "llama-server"
    traits = OWN_MODEL
    answers_to_any_name = True
    health_path = "/health"
    how_to_enlarge = _HOW_TO_ENLARGE

    async def recognise(self, probe: Probe) -> bool:
        return read_props(await probe.get("/props")).is_llama

    async def cards(self, probe: Probe) -> dict[str, ModelCard]:
        found = read_props(await probe.get("/props"))
        card = ModelCard(found.window, is_loaded=True, takes_images=found.takes_images)
        return dict.fromkeys(await self.entries(probe), card)

    async def survey(self, probe: Probe, model: str, known: Survey) -> Survey:
        return read_props(await probe.get("/props"))


class LlamaRouter(ServerKind):
    name = "llama-server in router mode"
    traits = OWN_MODEL
    loads_on_demand = True
    starts_llama_servers = True
    how_to_enlarge = _HOW_TO_ENLARGE

    async def recognise(self, probe: Probe) -> bool:
        return (await probe.get("/props")).get("role") == "router"

    async def cards(self, probe: Probe) -> dict[str, ModelCard]:
        cards = await super().cards(probe)
        for name in [name for name, card in cards.items() if card.is_loaded]:
            found = read_props(await probe.get(f"/props?model={escaped(name)}&autoload=false"))
            cards[name] = replace(cards[name], window=found.window, takes_images=found.takes_images)
        return cards

    async def survey(self, probe: Probe, model: str, known: Survey) -> Survey:
        return read_props(await probe.load(f"/props?model={escaped(model)}"))


def read_props(props: Json) -> Survey:
    """Read an answer of `/props`. The survey is empty if the answer is not llama-server's."""
    if not (window := count_at(props, "default_generation_settings", "n_ctx")):
        return Survey()
    vision = at(props, "modalities", "vision")
    marker = text_at(props, "media_marker")  # drawn at random when the process starts
    return Survey(
        window,
        count_at(props, "total_slots"),
        is_llama=True,
        takes_images=vision if isinstance(vision, bool) else None,
        identity=hash(tuple(text_at(props, name) for name in ("model_path", "chat_template", "build_info"))),
        process=Process(hash(marker) if marker else None, is_asleep=props.get("is_sleeping") is True),
    )
