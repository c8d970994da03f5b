"""What can be asked of any kind of server, and the answers for a plain OpenAI-compatible API."""

from collections.abc import Collection
from dataclasses import dataclass, field

from proxy.cache_misses import Process
from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, at, count_at, text_at
from proxy.upstream.link import Answer
from proxy.upstream.probe import Probe, object_in
from proxy.upstream.traits import LLAMA_SERVER, PROVIDER, Traits

# Never `n_ctx_train`: the length that a model was trained to says nothing of the server.
_WINDOW_FIELDS = (
    ("meta", "n_ctx"),
    ("max_model_len",),
    ("context_length",),
    ("context_window",),
    ("max_context_length",),
    ("max_input_tokens",),
)
_IMAGE_FLAGS = (("capabilities", "vision"), ("capabilities", "image_input", "supported"))


@dataclass(frozen=True, slots=True)
class Survey:
    """How a server runs a model that has been asked for. If that changes, all that was learned is dropped."""

    window: int | None = None
    slots: int | None = None
    shares_cache: bool | None = None
    """Whether requests that overfill the cache together abort each other. llama-server doesn't say."""
    is_llama: bool = False
    """llama-server runs it, so prompts can be counted, and one that is too long is refused."""
    takes_images: bool | None = None
    identity: int = 0
    """Changes with the model file, the template and the build."""
    process: Process = field(default=Process(), compare=False)
    """A restart or a sleep empties the cache, and leaves all that was learned true."""
    is_alias: bool = field(default=False, compare=False)
    """The server runs the model under another name."""


@dataclass(frozen=True, slots=True)
class ModelCard:
    """What a server says of a model without loading it. None stands for what it doesn't say."""

    window: int | None = None
    is_loaded: bool | None = None
    takes_images: bool | None = None
    takes_tools: bool | None = None
    is_for_embeddings: bool = False


class ServerKind:
    name = "An OpenAI-compatible API"
    owner: str | None = None
    """The `owned_by` in its model list, if that gives it away."""
    traits = PROVIDER
    """How it behaves, unless llama-server turns out to run the model."""
    loads_on_demand = False
    """Each model has a process and a cache of its own, which starts at its first request."""
    is_volatile = False
    """Its windows change without notice, and it is cheap to ask at every turn."""
    truncates = False
    """It answers a prompt that is too long from a part of it, and does not say so."""
    hides_overflow = False
    """It reports a prompt that is too long as a full cache, or as an empty reply."""
    health_path = "/v1/models"
    """It is answered at once however busy the server is, and with 503 while it can't serve."""
    routing_header: bytes | None = None
    """It is a router, and keeps the requests that have the same value in this header on one server."""
    how_to_enlarge = "Use a model with {}"
    """Advice for a window that is too small, with a place for the size."""

    async def recognise(self, probe: Probe) -> bool:
        return any(entry.get("owned_by") == self.owner for entry in (await self.entries(probe)).values())

    async def listing(self, probe: Probe, query: str = "") -> Answer:
        return await probe.fetch(f"/v1/models{query}")

    async def entries(self, probe: Probe) -> dict[str, Json]:
        return entries_in(object_in(await self.listing(probe)))

    async def cards(self, probe: Probe) -> dict[str, ModelCard]:
        """By the names in its list. This never loads a model."""
        return {name: card_of(entry) for name, entry in (await self.entries(probe)).items()}

    async def survey(self, probe: Probe, model: str, known: Survey) -> Survey:
        """For a request that names this model, which may be loaded to find out. No other is."""
        return Survey(window_in(await self.cards(probe), model))

    def traits_of(self, survey: Survey) -> Traits:
        """How the server behaves for the model that this survey describes."""
        return LLAMA_SERVER if survey.is_llama else self.traits

    def llama_root(self, model: str) -> str:
        """What goes before llama-server's own paths, such as `/tokenize`, to reach this model."""
        return ""

    def reports_outage(self, answer: Answer) -> bool:
        """Whether this error is a router's word that it can reach none of its servers."""
        return False

    def is_loading_text(self, event: Json) -> bool:
        """Whether the server wrote this event of a stream to pass the time, and not the model."""
        return False


def entries_in(listing: Json) -> dict[str, Json]:
    return {text_at(entry, "id"): entry for entry in objects(listing.get("data"))}


def card_of(entry: Json) -> ModelCard:
    """From an entry of a model list, in the fields that providers commonly add."""
    status = text_at(entry, "status", "value")
    flags = [flag for path in _IMAGE_FLAGS if isinstance(flag := at(entry, *path), bool)]
    return ModelCard(
        window=next(filter(None, (count_at(entry, *path) for path in _WINDOW_FIELDS)), None),
        is_loaded=status == "loaded" if status else None,
        takes_images=flags[0] if flags else holds(at(entry, "architecture", "input_modalities"), "image"),
        takes_tools=holds(entry.get("supported_parameters"), "tools"),
    )


def holds(features: object, feature: str) -> bool | None:
    return feature in features if isinstance(features, list) else None


def window_in(cards: dict[str, ModelCard], model: str) -> int | None:
    # A server with one model answers to any name.
    name = listed_as(model, cards) or (next(iter(cards)) if len(cards) == 1 else None)
    return None if name is None else cards[name].window


def listed_as(name: str, listed: Collection[str]) -> str | None:
    """Gemini lists a name with a prefix, Ollama with a tag, Anthropic with a date, and OpenRouter without
    a variant such as `:nitro`."""
    dated = [other for other in listed if other[:-9] == name and other[-8:].isdecimal()]
    spellings = (name, f"models/{name}", f"{name}:latest", *dated, name.rpartition(":")[0] or name)
    return next((spelling for spelling in spellings if spelling in listed), None)
