"""Rewriting a request's tools as a flat list of functions, which is all that llama-server and Ollama know.

Those servers silently drop any other kind of tool, and ignore a `tool_choice` that names a tool. The dialect
writes other kinds as functions, and `ClientForms` turns the reply's calls back. A tool that `tool_choice`
names is sent as the only tool, and a call is required.
"""

from dataclasses import dataclass, field, replace

from proxy.dialects.base import function_name, objects
from proxy.dialects.events import Call
from proxy.dialects.jsontree import Json, at, text_at, try_parse
from proxy.dialects.request import Request


@dataclass(frozen=True, slots=True)
class ClientForms:
    """Turns a reply's calls back into the kinds of tool that the client sent."""

    calls: dict[str, Call] = field(default_factory=dict)
    """An empty call in the client's form, by the name of each function that stands for another tool."""

    def restored(self, call: Call) -> Call:
        if (form := self.calls.get(call.name)) is None:
            return call
        text = at(try_parse(call.arguments.encode(errors="replace")), "input") if form.is_freeform else None
        return replace(form, id=call.id, arguments=text if isinstance(text, str) else call.arguments)


def with_plain_tools(request: Request) -> tuple[Request, ClientForms, list[str]]:
    """Return the rewritten request, the forms that restore its calls, and the changes' names for the log."""
    body, forms = request.dialect.with_only_functions(request.body)
    changes = [] if body is request.body else ["repair:tools"]
    if (narrowed := _narrowed(request, body)) is not body:
        body, changes = narrowed, [*changes, "repair:tool_choice"]
    return request.with_body(body) if changes else request, ClientForms(forms), changes


def _narrowed(request: Request, body: Json) -> Json:
    """Return the body with only the tools that its `tool_choice` names, if it names any."""
    if not isinstance(choice := body.get("tool_choice"), dict):
        return body
    allowed = choice.get("allowed_tools", choice)
    is_a_list = choice.get("type") == "allowed_tools"
    names = set(map(_name_of, objects(at(allowed, "tools")) if is_a_list else [choice])) - {""}
    if not (tools := [tool for tool in objects(body.get("tools")) if _name_of(tool) in names]):
        return body
    mode = (text_at(allowed, "mode") or "auto") if is_a_list else "required"
    return body | {"tools": tools, "tool_choice": request.dialect.tool_choice(choice, mode)}


def _name_of(tool: Json) -> str:
    return function_name(
        text_at(tool, "namespace"), text_at(tool, "name") or text_at(tool, "function", "name")
    )
