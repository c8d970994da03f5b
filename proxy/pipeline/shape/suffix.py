"""What follows the prompt in a retry: the notes for the model, and the draft that it carries on.

A suffix is counted, but never cut or repaired, and it is no part of a cut's key.
"""

import asyncio
from dataclasses import dataclass, field, replace

from proxy.dialects.events import Content, Event, EventKind
from proxy.dialects.jsontree import Json, json_text
from proxy.dialects.request import Request
from proxy.pipeline.mending import Mending
from proxy.reply.draft import Draft, Note
from proxy.reply.prefill import prefill, samples
from proxy.upstream.llama import LlamaApi
from proxy.upstream.traits import Traits

_TAGS = 16  # tokens that a template may put around a turn


@dataclass(frozen=True, slots=True)
class Suffix:
    draft: Draft
    items: list[Json] = field(default_factory=list)
    tokens: int = 0
    carried_tokens: int = 0
    """The tokens of the draft alone, if the server has counted them."""

    def after(self, request: Request) -> Request:
        return request.followed_by(self.items, is_in_call=self.draft.has_calls) if self.items else request


async def suffix_for(
    request: Request, draft: Draft, mending: Mending, traits: Traits, llama: LlamaApi | None
) -> Suffix | None:
    """The suffix that this draft needs, or None if it is to be continued and the server can't do that."""
    items = [item for at, note in enumerate(draft.notes) for item in _items(request, note, at, traits)]
    tokens = sum(request.history.weigh(json_text(item)) + _TAGS for item in items)
    if not draft.is_carried:
        return Suffix(draft, items, tokens)
    if not (mending.can_resume and llama):
        return None
    rendered = await _rendered_samples(llama, draft, request.template_options)
    if (found := prefill(draft, [prompt or "" for prompt in rendered])) is None:
        return None
    raw = found.said.thinking or found.said.text
    carried = await llama.count_text(raw) or 0
    tokens += _TAGS + (carried or request.history.weigh(raw))
    return Suffix(found.draft, [*items, *request.dialect.turn(found.said)], tokens, carried)


async def can_continue(llama: LlamaApi) -> bool | None:
    """Whether this llama-server goes on from the middle of a reply at all. None if it has not answered."""
    draft = Draft()
    draft.add(Event(EventKind.TEXT, "Words"))
    rendered = await _rendered_samples(llama, draft, {})
    if None in rendered or not any(rendered):
        return None
    return prefill(draft, [prompt or "" for prompt in rendered]) is not None


async def _rendered_samples(llama: LlamaApi, draft: Draft, options: Json) -> list[str | None]:
    return await asyncio.gather(*(llama.render(sample | options) for sample in samples(draft)))


def _items(request: Request, note: Note, number: int, traits: Traits) -> list[Json]:
    """The messages that give the model a note. Mistral's templates insist on ids of nine characters."""
    calls = tuple(replace(call, id=f"note{number}{at:04}") for at, call in enumerate(note.said.calls))
    said = Content(note.said.thinking if traits.takes_unsigned_thinking else "", note.said.text, calls)
    words = [request.dialect.message("user", note.words)] * bool(note.words)
    turn = request.dialect.turn(said, note.results)
    if _wants_reasoning_in_every_turn(request, traits):
        turn[:1] = request.dialect.with_reasoning(turn[:1], " ")  # some take an empty one for missing
    return [*turn, *words]


def _wants_reasoning_in_every_turn(request: Request, traits: Traits) -> bool:
    """Whether this may be a provider that insists on it, as the history's own turns suggest."""
    has_field, items = request.dialect.has_reasoning_field, request.dialect.items(request.body)
    return not traits.takes_unsigned_thinking and any(map(has_field, items))
