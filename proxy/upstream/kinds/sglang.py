"""SGLang. Its model list has the model's length, but it takes no more than its KV cache can hold."""

from dataclasses import replace

from proxy.dialects.jsontree import Json, count_at
from proxy.upstream.kinds.base import ModelCard, ServerKind, Survey
from proxy.upstream.probe import Probe
from proxy.upstream.traits import OWN_MODEL


class SGLang(ServerKind):
    name = "SGLang"
    traits = OWN_MODEL
    owner = "sglang"
    how_to_enlarge = "Give SGLang a --context-length, and the memory, for {}"

    async def cards(self, probe: Probe) -> dict[str, ModelCard]:
        window, cards = count_at(await _server_info(probe), "max_req_input_len"), await super().cards(probe)
        return {
            name: replace(card, window=window or card.window, is_loaded=True) for name, card in cards.items()
        }

    async def survey(self, probe: Probe, model: str, known: Survey) -> Survey:
        info, listed = await _server_info(probe), await super().survey(probe, model, known)
        window = count_at(info, "max_req_input_len") or listed.window
        # When SGLang's cache fills, it puts requests back in its own queue and aborts none.
        return Survey(window, count_at(info, "max_running_requests"), shares_cache=False)


async def _server_info(probe: Probe) -> Json:
    return await probe.get("/server_info") or await probe.get("/get_server_info")  # the path's earlier name
