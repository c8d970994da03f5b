"""The requests of Responses.

One turn of the assistant's is a run of items (reasoning, message, calls). Each is read with the assistant's
role, so they form one step with their outputs, and a cut keeps or drops them together.
"""

from collections.abc import Callable, Sequence
from typing import Any

from proxy.dialects.base import Dialect, left_out, read_call, read_content, role_of, with_id
from proxy.dialects.codec import sse_event, without
from proxy.dialects.events import Call, Content
from proxy.dialects.jsontree import Json, at, json_text, required, text_at
from proxy.dialects.responses import common
from proxy.dialects.responses.decode import ResponsesDecoder
from proxy.dialects.responses.encode import ResponsesEncoder, call_item, text_item, thinking_item
from proxy.errors import Failure
from proxy.history.view import Entry, Kind, Part, Role
from proxy.param_filter import Fields

_COMMON_ITEMS = ("message", "function_call", "function_call_output")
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
    llama_hides_cut_off = True
    decoder, encoder = ResponsesDecoder, ResponsesEncoder

    def recognises(self, body: Json) -> bool:
        return "input" in body and "messages" not in body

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

    def text_block(self, role: str, text: str) -> Json:
        return {"type": "output_text" if role == "assistant" else self.text_type, "text": text}

    def add_result(self, items: list[Json], caller: Json, call_id: str, text: str) -> None:
        items.append({"type": f"{caller['type']}_output", "call_id": call_id, "output": text})

    def turn(self, said: Content, results: Sequence[str] = ()) -> list[Json]:
        thinking = [thinking_item(said.thinking)] if said.thinking else []
        text = [text_item(said.text)] if said.text else []
        calls = list(map(call_item, said.calls))
        items = [without(item, "id") for item in (*thinking, *text, *calls)]  # a provider would look an id up
        for call, result in zip(calls, results, strict=True):
            self.add_result(items, call, call["call_id"], result)
        return items

    def with_ids(self, item: Json, new_id: Callable[[str], str]) -> Json:
        return with_id(item, "call_id", new_id)

    def map_results(self, item: Json, change: Callable[[Json, str], Json]) -> Json:
        return change(item, "output") if "output" in item else item

    def with_reasoning(self, turn: list[Json], text: str) -> list[Json]:
        has_reasoning = any(item.get("type") == "reasoning" for item in turn)
        return turn if has_reasoning else [common.reasoning_item(text), *turn]

    def with_type(self, item: Json) -> Json:
        return {"type": "message"} | item if item.get("role") == "assistant" else item

    def as_common_items(self, item: Json, entry: Entry) -> list[Json]:
        kind = text_at(item, "type") or "message"
        if kind in _COMMON_ITEMS or entry.role is Role.STATE:
            return [item]
        if kind == "reasoning":
            return common.as_readable_reasoning(item)
        if entry.calls:
            return [common.as_function_call(call) for call in self.read(item)[1]]
        if entry.results:
            return [common.as_function_output(item, entry.results[0])]
        return [self.message("assistant", left_out("An item", kind))]

    def thinking_off(self, body: Json) -> Json:
        fields = super().thinking_off(body)
        if at(body, "reasoning", "effort"):
            fields["reasoning"] = body["reasoning"] | {"effort": "none"}
        return fields

    def with_only_functions(self, body: Json) -> tuple[Json, dict[str, Call]]:
        return common.with_only_functions(body)

    def error_event(self, failure: Failure) -> bytes:
        # The SDKs raise on an `error` key, and Codex heeds only `response.failed`.
        error = self.error_body(failure)["error"]
        cause = {"code": failure.code, "message": failure.message}
        failed = {
            "id": "resp_waiting",
            "object": "response",
            "status": "failed",
            "output": [],
            "error": cause,
        }
        announced = sse_event(error | {"type": "error", "error": error, "sequence_number": 0}, "error")
        ended = {"type": "response.failed", "sequence_number": 0, "response": failed}
        return announced + sse_event(ended, "response.failed")


def _read_built_in(item: Json, kind: str, call_id: str) -> tuple[Role, list[Part]]:
    """Read an item of one of the provider's own tools, or an item of an unknown kind."""
    if kind == "tool_search_output":  # the provider loads the tools that this item lists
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
