"""The base class of every kind of server, which is also how a plain OpenAI-compatible API is treated."""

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
    """Whether llama-server runs the model. Outside this package, use `Model.traits` or `Server.llama`."""
    takes_images: bool | None = None
    identity: int = 0
    """A digest that changes with the model file, the template and the build."""
    process: Process = field(default=Process(), compare=False)
    """The state of the server's process. It is not compared, since a restart or a sleep changes no limit."""
    is_alias: bool = field(default=False, compare=False)
    """Whether the server runs the model under another name."""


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
    """The `owned_by` in the server's model list, if that identifies the kind."""
    lists_no_windows = False
    """The server's model list has no windows, so one that lists some need not be tested for this kind."""
    traits = PROVIDER
    """How the server behaves, unless llama-server turns out to run the model."""
    answers_to_any_name = False
    """The server runs one model, whatever name a request gives."""
    loads_on_demand = False
    """Each model has a process and a cache of its own, which starts at its first request."""
    starts_llama_servers = False
    """A loaded model usually has a llama-server of its own, which `llama_root` leads to."""
    is_volatile = False
    """The server's windows change without notice, and are cheap to ask for at every turn."""
    health_path = "/v1/models"
    """A path that the server answers at once however busy it is, and with 503 while it can't serve."""
    routing_header: bytes | None = None
    """For a router, the header whose value keeps a conversation on one of its servers."""
    how_to_enlarge = "Use a model with {}"
    """Advice for a window that is too small, with a place for the size."""

    async def recognise(self, probe: Probe) -> bool:
        """Whether the server is of this kind. This must load no model."""
        owners = {text_at(entry, "owned_by") for entry in (await self.entries(probe)).values()}
        return self.owner in owners

    async def listing(self, probe: Probe, query: str = "") -> Answer:
        """Fetch the model list."""
        return await probe.fetch(f"/v1/models{query}")

    async def entries(self, probe: Probe) -> dict[str, Json]:
        """The entries of the model list, by name."""
        return entries_in(object_in(await self.listing(probe)))

    async def cards(self, probe: Probe) -> dict[str, ModelCard]:
        """What the server says of each model in its list. This must load no model."""
        return {name: card_of(entry) for name, entry in (await self.entries(probe)).items()}

    async def survey(self, probe: Probe, model: str, known: Survey) -> Survey:
        """Find out how the server runs a requested model. This may load that model, and no other."""
        return Survey(window_in(await self.cards(probe), model))

    def traits_of(self, survey: Survey) -> Traits:
        """How the server behaves for the model that this survey describes."""
        return LLAMA_SERVER if survey.is_llama else self.traits

    def llama_root(self, model: str) -> str:
        """What goes before llama-server's own paths, such as `/tokenize`, to reach this model."""
        return ""

    def reports_outage(self, answer: Answer) -> bool:
        """Whether a router says with this error that it can reach none of its servers."""
        return False

    def is_loading_text(self, event: Json) -> bool:
        """Whether the server wrote this event of a stream to pass the time, and not the model."""
        return False


def entries_in(listing: Json) -> dict[str, Json]:
    return {text_at(entry, "id"): entry for entry in objects(listing.get("data"))}


def card_of(entry: Json) -> ModelCard:
    """Read the fields that providers commonly add to an entry of their model list."""
    status = text_at(entry, "status", "value")
    flags = [flag for path in _IMAGE_FLAGS if isinstance(flag := at(entry, *path), bool)]
    return ModelCard(
        window=next(filter(None, (count_at(entry, *path) for path in _WINDOW_FIELDS)), None),
        is_loaded=status == "loaded" if status else None,
        takes_images=flags[0] if flags else holds(at(entry, "architecture", "input_modalities"), "image"),
        takes_tools=holds(entry.get("supported_parameters"), "tools"),
    )


def holds(features: object, feature: str) -> bool | None:
    """Whether a list of features has this one, or None if there is no list."""
    return feature in features if isinstance(features, list) else None


def window_in(cards: dict[str, ModelCard], model: str) -> int | None:
    # A server with one model answers to any name.
    name = listed_as(model, cards) or (next(iter(cards)) if len(cards) == 1 else None)
    return None if name is None else cards[name].window


def listed_as(name: str, listed: Collection[str]) -> str | None:
    """Return the spelling under which a model is listed, or None if it is not.

    Gemini lists a name with a prefix, Ollama with a tag, Anthropic with a date, and OpenRouter without a
    variant such as `:nitro`.
    """
    dated = [other for other in listed if other[:-9] == name and other[-8:].isdecimal()]
    spellings = (name, f"models/{name}", f"{name}:latest", *dated, name.rpartition(":")[0] or name)
    return next((spelling for spelling in spellings if spelling in listed), None)
