"""Which fields of a request are essential.

A field is essential when the request means something else without it: it holds the conversation, sets the
shape of the answer, or says where the prompt may be sent. Any other field, known or not, is optional.
"""

from dataclasses import dataclass
from typing import Any

from proxy.param_filter.paths import EACH, Path


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CORE = _names("model messages input tools tool_choice functions function_call stream timeout mcp_servers")
_SHAPE = _names(
    "response_format n stop stop_token_ids modalities audio format grammar grammar_lazy grammar_triggers"
    " grammar_string json_schema regex regex_pattern ebnf structural_tag structured_outputs response_schema"
    " guided_json guided_regex guided_choice guided_grammar"
)
_ROUTING = _names(
    "provider providers providerOptions provider_options models route fallbacks zdr data_collection"
    " data_retention data_residency inference_geo no-log"
)

# These fields are optional, but they may send a request to another endpoint that has other limits.
_STEERING = _names(
    "service_tier speed transforms plugins preset betas anthropic_beta api_base base_url api_key api_version"
    " custom_llm_provider region tags options num_ctx"
)

# Optional objects that may carry a shape or a routing preference beside settings that can go.
_CARRIERS = _names("text output_config extra_body nvext generation_config generationConfig")

# Essential lists whose items have optional keys, such as `cache_control`.
_LISTS = _names("messages input system tools functions")

# Values that the user or a model wrote: schemas and arguments. No key in them is a parameter.
OPAQUE = _names("parameters input_schema output_schema schema properties arguments input format action")

_STRUCTURE = OPAQUE | _names(
    "role type content text id name description function custom tools tool_calls function_call"
    " tool_call_id tool_use_id call_id approval_request_id approve output is_error thinking summary data"
    " signature thought_signature encrypted_content source media_type url image_url video_url audio_url"
    " input_audio file file_id file_url file_data filename server_label server_url require_approval"
    " allowed_tools vector_store_ids"
)

# These paths end in a name from `_STRUCTURE`, but are optional: clients add them for their own use.
_DECORATION: frozenset[Path] = frozenset(
    {
        ("messages", EACH, "name"),
        ("messages", EACH, "id"),
        ("messages", EACH, "thinking"),
        ("messages", EACH, "tool_calls", EACH, "call_id"),
    }
)


@dataclass(frozen=True)
class Fields:
    """What a dialect calls its reply caps and its history, and the essential fields that it alone has."""

    caps: tuple[str, ...]
    history: str
    essential: frozenset[str] = frozenset()

    def is_essential(self, path: Path) -> bool:
        """Return whether the field must stay as it is. A reply cap need not, since it may be renamed."""
        root, inner = path[0], path[1:]
        if inner and root in _CARRIERS:
            return _sets_shape_or_routing(inner[0])
        if inner and (root in _LISTS or root == self.history):
            if inner[0] != EACH or not OPAQUE.isdisjoint(inner):
                return True
            return path[-1] in _STRUCTURE and path not in _DECORATION
        return root in _CORE or root == self.history or root in self.essential or _sets_shape_or_routing(root)


def is_needed(path: Path, holder: dict[str, Any]) -> bool:
    """Return whether a field that is usually optional is essential in the object `holder`."""
    value = holder[path[-1]]
    if len(path) == 1 and path[0] in _CARRIERS and isinstance(value, dict):
        return any(_sets_shape_or_routing(key) for key in value)
    return path[-1] == "name" and holder.get("role") == "function"


def routing_of(body: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a request that may decide which endpoint behind the upstream answers it."""
    holders = {"": body} | {name: body[name] for name in _CARRIERS if isinstance(body.get(name), dict)}
    return {
        f"{name}.{key}": value
        for name, holder in holders.items()
        for key, value in holder.items()
        if (key in _ROUTING or key in _STEERING) and value is not None
    }


def _sets_shape_or_routing(key: str) -> bool:
    return key in _SHAPE or key in _ROUTING or key.startswith("guided_")
