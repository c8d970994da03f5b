"""LM Studio. From version 0.4, its own API shows the window of each loaded instance of a model.

It says "Context size has been exceeded." both for a full shared cache and for one prompt that is too long,
and may send an empty reply instead.
"""

from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, at, count_at, text_at
from proxy.upstream.kinds.base import ModelCard, ServerKind, Survey
from proxy.upstream.probe import Probe
from proxy.upstream.traits import Traits

_MODELS = "/api/v1/models"


class LMStudio(ServerKind):
    name = "LM Studio"
    traits = Traits(runs_its_own_model=True, is_free=True, hides_overflow=True)
    owner = "organization_owner"
    lists_no_windows = True
    loads_on_demand = True
    is_volatile = True
    how_to_enlarge = "In LM Studio, raise the model's context length to {}"

    async def recognise(self, probe: Probe) -> bool:
        # LM Studio answers 200 to any path, so only the body shows whether it has this one.
        is_recent = any("loaded_instances" in model for model in await _models(probe))
        return is_recent or await super().recognise(probe)

    async def cards(self, probe: Probe) -> dict[str, ModelCard]:
        models, cards = await _models(probe), await super().cards(probe)
        for model in models:
            for name in {text_at(model, "key"), *(text_at(one, "id") for one in _instances([model]))}:
                serving = _serving(models, name)
                cards[name] = ModelCard(
                    window=_survey_of(serving).window,
                    is_loaded=bool(serving),
                    takes_images=_flag(model, "vision"),
                    takes_tools=_flag(model, "trained_for_tool_use"),
                    is_for_embeddings=model.get("type") == "embedding",
                )
        return {name: cards[name] for name in await self.entries(probe)}

    async def survey(self, probe: Probe, model: str, known: Survey) -> Survey:
        models = await _models(probe)
        is_its_own = any(entry.get("key") == model for entry in models)
        if not _serving(models, model) and (is_its_own or (models and not _instances(models))):
            # Unlike its call for loading, a chat follows the user's settings for unloading other models.
            hello = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
            await probe.load("/v1/chat/completions", hello)
        return _survey_of(_serving(await _models(probe), model))


async def _models(probe: Probe) -> list[Json]:
    return objects((await probe.get(_MODELS)).get("models"))


def _instances(models: list[Json]) -> list[Json]:
    """The loaded instances of the models that can chat."""
    chatting = (model for model in models if model.get("type") != "embedding")
    return [instance for model in chatting for instance in objects(model.get("loaded_instances"))]


def _serving(models: list[Json], name: str) -> list[Json]:
    """The instances that may answer to this name. A lone one answers to a name that no model has."""
    loaded = _instances(models)
    if named := [instance for instance in loaded if instance.get("id") == name]:
        return named
    if keyed := [model for model in models if model.get("key") == name]:
        return _instances(keyed)
    return loaded if len(loaded) == 1 else []


def _survey_of(instances: list[Json]) -> Survey:
    """Describe the smallest instance. `max_context_length` is not used, since it is the trained length."""
    smallest = min(instances, key=lambda one: count_at(one, "config", "context_length") or 0, default={})
    window, slots = count_at(smallest, "config", "context_length"), count_at(smallest, "config", "parallel")
    # Parallel requests share one cache unless the user turns that off, which the list doesn't show.
    return Survey(window, slots, shares_cache=(slots or 1) > 1)


def _flag(model: Json, name: str) -> bool | None:
    flag = at(model, "capabilities", name)
    return flag if isinstance(flag, bool) else None
