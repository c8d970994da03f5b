"""vLLM. Its model list has each window, except for a LoRA adapter, which has that of its parent."""

from dataclasses import replace

from proxy.dialects.jsontree import text_at
from proxy.upstream.kinds.base import ModelCard, ServerKind
from proxy.upstream.probe import Probe
from proxy.upstream.traits import OWN_MODEL


class VLLM(ServerKind):
    name = "vLLM"
    traits = OWN_MODEL
    owner = "vllm"
    how_to_enlarge = "Start vLLM with a --max-model-len of {}"

    async def cards(self, probe: Probe) -> dict[str, ModelCard]:
        cards = await super().cards(probe)
        # A parent may be named by its path, which is no id in the list. One server has only one base model.
        base = next((card for card in cards.values() if card.window), ModelCard())
        for name, entry in (await self.entries(probe)).items():
            window = cards[name].window or cards.get(text_at(entry, "parent"), base).window
            cards[name] = replace(cards[name], window=window, is_loaded=True)
        return cards
