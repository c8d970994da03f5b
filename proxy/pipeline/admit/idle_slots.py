"""Requests for one token, which make llama-server save its idle slots or show whether it clears them.

With a shared cache, it saves the idle slots to RAM and clears them whenever a request starts, but only after
it has looked for that request's prompt. By then that prompt has found no room beside them, or has overwritten
one with the same system prompt. And when running replies need an idle slot's room, it is cleared unsaved. A
request for one token has the slots saved in time.

That cannot part agents with the same system prompt that already share one saved prompt. Only -sps does.
"""

import logging
import random

from proxy.upstream.llama import LlamaApi
from proxy.upstream.model import Model

log = logging.getLogger("elbowroom")

SLOTS_TO_TEST = 3


async def save_idle_slots(llama: LlamaApi, model: Model) -> None:
    if model.should_warn("idle slots"):
        log.info(
            "%s is asked for one token when agents change turns, which makes it save their prompts in time",
            llama.link.root,
        )
    await llama.slot_that_answers(".")


async def clears_idle_slots(llama: LlamaApi) -> bool | None:
    """None if it can't be told. It takes SLOTS_TO_TEST free slots, and no other request may start meanwhile.

    A prompt that is sent again goes back to its slot, unless another request has had that slot cleared.
    """
    mine, other = (" ".join(random.choices(letters, k=12)) for letters in ("abcdefgh", "stuvwxyz"))
    ask = llama.slot_that_answers
    before, own = await ask(mine), await ask(mine)
    if own != before:  # a request that was already on its way may have come between the two
        before, own = own, await ask(mine)
    if own is None or (between := await ask(other)) is None or (after := await ask(mine)) is None:
        return None
    return before == own != between and after != own
