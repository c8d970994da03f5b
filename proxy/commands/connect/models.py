"""Reading the proxy's model list: what each model takes, and which to choose when the user has not."""

import re
from dataclasses import dataclass

from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, at, count_at, text_at
from proxy.upstream.kinds.base import card_of, holds

# Some lists, such as OpenAI's, don't say what a model is for, so its name must tell.
_NOT_FOR_CHAT = re.compile(r"embed|rerank|whisper|tts|dall-e|moderation", re.IGNORECASE)


@dataclass(frozen=True)
class ListedModel:
    name: str
    window: int | None
    takes_images: bool
    """True unless the server says otherwise, since a client that is told no never lets one be attached."""
    is_anthropic: bool


def models_in(listing: object) -> list[ListedModel]:
    """Read the models in a list. The best default comes first, and equals keep their order."""
    entries = {text_at(entry, "id"): entry for entry in objects(at(listing, "data")) if text_at(entry, "id")}
    return [
        ListedModel(
            name=entry["id"],
            window=count_at(entry, "context_length") or None,
            takes_images=card_of(entry).takes_images is not False,
            is_anthropic=entry.get("type") == "model",
        )
        for entry in sorted(entries.values(), key=_drawbacks)
    ]


def _drawbacks(entry: Json) -> tuple[bool, ...]:
    """A sort key: what counts against a model as the default, the gravest first."""
    card, status = card_of(entry), text_at(entry, "status", "value")
    return (
        status == "unavailable" or entry.get("lifecycle") == "retired",
        holds(at(entry, "architecture", "output_modalities"), "text") is False,
        bool(_NOT_FOR_CHAT.search(entry["id"])),
        entry.get("lifecycle") == "deprecated",
        not card.is_loaded,
    )
