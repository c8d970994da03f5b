"""Requests for one token, which make llama-server save its idle slots or show what it does with them.

With a shared cache, llama-server saves the idle slots to RAM and clears them whenever a request starts. But
it does so only after it has looked for that request's prompt. By then the prompt has found no room beside
them, or has overwritten one with the same system prompt. And when running replies need an idle slot's room,
the slot is cleared unsaved. A request for one token has the slots saved in time.

That cannot part agents with the same system prompt that already share one saved prompt. Only -sps does.
"""

import logging
import random

from proxy.dialects.jsontree import count_at
from proxy.upstream.llama import LlamaApi
from proxy.upstream.model import Model

log = logging.getLogger("elbowroom")

SLOTS_TO_TEST = 3
_WORDS = 12


async def save_idle_slots(llama: LlamaApi, model: Model) -> None:
    if model.should_warn("idle slots"):
        log.info(
            "%s is asked for one token when agents change turns, which makes it save their prompts in time",
            llama.link.root,
        )
    await llama.write_one_token(".")


async def clears_idle_slots(llama: LlamaApi) -> bool | None:
    """Test whether a new request clears the idle slots. None if the server did not answer.

    A prompt that is sent again goes back to its slot, unless another request has had that slot cleared. The
    test takes SLOTS_TO_TEST free slots, and no other request may start meanwhile.
    """

    async def slot_for(prompt: str) -> int | None:
        return count_at(await llama.write_one_token(prompt), "id_slot")

    mine, other = _unlike_prompts()
    before, own = await slot_for(mine), await slot_for(mine)
    if own != before:  # a request that was already on its way may have come between the two
        before, own = own, await slot_for(mine)
    if own is None or (between := await slot_for(other)) is None or (after := await slot_for(mine)) is None:
        return None
    return before == own != between and after != own


async def restores_prompts(llama: LlamaApi) -> bool | None:
    """Test whether a server with one slot gets a displaced prompt back. None if the server did not answer."""
    mine, other = _unlike_prompts()
    for prompt in (mine, other):
        if await llama.write_one_token(prompt) is None:
            return None
    cached = count_at(await llama.write_one_token(mine), "timings", "cache_n")
    return None if cached is None else cached > _WORDS // 2


def _unlike_prompts() -> tuple[str, str]:
    """Two tiny prompts that have nothing in common with each other, or with any in the cache."""
    return " ".join(random.choices("abcdefgh", k=_WORDS)), " ".join(random.choices("stuvwxyz", k=_WORDS))
