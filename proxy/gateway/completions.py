"""Queues plain completions and infills. They are relayed unchanged, but use the server's slots and cache."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from proxy.admission.claim import NO_CONVERSATION, Claim
from proxy.dialects.jsontree import Json, count_at, text_at, try_parse
from proxy.pipeline.admit.admitting import examine_before_sharing
from proxy.pipeline.admit.queueing import taking_turn
from proxy.upstream.account import account_id
from proxy.upstream.link import Headers
from proxy.upstream.llama import LlamaApi
from proxy.upstream.model import Model
from proxy.upstream.route import Route
from proxy.upstream.server import Server

PATHS = re.compile(r"(?:/v1)?/completions|/completion|/infill")

_PROMPT_FIELDS = ("prompt", "input_prefix", "input_suffix", "input_extra", "suffix")
_CAP_FIELDS = ("n_predict", "max_completion_tokens", "max_tokens")
_FRAME = 8  # special tokens that the server may put around each piece of text


@asynccontextmanager
async def admit(route: Route, server: Server, headers: Headers, body: bytes) -> AsyncIterator[bool]:
    """Wait for the request's turn, and hold its room. Yields whether others may have to wait for it."""
    fields = await asyncio.to_thread(try_parse, body) or {}
    headers = [header for header in headers if header[0] != b"content-type"]
    model = server.model(text_at(fields, "model"))
    model.routes.add(route.name)
    await server.probe(model, account_id(headers), headers, lambda: None, now=False)
    model.size_pool(route.settings.context_window)
    llama = server.llama(model, headers)
    claim = await _claim(llama, model, fields)
    claim.owner = route  # so that the status page counts it under this route
    await examine_before_sharing(llama, model.pool)
    async with taking_turn(model.pool, claim, llama):
        model.cache.note_request(NO_CONVERSATION)
        yield model.pool.is_limited


async def _claim(llama: LlamaApi | None, model: Model, fields: Json) -> Claim:
    """Work out the most that the request can take of the server's slots and cache."""
    pieces = list(_pieces([fields.get(name) for name in _PROMPT_FIELDS]))
    texts = [piece for piece in pieces if isinstance(piece, str)]
    counted = await _count(llama, model, "\n".join(texts))
    prompt = counted + _FRAME * len(texts) + len(pieces) - len(texts)
    window, given = model.pool.capacity or 0, fields.get("prompt")
    if "multimodal_data" in _field_names(given):
        prompt = window  # nothing says what its images cost
    choices = _prompts_in(given) * (count_at(fields, "n_cmpl") or count_at(fields, "n") or 1)
    # A negative cap means no end, and builds differ in which field they heed first.
    caps = [count_at(fields, name) for name in _CAP_FIELDS if fields.get(name) is not None]
    cap = max((window if cap is None else max(cap, 1) for cap in caps), default=window)
    return Claim(NO_CONVERSATION, prompt, min(cap, window), choices, is_streamed=fields.get("stream") is True)


def _pieces(value: object) -> Iterator[str | int]:
    """The texts and token ids in a prompt of any shape."""
    stack = [value]
    while stack:
        match stack.pop():
            case str() | int() as piece:
                yield piece
            case list() as items:
                stack += items
            case dict() as members:
                stack += (member for name, member in members.items() if name != "multimodal_data")


def _prompts_in(prompt: object) -> int:
    """Count the prompts. A list is one prompt if it holds token ids, and otherwise a batch."""
    if isinstance(prompt, list) and not any(isinstance(item, int) for item in prompt):
        return max(len(prompt), 1)
    return 1


def _field_names(prompt: object) -> set[str]:
    items = prompt if isinstance(prompt, list) else [prompt]
    return {name for item in items if isinstance(item, dict) for name in item}


async def _count(llama: LlamaApi | None, model: Model, text: str) -> int:
    """Count a text's tokens on the server if its cache may be shared. Otherwise its bytes are a bound."""
    counted = await llama.count_text(text) if llama and model.pool.cache.may_be_shared else None
    return len(text.encode(errors="replace")) if counted is None else counted
