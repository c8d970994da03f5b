"""The `Dialect` class, which says what differs between the APIs' requests, and helpers to read them."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from proxy.dialects.codec import Decoder, Encoder
from proxy.dialects.events import Call, Content
from proxy.dialects.jsontree import Json, Path, json_text, optional, required, text_at
from proxy.errors import Failure
from proxy.history.view import Entry, Kind, Part, Role
from proxy.param_filter import Fields

_ROLES = {
    "system": Role.SYSTEM,
    "developer": Role.SYSTEM,
    "assistant": Role.ASSISTANT,
    "tool": Role.TOOL,
    "function": Role.TOOL,
}
_MEDIA = re.compile("image|audio|video|file|document|screenshot")
THINKING_BLOCKS = ("thinking", "redacted_thinking")
_STATE_BLOCKS = ("tool_addition", "tool_removal", "tool_reference", "mcp_tool_listing")


class Dialect(ABC):
    """One API. An *item* is an element of its history array. No method changes the JSON that it is given."""

    name: str
    """The API's name in the log, in a recording and after `--api`."""
    path: str
    """The URL path of its endpoint, after `/v1`."""
    fields: Fields
    cap_field: str
    """The field in which to set a cap, if the request has none."""
    decoder: type[Decoder]
    encoder: type[Encoder]
    system_field: str | None = None
    """The top-level field that holds the system prompt, if the API has one."""
    split_turns = False
    """Whether one turn of the assistant's is a run of items, and not a single item."""
    text_type = "text"
    """The `type` of a block that holds the user's text."""
    own_blocks: tuple[str, ...] = ()
    """The types of block, besides text and media, that every server of this API takes."""
    no_tools: ClassVar[str | Json] = "none"
    """The `tool_choice` that forbids calls."""
    sends_api_key_header = False
    """Whether the API's clients send their key as `x-api-key`."""
    count_path: str
    """The URL path at which llama-server counts or renders a request."""
    newer_count_paths: tuple[str, ...] = ()
    """URL paths to try before `count_path`. Only newer builds of llama-server have them."""
    llama_hides_cut_off = False
    """Whether llama-server calls a reply in this API complete although it has cut the reply off."""

    # Reading a request

    def recognises(self, body: Json) -> bool:
        """Return whether the body has something that only this API has."""
        return False

    def items(self, body: Json) -> list[Any]:
        name = self.fields.history
        items: list[Any] = required(body.get(name), (name,), list)
        return items

    def is_hosted(self, body: Json) -> bool:
        """Return whether the provider keeps a part of this history."""
        return False

    @abstractmethod
    def read(self, item: Json) -> tuple[Role, list[Part]]:
        """Return an item's role and its parts. Raises WrongType if a field has the wrong type."""

    def blocks(self, message: Json) -> list[Any]:
        """Return a message's content as a list of blocks, even if the client wrote a string."""
        content = message.get("content") or []
        return [self.text_block(message["role"], content)] if isinstance(content, str) else list(content)

    # Writing items

    def message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def text_block(self, role: str, text: str) -> Json:
        return {"type": self.text_type, "text": text}

    def with_blocks(self, message: Json, blocks: list[Any]) -> Json:
        return message | {"content": blocks}

    def with_words(self, item: Json, text: str) -> Json:
        """Return the message with this text as a further paragraph."""
        content = item.get("content") or ""
        if isinstance(content, str):
            return item | {"content": f"{content}\n\n{text}"}
        return item | {"content": [*content, {"type": self.text_type, "text": f"\n\n{text}"}]}

    def without_results(self, item: Json, call_ids: frozenset[str]) -> Json | None:
        """Return the item without its results for these calls, or None if it holds nothing else."""
        return None

    @abstractmethod
    def add_result(self, items: list[Json], caller: Json, call_id: str, text: str) -> None:
        """Add to the end of `items` a result for one of the calls in the item `caller`."""

    @abstractmethod
    def turn(self, said: Content, results: Sequence[str] = ()) -> list[Json]:
        """Return the items for a turn of the assistant's, and for a result to each of its calls."""

    # Repairing items. Where an API keeps a default that changes nothing, that repair is never made.

    def joined(self, first: Json, second: Json) -> Json:
        """Return one message that holds all of two messages of the same role."""
        return self.with_blocks(second | first, self.blocks(first) + self.blocks(second))

    def with_ids(self, item: Json, new_id: Callable[[str], str]) -> Json:
        """Return the item with the id of each of its calls or results passed through `new_id`, in order."""
        return item

    def map_results(self, item: Json, change: Callable[[Json, str], Json]) -> Json:
        """Apply `change` to each result in the item. It gets the result and the key of its content."""
        return change(item, "content")

    def calls_apart(self, item: Json) -> list[Json]:
        """Return an item for each call in this one. The first keeps whatever else the assistant said."""
        return [item]

    def results_apart(self, item: Json) -> list[Json]:
        """Return an item for each result in this one. Whatever else it holds is left out."""
        return [item]

    def with_reasoning(self, turn: list[Json], text: str) -> list[Json]:
        """Return the items of an assistant's turn, with this text as its reasoning if it has none."""
        return turn

    def has_reasoning_field(self, item: Json) -> bool:
        """Whether the item has the field that some providers want in every turn of the assistant's."""
        return False

    def with_type(self, item: Json) -> Json:
        """Return the item with its `type`, if the API lets a client omit one that some servers need."""
        return item

    def as_common_items(self, item: Json, entry: Entry) -> list[Json]:
        """Return what stands for the item on a server that knows only the API's common kinds of item."""
        return [item]

    # Changing other fields

    def fit_to_cap(self, body: Json, cap: int, *, is_for_llama: bool) -> Json:
        """Return the body with any field lowered that must stay below its new cap."""
        return body

    def asking_for_usage(self, body: Json) -> Json:
        """Return the body with whatever makes its stream report the usage."""
        return body

    def thinking_budget(self, tokens: int) -> Json:
        """Return the fields that make llama-server end a thought after this many tokens."""
        return {"thinking_budget_tokens": tokens}

    def thinking_off(self, body: Json) -> Json:
        """Return, for each field of the body that asks for thinking, the value that turns thinking off."""
        off: Json = {"thinking": {"type": "disabled"}, "enable_thinking": False}
        return {name: value for name, value in off.items() if body.get(name)}

    def with_only_functions(self, body: Json) -> tuple[Json, dict[str, Call]]:
        """Return the body with each other kind of tool written as a function.

        The second value holds an empty call in the client's own form, by the name of each such function.
        """
        return body, {}

    def tool_choice(self, named: Json, mode: str) -> str | Json:
        """Return a `tool_choice` that names no tool, to replace `named`. `mode` is `auto` or `required`."""
        return mode

    # Errors

    def error_body(self, failure: Failure) -> Json:
        kind = "invalid_request_error" if failure.status < 500 else "server_error"
        return {
            "error": {"message": failure.message, "type": kind, "param": failure.param, "code": failure.code}
        }

    @abstractmethod
    def error_event(self, failure: Failure) -> bytes:
        """Return the events that end a stream with this error."""


