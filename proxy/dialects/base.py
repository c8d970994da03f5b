"""What a dialect must be able to do, and what the three have in common."""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, ClassVar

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


class Signal(Enum):
    """What one event of a stream means to the relay."""

    OPENING = auto()  # says only that a reply will come
    CONTENT = auto()
    USAGE = auto()  # sent only to those who ask for it
    PROGRESS = auto()  # of the prefill, from llama-server to those who ask for it
    LAST = auto()  # the last event, which has content
    END = auto()  # the last event, which has none
    ERROR = auto()


@dataclass(frozen=True, slots=True)
class Prefill:
    """How far the server is with reading a prompt, in tokens."""

    total: int
    read: int
    """So far, with those that were cached."""
    cached: int


@dataclass(slots=True)
class ReplyReport:
    """What an upstream says about its own reply."""

    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    reply_tokens: int | None = None
    hit_limit: bool | None = None
    """Whether the reply ran out of room; None where the upstream's word on that can't be trusted."""
    finished: int = 0
    """Choices that came to an end."""
    ran_tools: bool = False
    """The provider ran tools of its own, so its usage is a sum over several prompts."""
    first_prompt_tokens: int | None = None
    """The size of the first of those prompts, which is the one that was sent."""
    prefill: Prefill | None = None

    @property
    def sent_tokens(self) -> int | None:
        return self.first_prompt_tokens if self.ran_tools else self.prompt_tokens


class Dialect(ABC):
    name: str
    path: str
    fields: Fields
    cap_field: str
    """The field in which to set a cap, if the request has none."""
    system_field: str | None = None
    split_turns = False
    streams_progress = False
    """Whether llama-server can tell a prefill's progress in a stream."""
    text_type = "text"
    no_tools: ClassVar[str | Json] = "none"
    """The `tool_choice` that forbids calls."""
    count_path: str
    """Where llama-server sizes a request, from its root."""
    notable: re.Pattern[bytes]
    """Matches every event that `read_event` must see once content is flowing."""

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

    def fit_to_cap(self, body: Json, cap: int) -> Json:
        """Change any other field that must stay below a lowered cap."""
        return body

    def asking_for_usage(self, body: Json) -> Json:
        """The body of a stream that will report its usage."""
        return body

    # Replies

    @abstractmethod
    def read_reply(self, reply: Json, report: ReplyReport) -> Signal: ...

    @abstractmethod
    def read_event(self, event: Json, report: ReplyReport) -> Signal: ...

    @abstractmethod
    def reply_text(self, reply: Json) -> str: ...

    @abstractmethod
    def event_text(self, event: Json) -> str:
        """What an event of a stream adds to the reply's text."""

    @abstractmethod
    def keep_alive(self, model: str, *, first: bool) -> bytes:
        """An event with no content. An SSE comment won't do, since some clients time out despite it."""

    def without_usage(self, usage_event: Json) -> bytes:
        """What is left of a USAGE event for a client that did not ask for it."""
        return b""

    def is_empty_chunk(self, event: Json) -> bool:
        """Whether it is an event of the reply that adds nothing to it, though it may end it."""
        return False

    def reply_id(self, event: Json) -> str:
        """The id by which the SDK will know the reply for the rest of this stream, if the event gives one."""
        return ""

    def is_stored(self, event: Json) -> bool:
        """Whether the provider stores the reply, so that a later request may refer to its id."""
        return False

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


def event(data: Json, name: str | None = None) -> bytes:
    label = f"event: {name}\n" if name else ""
    return f"{label}data: {json.dumps(data)}\n\n".encode()


def objects(value: Any) -> list[Json]:
    """The objects in what should be an array of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
