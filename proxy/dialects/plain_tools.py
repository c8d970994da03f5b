"""Tools in the one form that llama-server and Ollama know: a flat list of functions.

They drop any other kind in silence, and take a `tool_choice` that names a tool for no choice at all. So a
namespace's tools go as functions, a free-form tool as a function of one string, and a named tool as the only
one, required. Calls in the history are written to match, and `ClientForms` turns the reply's calls back.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from proxy.dialects import MESSAGES, RESPONSES
from proxy.dialects.base import objects
from proxy.dialects.codec import without
from proxy.dialects.events import Call
from proxy.dialects.jsontree import Json, at, text_at, try_parse
from proxy.dialects.request import Request

_INPUT = {"type": "string", "description": "The tool's whole input, as plain text."}
_ONE_STRING = {"type": "object", "properties": {"input": _INPUT}, "required": ["input"]}


@dataclass(frozen=True, slots=True)
class ClientForms:
    """For each function that stands for another kind of tool, an empty call in the client's form."""

    calls: dict[str, Call] = field(default_factory=dict)

    def restored(self, call: Call) -> Call:
        if (form := self.calls.get(call.name)) is None:
            return call
        arguments = call.arguments
        if form.is_freeform and isinstance(
            text := at(try_parse(arguments.encode(errors="replace")), "input"), str
        ):
            arguments = text
        return replace(form, id=call.id, arguments=arguments)


def with_plain_tools(request: Request) -> tuple[Request, ClientForms, list[str]]:
    """The request, the way back for its calls, and the changes that were made."""
    body, forms, changes = request.body, ClientForms(), []
    if request.dialect is RESPONSES and (flat := _flattened(body, forms)) is not body:
        body, changes = flat, ["repair:tools"]
    if (narrowed := _narrowed(request, body)) is not body:
        body, changes = narrowed, [*changes, "repair:tool_choice"]
    return request.with_body(body) if changes else request, forms, changes


def _flattened(body: Json, forms: ClientForms) -> Json:
    tools, items = objects(body.get("tools")), objects(body.get("input"))
    if not any(tool.get("type") in ("namespace", "custom") for tool in tools):
        return body
    flat = {"tools": [function for tool in tools for function in _functions(tool, forms)]}
    return body | flat | ({"input": list(map(_plain_item, items))} if items else {})


def _functions(tool: Json, forms: ClientForms, namespace: str = "") -> Iterator[Json]:
    kind, name = tool.get("type"), text_at(tool, "name")
    if kind == "namespace":
        for member in objects(tool.get("tools")):
            yield from _functions(member, forms, name)
        return
    if namespace or kind == "custom":
        extra = {"namespace": namespace} if namespace else {}
        forms.calls[_full_name(namespace, name)] = Call("", name, is_freeform=kind == "custom", extra=extra)
        tool = tool | {"name": _full_name(namespace, name)}
    if kind == "custom":
        description, grammar = text_at(tool, "description"), text_at(tool, "format", "definition")
        description += f"\nThe input must follow this grammar:\n{grammar}" * bool(grammar)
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
        arguments = json.dumps({"input": text_at(item, "input")}, ensure_ascii=False)
        item = without(item, "input") | {"type": "function_call", "arguments": arguments}
    if item.get("type") == "function_call" and (namespace := text_at(item, "namespace")):
        return without(item, "namespace") | {"name": _full_name(namespace, text_at(item, "name"))}
    return item


def _full_name(namespace: str, name: str) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def _narrowed(request: Request, body: Json) -> Json:
    if not isinstance(choice := body.get("tool_choice"), dict):
        return body
    allowed = choice.get("allowed_tools", choice)
    is_a_list = choice.get("type") == "allowed_tools"
    names = set(map(_name_of, objects(at(allowed, "tools")) if is_a_list else [choice])) - {""}
    if not (tools := [tool for tool in objects(body.get("tools")) if _name_of(tool) in names]):
        return body
    mode = text_at(allowed, "mode") or "auto" if is_a_list else "required"
    required = without(choice, "name") | {"type": "any"} if request.dialect is MESSAGES else mode
    return body | {"tools": tools, "tool_choice": required}


def _name_of(tool: Json) -> str:
    return _full_name(text_at(tool, "namespace"), text_at(tool, "name") or text_at(tool, "function", "name"))
