"""OpenAI's chat completions."""

import re
import time
from typing import Any

from proxy.dialects.base import (
    Dialect,
    Prefill,
    ReplyReport,
    Signal,
    event,
    objects,
    read_call,
    read_content,
    role_of,
)
from proxy.dialects.jsontree import Json, Path, at, count_at, json_text, optional, required, text_at
from proxy.errors import Failure
from proxy.history.view import Kind, Part, Role
from proxy.param_filter import Fields

_SIGNED_FIELDS = ("thinking_blocks", "reasoning_details")  # where LiteLLM and OpenRouter put Claude's blocks
_SILENT_CHOICES = [{"index": 0, "delta": {}, "finish_reason": None}]


class Chat(Dialect):
    name = "chat"
    path = "/chat/completions"
    fields = Fields(caps=("n_predict", "max_completion_tokens", "max_tokens"), history="messages")
    cap_field = "max_tokens"
    streams_progress = True
    count_path = "/apply-template"
    notable = re.compile(rb'"(?:usage"\s*:\s*\{|finish_reason"\s*:\s*"|error"|timings")')

    def read(self, item: Json) -> tuple[Role, list[Part]]:
        role = role_of(item)
        if role is Role.TOOL:
            call_id = text_at(item, "name" if item["role"] == "function" else "tool_call_id")
            return role, read_content(item.get("content"), ("content",), Kind.RESULT, call_id)
        thoughts = [name for name in ("reasoning_content", "reasoning") if text_at(item, name)]
        parts = [Part(Kind.REASONING, item[name], (name,)) for name in thoughts]
        parts += read_content(item.get("content"), ("content",))
        if role is not Role.ASSISTANT:
            return role, parts
        parts += (Part(Kind.SIGNED, "", (name,)) for name in _SIGNED_FIELDS if _is_signed(item.get(name)))
        calls = optional(item.get("tool_calls"), ("tool_calls",), list) or []
        parts += (_read_tool_call(call, ("tool_calls", number)) for number, call in enumerate(calls))
        if tool := text_at(item, "function_call", "name"):
            path = ("function_call", "arguments")
            parts.append(read_call(at(item, *path), path, tool, tool))
        return role, parts

    def add_result(self, items: list[Json], caller: Json, call_id: str, text: str) -> None:
        if caller.get("tool_calls"):
            items.append({"role": "tool", "tool_call_id": call_id, "content": text})
        else:
            items.append({"role": "function", "name": call_id, "content": text})

    def asking_for_usage(self, body: Json) -> Json:
        options = body.get("stream_options") or {}
        if not isinstance(options, dict) or options.get("include_usage"):
            return body
        return body | {"stream_options": options | {"include_usage": True}}

    def read_reply(self, reply: Json, report: ReplyReport) -> Signal:
        if reply.get("error") or reply.get("object") == "error":
            return Signal.ERROR
        _read_usage(reply, report)
        for choice in objects(reply.get("choices")):
            if reason := choice.get("finish_reason"):
                report.finished += 1
                report.hit_limit = report.hit_limit or reason == "length"
        return Signal.CONTENT

    def read_event(self, event: Json, report: ReplyReport) -> Signal:
        if self.read_reply(event, report) is Signal.ERROR:
            return Signal.ERROR
        choices = objects(event.get("choices"))
        if not choices and event.get("usage"):
            return Signal.USAGE
        has_content = any(_has_delta(choice) or choice.get("finish_reason") for choice in choices)
        if not has_content and (progress := event.get("prompt_progress")):
            report.prefill = Prefill(
                *(count_at(progress, name) or 0 for name in ("total", "processed", "cache"))
            )
            return Signal.PROGRESS
        return Signal.CONTENT if has_content else Signal.OPENING

    def reply_text(self, reply: Json) -> str:
        return "".join(text_at(choice, "message", "content") for choice in objects(reply.get("choices")))

    def event_text(self, event: Json) -> str:
        return "".join(text_at(choice, "delta", "content") for choice in objects(event.get("choices")))

    def is_empty_chunk(self, event: Json) -> bool:
        choices = objects(event.get("choices"))
        return bool(choices) and not any(map(_has_delta, choices))

    def keep_alive(self, model: str, *, first: bool) -> bytes:
        chunk = {"id": "chatcmpl-waiting", "object": "chat.completion.chunk", "created": int(time.time())}
        return event(chunk | {"model": model, "choices": _SILENT_CHOICES})

    def without_usage(self, usage_event: Json) -> bytes:
        if "timings" not in usage_event:
            return b""
        # Clients that expect no such chunk read its first choice.
        rest = {name: value for name, value in usage_event.items() if name != "usage"}
        return event(rest | {"choices": _SILENT_CHOICES})

    def error_event(self, failure: Failure) -> bytes:
        return event(self.error_body(failure))


def _is_signed(blocks: Any) -> bool:
    return any(
        block.get("type") in ("thinking", "redacted_thinking") or "anthropic" in text_at(block, "format")
        for block in objects(blocks)
    )


def _read_tool_call(call: Any, path: Path) -> Part:
    call_id = text_at(required(call, path, dict), "id")
    if call.get("type") == "custom":
        return Part(
            Kind.FREEFORM_CALL, json_text(call.get("custom")), None, call_id, text_at(call, "custom", "name")
        )
    function = required(call.get("function"), (*path, "function"), dict)
    where = (*path, "function", "arguments")
    return read_call(function.get("arguments"), where, call_id, text_at(function, "name"))


def _read_usage(reply: Json, report: ReplyReport) -> None:
    if (prompt := count_at(reply, "usage", "prompt_tokens")) is not None:
        report.prompt_tokens = prompt
        report.cached_tokens = count_at(reply, "usage", "prompt_tokens_details", "cached_tokens")
        report.reply_tokens = count_at(reply, "usage", "completion_tokens")
    elif (fresh := count_at(reply, "timings", "prompt_n")) is not None:
        report.cached_tokens = count_at(reply, "timings", "cache_n") or 0
        report.prompt_tokens = fresh + report.cached_tokens
        report.reply_tokens = count_at(reply, "timings", "predicted_n")


def _has_delta(choice: Json) -> bool:
    delta = choice.get("delta")
    return isinstance(delta, dict) and any(value for key, value in delta.items() if key != "role")
