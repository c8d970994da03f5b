"""The requests of Messages. Results are blocks of a user message, ahead of any words of the user's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from proxy.dialects.base import Dialect, read_block, read_call, read_content, role_of
from proxy.dialects.codec import sse_event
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
    no_tools: ClassVar[Json] = {"type": "none"}
    count_path = "/v1/messages/count_tokens"
    decoder, encoder = MessagesDecoder, MessagesEncoder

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
            self.add_result(items, items[0], call.id, result)  # each goes before the others
        return items

    def fit_to_cap(self, body: Json, cap: int, *, is_for_llama: bool) -> Json:
        """A thinking budget must be below the cap.

        Anthropic takes no small budget. llama-server does, and to it `disabled` means a budget without end.
        """
        if (count_at(body, "thinking", "budget_tokens") or 0) < cap:
            return body
        least = 1 if is_for_llama else _LEAST_THINKING
        if cap <= least:
            return body | {"thinking": {"type": "disabled"}}
        return body | {"thinking": body["thinking"] | {"budget_tokens": max(cap // 2, least)}}

    def error_body(self, failure: Failure) -> Json:
        kind = _ERROR_TYPES.get(
            failure.status, "invalid_request_error" if failure.status < 500 else "api_error"
        )
        # Anthropic's clients know an overflow by these words.
        lead = "prompt is too long: " if failure.code == "context_length_exceeded" else ""
        return {"type": "error", "error": {"type": kind, "message": lead + failure.message}}

    def error_event(self, failure: Failure) -> bytes:
        return sse_event(self.error_body(failure), "error")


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
    if kind in ("thinking", "redacted_thinking"):
        return [Part(Kind.SIGNED, text_at(block, "thinking"), path)]
    if kind == "compaction" and block.get("content"):  # one with no content failed, and has no effect
        return [Part(Kind.SUMMARY, text_at(block, "content"))]
    return [read_block(block, path)]
