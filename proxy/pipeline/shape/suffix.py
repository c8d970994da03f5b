"""What follows the prompt in a retry: the notes for the model, and the draft that it carries on.

A suffix is counted, but never cut or repaired, and it is no part of a cut's key.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from proxy.dialects.events import Content, Event, EventKind
from proxy.dialects.jsontree import Json, at, encode, json_text, text_at, try_parse
from proxy.dialects.request import Request
from proxy.errors import Failure
from proxy.pipeline.attempt import Job
from proxy.pipeline.mending import Mending
from proxy.reply.draft import Draft, Note
from proxy.reply.prefill import prefill, samples
from proxy.upstream.link import Dropped, Headers
from proxy.upstream.model import Model
from proxy.upstream.probe import JSON
from proxy.upstream.server import Server

_ASK_SECONDS = 30
_TAGS = 16  # tokens that a template may put around a turn


@dataclass(frozen=True, slots=True)
class Suffix:
    draft: Draft
    items: list[Json] = field(default_factory=list)
    tokens: int = 0
    carried_tokens: int = 0
    """Those of the draft alone, if the server has counted them."""

    def after(self, request: Request) -> Request:
        return request.followed_by(self.items, is_in_call=self.draft.has_calls) if self.items else request


async def suffix_for(job: Job, server: Server, model: Model, mending: Mending, draft: Draft) -> Suffix | None:
    """None if the draft is to be carried on, and this server can't do that."""
    request = job.request
    items = [
        item
        for at, note in enumerate(draft.notes)
        for item in _items(request, note, at, model.survey.is_llama)
    ]
    tokens = sum(request.history.weigh(json_text(item)) + _TAGS for item in items)
    if not draft.is_carried:
        return Suffix(draft, items, tokens)
    if not mending.can_resume:
        return None
    ask = partial(_ask, server, model, job.headers, request.template_options)
    rendered = await asyncio.gather(*(ask("/apply-template", sample) for sample in samples(draft)))
    if (found := prefill(draft, [text_at(answer, "prompt") for answer in rendered])) is None:
        return None
    raw = found.said.thinking or found.said.text
    counted = at(await ask("/tokenize", {"content": raw}), "tokens")
    carried = len(counted) if isinstance(counted, list) else 0
    tokens += _TAGS + (carried or request.history.weigh(raw))
    return Suffix(found.draft, [*items, *request.dialect.turn(found.said)], tokens, carried)


async def can_continue(server: Server, model: Model, headers: Headers) -> bool | None:
    """Whether this llama-server goes on from the middle of a reply at all. None if it has not answered."""
    draft, ask = Draft(), partial(_ask, server, model, headers, {})
    draft.add(Event(EventKind.TEXT, "Words"))
    answers = await asyncio.gather(*(ask("/apply-template", sample) for sample in samples(draft)))
    rendered = [text_at(answer, "prompt") for answer in answers]
    return prefill(draft, rendered) is not None if any(rendered) and None not in answers else None


async def _ask(
    server: Server, model: Model, headers: Headers, options: Json, path: str, body: Json
) -> Json | None:
    path, body = server.kind.llama_root(model.name) + path, body | options | {"model": model.name}
    with suppress(TimeoutError, Dropped, Failure):
        async with asyncio.timeout(_ASK_SECONDS):
            answer = await server.link.fetch("POST", path, [*headers, JSON], encode(body))
        return try_parse(answer.body)
    return None


def _items(request: Request, note: Note, number: int, is_llama: bool) -> list[Json]:
    """Other servers refuse unsigned thinking, and Mistral's templates insist on ids of nine characters."""
    calls = tuple(replace(call, id=f"note{number}{at:04}") for at, call in enumerate(note.said.calls))
    said = Content(note.said.thinking * is_llama, note.said.text, calls)
    words = [request.dialect.message("user", note.words)] * bool(note.words)
    return [*request.dialect.turn(said, note.results), *words]
