"""Rewriting the tools and items that only OpenAI knows as the common ones that other servers take."""

import json
from collections.abc import Iterator

from proxy.dialects.base import function_name, left_out, objects
from proxy.dialects.codec import without
from proxy.dialects.events import Call
from proxy.dialects.jsontree import Json, text_at
from proxy.history.view import Part

_INPUT = {"type": "string", "description": "The tool's whole input, as plain text."}
_ONE_STRING = {"type": "object", "properties": {"input": _INPUT}, "required": ["input"]}


def with_only_functions(body: Json) -> tuple[Json, dict[str, Call]]:
    """Write a namespace's tools as functions, and a custom tool as a function of one string."""
    tools, items = objects(body.get("tools")), objects(body.get("input"))
    forms: dict[str, Call] = {}
    if not any(tool.get("type") in ("namespace", "custom") for tool in tools):
        return body, forms
    body = body | {"tools": [function for tool in tools for function in _functions(tool, forms)]}
    if items:
        body["input"] = list(map(_plain_item, items))
    return body, forms


def _functions(tool: Json, forms: dict[str, Call], namespace: str = "") -> Iterator[Json]:
    kind, name = tool.get("type"), text_at(tool, "name")
    if kind == "namespace":
        for member in objects(tool.get("tools")):
            yield from _functions(member, forms, name)
        return
    if namespace or kind == "custom":
        extra = {"namespace": namespace} if namespace else {}
        forms[function_name(namespace, name)] = Call("", name, is_freeform=kind == "custom", extra=extra)
        tool = tool | {"name": function_name(namespace, name)}
    if kind == "custom":
        description, grammar = text_at(tool, "description"), text_at(tool, "format", "definition")
        if grammar:
            description += f"\nThe input must follow this grammar:\n{grammar}"
        tool = {
            "type": "function",
            "name": tool["name"],
            "description": description,
            "parameters": _ONE_STRING,
        }
    yield tool


def _plain_item(item: Json) -> Json:
    kind = item.get("type")
    if kind == "custom_tool_call_output":
        return item | {"type": "function_call_output"}
    if kind == "custom_tool_call":
        arguments = _as_arguments(text_at(item, "input"))
        item = without(item, "input") | {"type": "function_call", "arguments": arguments}
    if item.get("type") == "function_call" and (namespace := text_at(item, "namespace")):
        return without(item, "namespace") | {"name": function_name(namespace, text_at(item, "name"))}
    return item


def _as_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


def as_function_call(call: Part) -> Json:
    arguments = _as_arguments(call.text)
    return {"type": "function_call", "call_id": call.call_id, "name": call.tool, "arguments": arguments}


def as_function_output(item: Json, call_id: str) -> Json:
    is_readable = item["type"] == "custom_tool_call_output" or text_at(item, "output")
    output = item.get("output") if is_readable else left_out("An output", item["type"])
    return {"type": "function_call_output", "call_id": call_id, "output": output or ""}


def as_readable_reasoning(item: Json) -> list[Json]:
    """Return reasoning as text. Another server can't read encrypted reasoning, so it gets the summary."""
    if objects(item.get("content")):
        return [item if isinstance(item.get("summary"), list) else item | {"summary": []}]
    summary = "\n\n".join(text_at(part, "text") for part in objects(item.get("summary")))
    return [reasoning_item(summary)] if summary else []


def reasoning_item(text: str) -> Json:
    return {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": text}]}
