"""OpenAI's Responses API.

One turn of the assistant's is a run of items (reasoning, message, calls). They all have the assistant's role
here, so they fall into one step with their outputs and stay or go together.
"""

import re
import time
from typing import Any

from proxy.dialects.base import Dialect, ReplyReport, Signal, event, objects, read_call, read_content, role_of
from proxy.dialects.jsontree import Json, at, count_at, json_text, required, text_at
from proxy.errors import Failure
from proxy.history.view import Kind, Part, Role
from proxy.param_filter import Fields

_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_RUN_BY_THE_PROVIDER = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "shell_call_output", "tool_search_output"),
)
_STATE_ITEMS = (
    *("compaction", "compaction_trigger", "additional_tools", "configuration_update"),
    *("mcp_list_tools", "reasoning_deadline"),
)


class Responses(Dialect):
    name = "responses"
    path = "/responses"
    fields = Fields(
        caps=("max_output_tokens",),
        history="input",
        essential=frozenset({"instructions", "text", "previous_response_id", "conversation", "prompt"}),
    )
    cap_field = "max_output_tokens"
    system_field = "instructions"
    split_turns = True
    text_type = "input_text"
    count_path = "/v1/responses/input_tokens"
    notable = re.compile(rb'"(?:response\.(?:completed|incomplete|failed)|error)"')

    def items(self, body: Json) -> list[Any]:
        items = body.get("input")
        if items is None and self.is_hosted(body):
            return []
        if isinstance(required(items, ("input",), list, str), str):
            return [self.message("user", body["input"])]
        return super().items(body)

    def is_hosted(self, body: Json) -> bool:
        return any(body.get(name) for name in ("previous_response_id", "conversation", "prompt"))

    def read(self, item: Json) -> tuple[Role, list[Part]]:
        kind, call_id = text_at(item, "type"), text_at(item, "call_id")
        if kind == "message" or (not kind and item.keys() != {"id"}):
            return role_of(item), read_content(item.get("content"), ("content",))
        if kind == "function_call":
            return Role.ASSISTANT, [
                read_call(item.get("arguments"), ("arguments",), call_id, text_at(item, "name"))
            ]
        if kind in ("function_call_output", "custom_tool_call_output"):
            return Role.TOOL, read_content(item.get("output"), ("output",), Kind.RESULT, call_id)
        if kind == "custom_tool_call":
            call = Part(
                Kind.FREEFORM_CALL, text_at(item, "input"), ("input",), call_id, text_at(item, "name")
            )
            return Role.ASSISTANT, [call]
        if kind in _STATE_ITEMS:
            return Role.STATE, [Part(Kind.STATE, json_text(item))]
        if kind == "reasoning" and not item.get("encrypted_content"):
            return Role.ASSISTANT, read_content(item.get("content"), ("content",), Kind.REASONING)
        return _read_built_in(item, kind, call_id)

    def message(self, role: str, text: str) -> Json:
        return {"type": "message", "role": role, "content": text}

    def add_result(self, items: list[Json], caller: Json, call_id: str, text: str) -> None:
        items.append({"type": f"{caller['type']}_output", "call_id": call_id, "output": text})

    def read_reply(self, reply: Json, report: ReplyReport) -> Signal:
        if reply.get("error"):
            return Signal.ERROR
        report.ran_tools = any(
            item.get("type") in _RUN_BY_THE_PROVIDER for item in objects(reply.get("output"))
        )
        report.prompt_tokens = None if report.ran_tools else count_at(reply, "usage", "input_tokens")
        report.cached_tokens = count_at(reply, "usage", "input_tokens_details", "cached_tokens")
        report.reply_tokens = count_at(reply, "usage", "output_tokens")
        # llama-server calls a reply completed even when it cut it off, so that status proves nothing.
        if reply.get("status") == "incomplete":
            report.hit_limit = at(reply, "incomplete_details", "reason") == "max_output_tokens"
        return Signal.CONTENT

    def read_event(self, event: Json, report: ReplyReport) -> Signal:
        kind = event.get("type")
        if kind in ("error", "response.failed") or event.get("error"):
            return Signal.ERROR
        if kind in _ENDINGS:
            reply = event.get("response")
            has_failed = isinstance(reply, dict) and self.read_reply(reply, report) is Signal.ERROR
            return Signal.ERROR if has_failed else Signal.LAST
        return Signal.OPENING if kind in _OPENINGS else Signal.CONTENT

    def reply_text(self, reply: Json) -> str:
        messages = [item for item in objects(reply.get("output")) if item.get("type") == "message"]
        return "".join(text_at(block, "text") for item in messages for block in objects(item.get("content")))

    def event_text(self, event: Json) -> str:
        return text_at(event, "delta") if event.get("type") == "response.output_text.delta" else ""

    def keep_alive(self, model: str, *, first: bool) -> bytes:
        # The SDKs refuse any event that comes before `response.created`.
        kind = "response.created" if first else "response.in_progress"
        return _response_event(kind, {"model": model, "status": "in_progress"})

    def reply_id(self, event: Json) -> str:
        return text_at(event, "response", "id")

    def is_stored(self, event: Json) -> bool:
        return bool(at(event, "response", "store"))

    def error_event(self, failure: Failure) -> bytes:
        # The SDKs raise on an `error` key, and Codex heeds only `response.failed`.
        error = self.error_body(failure)["error"]
        failed = {"status": "failed", "error": {"code": failure.code, "message": failure.message}}
        announced = event(error | {"type": "error", "error": error, "sequence_number": 0}, "error")
        return announced + _response_event("response.failed", failed)


def _read_built_in(item: Json, kind: str, call_id: str) -> tuple[Role, list[Part]]:
    """An item of one of the provider's own tools, or of a kind that is new to us."""
    if kind == "tool_search_output":  # it loads the tools that it lists
        answer = [Part(Kind.RESULT, "", None, call_id)] if call_id else []
        return Role.TOOL, [Part(Kind.STATE, json_text(item)), *answer]
    if call_id and kind.endswith("_output"):
        if kind.startswith("computer"):
            return Role.TOOL, [Part(Kind.MEDIA, json_text(item)), Part(Kind.RESULT, "", None, call_id)]
        if text := text_at(item, "output"):
            return Role.TOOL, [Part(Kind.RESULT, text, ("output",), call_id)]
        return Role.TOOL, [Part(Kind.RESULT, json_text(item), None, call_id)]
    if call_id:
        return Role.ASSISTANT, [Part(Kind.FREEFORM_CALL, json_text(item), None, call_id, kind)]
    return Role.TOOL if kind.endswith("_response") else Role.ASSISTANT, [Part(Kind.SEALED, json_text(item))]


def _response_event(kind: str, fields: Json) -> bytes:
    response: Json = {
        "id": "resp_waiting",
        "object": "response",
        "created_at": int(time.time()),
        "output": [],
    }
    return event({"type": kind, "sequence_number": 0, "response": response | fields}, kind)