def role_of(item: Json) -> Role:
    return _ROLES.get(required(item.get("role"), ("role",), str), Role.USER)


def read_content(content: Any, path: Path, kind: Kind = Kind.TEXT, call_id: str = "") -> list[Part]:
    """Return the parts of content that is a string, an array of blocks or null."""
    if isinstance(optional(content, path, str, list), list):
        parts = [read_block(block, (*path, number), kind, call_id) for number, block in enumerate(content)]
    else:
        parts = [Part(kind, content, path, call_id)] if content else []
    if kind is not Kind.RESULT:
        return parts
    first = next((part for part in parts if part.kind is kind), None)
    if first is None:
        # An empty result still answers its call.
        return [*parts, Part(kind, "", None if isinstance(content, list) else path, call_id)]
    return [part if part is first else replace(part, continues=True) for part in parts]


def read_block(block: Any, path: Path, kind: Kind = Kind.TEXT, call_id: str = "") -> Part:
    if isinstance(required(block, path, dict, str), str):
        return Part(kind, block, path, call_id)
    block_type = text_at(block, "type")
    if block_type.endswith("text"):
        return Part(kind, optional(block.get("text"), (*path, "text"), str) or "", (*path, "text"), call_id)
    if _MEDIA.search(block_type):
        return Part(Kind.MEDIA, json_text(block), path, call_id)
    return Part(Kind.STATE if block_type in _STATE_BLOCKS else Kind.SEALED, json_text(block), None, call_id)


def read_call(arguments: Any, path: Path, call_id: str, tool: str) -> Part:
    if isinstance(optional(arguments, path, str, dict, list), dict | list):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return Part(Kind.CALL, arguments or "", path, call_id, tool)


def objects(value: Any) -> list[Json]:
    """Return the objects in an array, or nothing if the value is no array."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def is_text(block: Any) -> bool:
    return text_at(block, "type").endswith("text")


def with_id(holder: Json, key: str, new_id: Callable[[str], str]) -> Json:
    """Return a call or a result with the id under `key` passed through `new_id`."""
    old = text_at(holder, key)
    return holder if (new := new_id(old)) == old else holder | {key: new}


def function_name(namespace: str, name: str) -> str:
    """Return the name of the plain function that stands for a tool in a namespace."""
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def left_out(what: str, kind: str) -> str:
    """Return the marker for an item or a block of a type that the server does not take."""
    named = f" of the type {kind}" if re.fullmatch(r"\w{1,40}", kind) else ""
    return f"[{what}{named} is left out here, since the server does not take it. You cannot see it.]"
