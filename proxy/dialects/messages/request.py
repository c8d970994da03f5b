"""The requests of Messages. Results are blocks of a user message, ahead of any words of the user's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from proxy.dialects.base import (
    THINKING_BLOCKS,
    Dialect,
    objects,
    read_block,
    read_call,
    read_content,
    role_of,
    with_id,
)
from proxy.dialects.codec import sse_event, without
from proxy.dialects.events import Content
from proxy.dialects.jsontree import Json, Path, at, count_at, text_at
from proxy.dialects.messages.decode import MessagesDecoder
from proxy.dialects.messages.encode import MessagesEncoder, blocks_of
from proxy.errors import Failure
from proxy.history.view import Kind, Part, Role
from proxy.param_filter import Fields

_LEAST_THINKING = 1024
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


class Messages(Dialect):
    name = "messages"
    path = "/messages"
    fields = Fields(
        caps=("max_tokens",),
        history="messages",
        essential=frozenset({"system", "stop_sequences", "output_format"}),
    )
    cap_field = "max_tokens"
    system_field = "system"
    own_blocks = ("tool_use", "tool_result", *THINKING_BLOCKS)
    no_tools: ClassVar[Json] = {"type": "none"}
    sends_api_key_header = True
    count_path = "/v1/messages/count_tokens"
    decoder, encoder = MessagesDecoder, MessagesEncoder

    def recognises(self, body: Json) -> bool:
        if "messages" not in body:
            return False
        blocks = (block for message in objects(body["messages"]) for block in objects(message.get("content")))
        return "system" in body or any(block.get("type") in ("tool_use", "tool_result") for block in blocks)

    def read(self, item: Json) -> tuple[Role, list[Part]]:
        role, content = role_of(item), item.get("content")
        if not isinstance(content, list):
            return role, read_content(content, ("content",))
        parts = [
            part for number, block in enumerate(content) for part in _read(block, ("content", number), role)
        ]
        return Role.TOOL if any(part.kind is Kind.RESULT for part in parts) else role, parts

    def without_results(self, item: Json, call_ids: frozenset[str]) -> Json | None:
        kept = [
            block
            for block in item["content"]
            if at(block, "type") != "tool_result" or text_at(block, "tool_use_id") not in call_ids
        ]
        return item | {"content": kept} if kept else None

    def add_result(self, items: list[Json], caller: Json, call_id: str, text: str) -> None:
        result = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        if items[-1]["role"] == "user" and isinstance(items[-1].get("content"), list):
            items[-1] = items[-1] | {"content": [result, *items[-1]["content"]]}
        else:
            items.append({"role": "user", "content": [result]})

    def turn(self, said: Content, results: Sequence[str] = ()) -> list[Json]:
        items: list[Json] = [{"role": "assistant", "content": blocks_of(said)}]
        for call, result in reversed(list(zip(said.calls, results, strict=True))):
            self.add_result(items, items[0], call.id, result)  # which puts it before the earlier ones
        return items

    def with_ids(self, item: Json, new_id: Callable[[str], str]) -> Json:
        kind, key = ("tool_use", "id") if item["role"] == "assistant" else ("tool_result", "tool_use_id")
        return _map_blocks(item, kind, lambda block: with_id(block, key, new_id))

    def map_results(self, item: Json, change: Callable[[Json, str], Json]) -> Json:
        return _map_blocks(item, "tool_result", lambda block: change(block, "content"))

    def calls_apart(self, item: Json) -> list[Json]:
        first, *others = (block for block in item["content"] if at(block, "type") == "tool_use")
        said = [block for block in item["content"] if at(block, "type") != "tool_use"]
        return [item | {"content": [*said, first]}, *(item | {"content": [call]} for call in others)]

    def results_apart(self, item: Json) -> list[Json]:
        return [
            item | {"content": [block]} for block in item["content"] if at(block, "type") == "tool_result"
        ]

    def with_reasoning(self, turn: list[Json], text: str) -> list[Json]:
        (message,) = turn
        blocks = self.blocks(message)
        if any(at(block, "type") in THINKING_BLOCKS for block in blocks):
            return turn
        return [message | {"content": [{"type": "thinking", "thinking": text}, *blocks]}]

    def tool_choice(self, named: Json, mode: str) -> Json:
        return without(named, "name") | {"type": "any"}

    def fit_to_cap(self, body: Json, cap: int, *, is_for_llama: bool) -> Json:
        """Lower the thinking budget, which must stay below the cap.

        Anthropic refuses a small budget, so thinking is turned off there. llama-server takes any budget, and
        reads `disabled` as a budget without end.
        """
        if (count_at(body, "thinking", "budget_tokens") or 0) < cap:
            return body
        least = 1 if is_for_llama else _LEAST_THINKING
        if cap <= least:
            return body | self.thinking_off(body)
        return body | {"thinking": body["thinking"] | {"budget_tokens": max(cap // 2, least)}}

    def thinking_budget(self, tokens: int) -> Json:
        return {"thinking": {"type": "enabled", "budget_tokens": tokens}}

    def thinking_off(self, body: Json) -> Json:
        """Anthropic refuses a strategy for clearing old thinking while thinking is off, so that goes too."""
        changes, edits = super().thinking_off(body), at(body, "context_management", "edits")
        if changes and isinstance(edits, list):
            others = [edit for edit in edits if not text_at(edit, "type").startswith("clear_thinking")]
            changes["context_management"] = body["context_management"] | {"edits": others}
        return changes

    def error_body(self, failure: Failure) -> Json:
        kind = _ERROR_TYPES.get(
            failure.status, "invalid_request_error" if failure.status < 500 else "api_error"
        )
        # Anthropic's clients know an overflow by these words.
        lead = "prompt is too long: " if failure.code == "context_length_exceeded" else ""
        return {"type": "error", "error": {"type": kind, "message": lead + failure.message}}

    def error_event(self, failure: Failure) -> bytes:
        return sse_event(self.error_body(failure), "error")


def _map_blocks(item: Json, kind: str, change: Callable[[Json], Json]) -> Json:
    blocks = [change(block) if at(block, "type") == kind else block for block in item["content"]]
    return item | {"content": blocks}


def _read(block: Any, path: Path, role: Role) -> list[Part]:
    kind = at(block, "type")
    if kind == "tool_use" and role is Role.ASSISTANT:
        # The input is an object already, so it can't be cut off.
        given = isinstance(block.get("input"), dict)
        call = read_call(
            block["input"] if given else {}, (*path, "input"), text_at(block, "id"), text_at(block, "name")
        )
        return [call if given else replace(call, path=None)]
    if kind == "tool_result" and role is Role.USER:
        parts = read_content(
            block.get("content"), (*path, "content"), Kind.RESULT, text_at(block, "tool_use_id")
        )
        return [replace(part, failed=True) for part in parts] if block.get("is_error") else parts
    if kind == "thinking" and not block.get("signature"):
        return [Part(Kind.REASONING, text_at(block, "thinking"), (*path, "thinking"))]
    if kind in THINKING_BLOCKS:
        return [Part(Kind.SIGNED, text_at(block, "thinking"), path)]
    if kind == "compaction" and block.get("content"):  # one with no content failed, and has no effect
        return [Part(Kind.SUMMARY, text_at(block, "content"))]
    return [read_block(block, path)]
