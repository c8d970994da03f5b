"""Anthropic's Messages API. Results are blocks of a user message, ahead of any words of the user's."""

import re
from dataclasses import replace
from typing import Any, ClassVar

from proxy.dialects.base import (
    Dialect,
    ReplyReport,
    Signal,
    event,
    objects,
    read_block,
    read_call,
    read_content,
    role_of,
)
from proxy.dialects.jsontree import Json, Path, at, count_at, text_at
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
    notable = re.compile(rb'"(?:message_(?:start|delta|stop)|error|(?:server|mcp)_tool_use)"')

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

    def fit_to_cap(self, body: Json, cap: int) -> Json:
        # A thinking budget must be below the cap.
        if (count_at(body, "thinking", "budget_tokens") or 0) < cap:
            return body
        if cap <= _LEAST_THINKING:
            return body | {"thinking": {"type": "disabled"}}
        return body | {"thinking": body["thinking"] | {"budget_tokens": max(cap // 2, _LEAST_THINKING)}}

    def read_reply(self, reply: Json, report: ReplyReport) -> Signal:
        if reply.get("type") == "error" or reply.get("error"):
            return Signal.ERROR
        blocks = objects(reply.get("content") or [reply.get("content_block")])
        report.ran_tools |= any(block.get("type") in ("server_tool_use", "mcp_tool_use") for block in blocks)
        _read_usage(reply.get("usage"), report)
        if reason := reply.get("stop_reason") or at(reply, "delta", "stop_reason"):
            report.hit_limit = reason in ("max_tokens", "model_context_window_exceeded")
        return Signal.CONTENT

    def read_event(self, event: Json, report: ReplyReport) -> Signal:
        kind = event.get("type")
        if kind in ("message_start", "ping"):
            _read_usage(at(event, "message", "usage"), report)
            report.first_prompt_tokens = report.first_prompt_tokens or report.prompt_tokens
            return Signal.OPENING
        return Signal.END if kind == "message_stop" else self.read_reply(event, report)

    def reply_text(self, reply: Json) -> str:
        return "".join(text_at(block, "text") for block in objects(reply.get("content")))

    def event_text(self, event: Json) -> str:
        return text_at(event, "delta", "text")

    def keep_alive(self, model: str, *, first: bool) -> bytes:
        return event({"type": "ping"}, "ping")

    def error_body(self, failure: Failure) -> Json:
        kind = _ERROR_TYPES.get(
            failure.status, "invalid_request_error" if failure.status < 500 else "api_error"
        )
        # Anthropic's clients know an overflow by these words.
        lead = "prompt is too long: " if failure.code == "context_length_exceeded" else ""
        return {"type": "error", "error": {"type": kind, "message": lead + failure.message}}

    def error_event(self, failure: Failure) -> bytes:
        return event(self.error_body(failure), "error")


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


def _read_usage(usage: Any, report: ReplyReport) -> None:
    report.reply_tokens = count_at(usage, "output_tokens") or report.reply_tokens
    iterations, tool_counts = objects(at(usage, "iterations")), at(usage, "server_tool_use")
    prompts = [iteration for iteration in iterations if iteration.get("type", "message") == "message"]
    report.ran_tools |= len(iterations) > 1 or (isinstance(tool_counts, dict) and any(tool_counts.values()))
    if prompts and report.ran_tools:
        report.prompt_tokens, report.cached_tokens = _prompt_and_cached(prompts[-1])
        if prompts[0] is iterations[0]:  # otherwise the provider has compacted what was sent
            report.first_prompt_tokens = _prompt_and_cached(prompts[0])[0]
    elif not report.ran_tools:
        prompt, cached = _prompt_and_cached(usage)
        if prompt > (report.prompt_tokens or 0):  # a stream's last event may repeat only some of the three
            report.prompt_tokens, report.cached_tokens = prompt, cached


def _prompt_and_cached(usage: Any) -> tuple[int, int | None]:
    """`input_tokens` leaves out what was read from the cache or written to it."""
    parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return sum(count_at(usage, part) or 0 for part in parts), count_at(usage, "cache_read_input_tokens")
