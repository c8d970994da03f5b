"""What a dialect must be able to do, and what the three have in common."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from proxy.dialects.codec import Decoder, Encoder
from proxy.dialects.events import Content
from proxy.dialects.jsontree import Json, Path, json_text, optional, required, text_at
from proxy.errors import Failure
from proxy.history.view import Kind, Part, Role
from proxy.param_filter import Fields

_ROLES = {
    "system": Role.SYSTEM,
    "developer": Role.SYSTEM,
    "assistant": Role.ASSISTANT,
    "tool": Role.TOOL,
    "function": Role.TOOL,
}
_MEDIA = re.compile("image|audio|video|file|document|screenshot")
_STATE_BLOCKS = ("tool_addition", "tool_removal", "tool_reference", "mcp_tool_listing")


class Dialect(ABC):
    name: str
    path: str
    fields: Fields
    cap_field: str
    """The field in which to set a cap, if the request has none."""
    system_field: str | None = None
    split_turns = False
    text_type = "text"
    no_tools: ClassVar[str | Json] = "none"
    """The `tool_choice` that forbids calls."""
    count_path: str
    """Where llama-server sizes a request, from its root."""
    decoder: type[Decoder]
    encoder: type[Encoder]

    # Requests

    def items(self, body: Json) -> list[Any]:
        name = self.fields.history
        items: list[Any] = required(body.get(name), (name,), list)
        return items

    def is_hosted(self, body: Json) -> bool:
        """Whether the provider keeps a part of this history."""
        return False

    @abstractmethod
    def read(self, item: Json) -> tuple[Role, list[Part]]:
        """One element of the history array. Raises WrongType."""

    def with_words(self, item: Json, text: str) -> Json:
        content = item.get("content") or ""
        if isinstance(content, str):
            return item | {"content": f"{content}\n\n{text}"}
        return item | {"content": [*content, {"type": self.text_type, "text": f"\n\n{text}"}]}

    def message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def without_results(self, item: Json, call_ids: frozenset[str]) -> Json | None:
        """The item less its results for these calls, or None if nothing else is in it."""
        return None

    @abstractmethod
    def add_result(self, items: list[Json], caller: Json, call_id: str, text: str) -> None:
        """End these items with a result for one of the caller's calls."""

    @abstractmethod
    def turn(self, said: Content, results: Sequence[str] = ()) -> list[Json]:
        """The items for a turn of the assistant's, and for a result to each of its calls.

        llama-server continues a turn that ends the history.
        """

    def fit_to_cap(self, body: Json, cap: int, *, is_for_llama: bool) -> Json:
        """Change any other field that must stay below a lowered cap."""
        return body

    def asking_for_usage(self, body: Json) -> Json:
        """The body of a stream that will report its usage."""
        return body

    # Errors

    def error_body(self, failure: Failure) -> Json:
        kind = "invalid_request_error" if failure.status < 500 else "server_error"
        return {
            "error": {"message": failure.message, "type": kind, "param": failure.param, "code": failure.code}
        }

    @abstractmethod
    def error_event(self, failure: Failure) -> bytes: ...


def role_of(item: Json) -> Role:
    return _ROLES.get(required(item.get("role"), ("role",), str), Role.USER)


def read_content(content: Any, path: Path, kind: Kind = Kind.TEXT, call_id: str = "") -> list[Part]:
    """Content in any of its forms: a string, an array of blocks, or nothing."""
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
    """The objects in what should be an array of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
