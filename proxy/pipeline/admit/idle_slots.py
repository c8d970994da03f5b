"""Requests for one token, which make llama-server save its idle slots or show whether it clears them.

With a shared cache, it saves the idle slots to RAM and clears them whenever a request starts, but only after
it has looked for that request's prompt. By then that prompt has found no room beside them, or has overwritten
one with the same system prompt. And when running replies need an idle slot's room, it is cleared unsaved. A
request for one token has the slots saved in time.

That cannot part agents with the same system prompt that already share one saved prompt. Only -sps does.
"""

import asyncio
import logging
import random
from contextlib import suppress
from functools import partial

from proxy.dialects.jsontree import count_at, encode, try_parse
from proxy.errors import Failure
from proxy.upstream.link import Dropped, Headers
from proxy.upstream.model import Model
from proxy.upstream.probe import JSON
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")

SLOTS_TO_TEST = 3
_LONGEST_WAIT = 30  # seconds; it answers between two batches


async def save_idle_slots(server: Server, model: Model, headers: Headers) -> None:
    """If this fails, the request that follows meets the same fault and can report it."""
    if not model.survey.is_llama:
        return
    if model.should_warn("idle slots"):
        log.info(
            "%s is asked for one token when agents change turns, which makes it save their prompts in time",
            server.link.root,
        )
    await _slot_that_answers(server, model, headers, ".")


async def clears_idle_slots(server: Server, model: Model, headers: Headers) -> bool | None:
    """None if it can't be told. It takes SLOTS_TO_TEST free slots, and no other request may start meanwhile.

    A prompt that is sent again goes back to its slot, unless another request has had that slot cleared.
    """
    mine, other = (" ".join(random.choices(letters, k=12)) for letters in ("abcdefgh", "stuvwxyz"))
    ask = partial(_slot_that_answers, server, model, headers)
    before, own = await ask(mine), await ask(mine)
    if own != before:  # a request that was already on its way may have come between the two
        before, own = own, await ask(mine)
    if own is None or (between := await ask(other)) is None or (after := await ask(mine)) is None:
        return None
    return before == own != between and after != own


async def _slot_that_answers(server: Server, model: Model, headers: Headers, prompt: str) -> int | None:
    path = f"{server.kind.llama_root(model.name)}/completion"
    body = encode({"prompt": prompt, "n_predict": 1, "model": model.name})
    with suppress(TimeoutError, Dropped, Failure):
        async with asyncio.timeout(_LONGEST_WAIT):
            answer = await server.link.fetch("POST", path, [*headers, JSON], body)
        return count_at(try_parse(answer.body), "id_slot")
    return None
