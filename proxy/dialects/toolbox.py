"""The tools that a request lets the model call, in any dialect."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, at, text_at
from proxy.dialects.request import Request


@dataclass(frozen=True, slots=True)
class Toolbox:
    schemas: dict[str, Any]
    """Each tool's schema, by the tool's name. It is None for a tool that has no schema."""
    is_forbidden: bool = False
    """Whether the request's `tool_choice` says that no tool may be called."""

    @classmethod
    def of(cls, request: Request) -> "Toolbox":
        choice = request.body.get("tool_choice")
        schemas = {
            name: tool.get("parameters", tool.get("input_schema"))
            for tool in _definitions(request.body.get("tools"))
            if (name := text_at(tool, "name"))
        }
        return cls(schemas, "none" in (choice, at(choice, "type")))

    @property
    def may_call(self) -> bool:
        return bool(self.schemas) and not self.is_forbidden


def _definitions(tools: Any) -> Iterator[Json]:
    for tool in objects(tools):
        if tool.get("type") == "namespace":
            yield from objects(tool.get("tools"))
        else:
            yield next(iter(objects([tool.get("function"), tool.get("custom")])), tool)
