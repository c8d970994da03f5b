"""Having llama-server save its idle slots before a conversation that is to be restored from RAM.

With a shared cache, it saves and clears the idle slots only after it has looked for a new request's prompt.
By then that prompt has found no room beside them, or has overwritten one with the same system prompt. A
request for one token just before has the slots cleared in time.

That cannot part agents with the same system prompt that already share one saved prompt. Only -sps does.
"""

import asyncio
import logging
from contextlib import suppress

from proxy.dialects.jsontree import encode
from proxy.errors import Failure
from proxy.upstream.link import Dropped, Headers
from proxy.upstream.model import Model
from proxy.upstream.probe import JSON
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")

_LONGEST_WAIT = 30  # seconds; it answers between two batches


async def save_idle_slots(server: Server, model: Model, headers: Headers) -> None:
    """If this fails, the request that follows meets the same fault and can report it."""
    if not model.survey.is_llama:
        return
    if model.should_warn("idle slots"):
        log.info(
            "%s has lost a prompt from its shared cache. From now on it is asked for one token when agents "
            "change turns, which makes it save their prompts in time",
            server.link.root,
        )
    path, body = f"{server.kind.llama_root(model.name)}/completion", {"prompt": ".", "n_predict": 1}
    with suppress(TimeoutError, Dropped, Failure):
        async with asyncio.timeout(_LONGEST_WAIT):
            await server.link.fetch("POST", path, [*headers, JSON], encode(body | {"model": model.name}))
