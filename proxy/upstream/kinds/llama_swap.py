"""llama-swap, which starts a server for each model on demand, and stops others to make room.

Every path under `/upstream/MODEL/` goes to that model's server, and starts it if need be. Token counts go
that way too, past llama-swap's own filters. `/running` starts no server.

With `sendLoadingState`, the loading text reaches the client but is not taken for content, so an error after
it can still be cured. An error with no cure is sent as an event.
"""

from dataclasses import replace

from proxy.cache_misses import Process
from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, text_at
from proxy.upstream.kinds.base import ModelCard, ServerKind, Survey, card_of, entries_in, window_in
from proxy.upstream.kinds.llama_server import read_props
from proxy.upstream.probe import Probe, escaped, is_segment
from proxy.upstream.traits import OWN_MODEL


class LlamaSwap(ServerKind):
    name = owner = "llama-swap"
    traits = OWN_MODEL
    loads_on_demand = True
    starts_llama_servers = True
    how_to_enlarge = "In llama-swap's configuration, give the model a -c that leaves each slot {}"

    async def cards(self, probe: Probe) -> dict[str, ModelCard]:
        ready, cards = await _ready(probe), await super().cards(probe)
        return {name: replace(card, is_loaded=name in ready) for name, card in cards.items()}

    async def survey(self, probe: Probe, model: str, known: Survey) -> Survey:
        if not is_segment(model):
            return Survey()
        # A swap that only confirms the window may be undone by another agent before the request is sent.
        # `/running` lists no aliases, so only the model's own server can say what an alias stands for now.
        can_keep_window = known.window and not (probe.is_urgent or known.is_alias)
        if can_keep_window and model not in await _ready(probe):
            return replace(known, process=Process(is_stopped=True))
        found = await self._load(probe, model)
        return replace(found, is_alias=model not in await _ready(probe))

    async def _load(self, probe: Probe, model: str) -> Survey:
        root, configured = self.llama_root(model), card_of((await self.entries(probe)).get(model, {}))
        if (found := read_props(await probe.load(f"{root}/props"))).is_llama:
            return found
        own = entries_in(await probe.load(f"{root}/v1/models"))  # another server, such as vLLM
        cards = {name: card_of(entry) for name, entry in own.items()}
        return Survey(window_in(cards, model) or configured.window)

    def llama_root(self, model: str) -> str:
        return f"/upstream/{escaped(model)}"

    def is_loading_text(self, event: Json) -> bool:
        """The loading text comes as reasoning, in chunks that lack the id and a model's other fields."""
        match event:
            case {"choices": [{"delta": {"reasoning_content": str(), **more}}]}:
                return not more and "id" not in event
        return False


async def _ready(probe: Probe) -> set[str]:
    """The names of the models whose servers are running."""
    running = objects((await probe.get("/running")).get("running"))
    return {text_at(entry, "model") for entry in running if entry.get("state") == "ready"}
