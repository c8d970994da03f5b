"""Flaws in the schemas of tools, which some servers compile to a grammar and some providers validate.

Names, types, enums and required fields always stay. A constraint that goes is put into words in its
description, so that the model still knows of it. The schema of the answer is never touched, because the
client parses the answer by it.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

from proxy.dialects.jsontree import Json, text_at
from proxy.dialects.request import Request
from proxy.recovery.diagnosis.evidence import wording
from proxy.recovery.repairs.flaw import Flaw, Guess

_LARGE_BOUND = 2000  # llama.cpp's grammars refuse to repeat a rule more often
_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_IN_WORDS = {
    "minLength": "It has at least {} characters.",
    "maxLength": "It has at most {} characters.",
    "minItems": "It has at least {} items.",
    "maxItems": "It has at most {} items.",
    "minProperties": "It has at least {} keys.",
    "maxProperties": "It has at most {} keys.",
    "minimum": "It is at least {}.",
    "maximum": "It is at most {}.",
    "exclusiveMinimum": "It is above {}.",
    "exclusiveMaximum": "It is below {}.",
    "multipleOf": "It is a multiple of {}.",
    "format": "It is written as {}.",
    "pattern": "It matches the regular expression {}",
}
_CONSTRAINTS = (*_IN_WORDS, "uniqueItems", "propertyNames", "patternProperties", "$schema", "$id", "examples")
# llama.cpp takes an empty schema to mean an object, and one with only a description to mean any value.
_ANY_VALUE: Json = {"description": "[Any JSON value.]"}
_DEFINITIONS = ("$defs", "definitions")
_MAPS = ("properties", "patternProperties", "dependentSchemas", *_DEFINITIONS)
_SUBSCHEMAS = (
    *("items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)

_NAMES_A_SCHEMA = wording(r"schema|grammar|GBNF|regex|\$(?:ref|defs)\b|repetition")
_NAMES_A_REFERENCE = wording(r"\bref\b|\$defs|definitions")
_NAMES_THE_ANSWER = wording(r"response_format|text\.format|output_(?:format|config)")
_schema_flaw = partial(Flaw, "schema", unless=_NAMES_THE_ANSWER, near=_NAMES_A_SCHEMA, guess=Guess.SCHEMA)


@dataclass(frozen=True, slots=True)
class Constraint:
    keyword: str
    digest: int | None = None
    """The hash of the one value that is meant, or None for any value."""

    @classmethod
    def of(cls, keyword: str, value: Any) -> "Constraint":
        return cls(keyword, hash(repr(value)))


def _keywords_in(request: Request) -> list[tuple[str, Any]]:
    """Return each keyword of each tool's schema, with its value."""
    found: list[tuple[str, Any]] = []

    def note(node: Json) -> Json:
        found.extend(node.items())
        return node

    _map_schemas(request, lambda root: _map_nodes(root, note))
    return found


def _without_unanchored_patterns(request: Request) -> Request:
    return _without(
        request,
        lambda key, value: key == "pattern" and isinstance(value, str) and value[:1] + value[-1:] != "^$",
    )


UNANCHORED_PATTERNS = _schema_flaw(
    _without_unanchored_patterns, says=wording(r"anchor|pattern must (?:start|begin)")
)


def _without_large_bounds(request: Request) -> Request:
    return _without(
        request,
        lambda key, value: key in _BOUNDS and isinstance(value, int | float) and value >= _LARGE_BOUND,
    )


LARGE_BOUNDS = _schema_flaw(
    _without_large_bounds, says=wording(r"repetition|(?:max|min)(?:Length|Items) ~ (?:large|exceed)")
)


def _without_constraints(request: Request, refused: Collection[Constraint]) -> Request:
    def is_refused(key: str, value: Any) -> bool:
        return key in _CONSTRAINTS and (Constraint(key) in refused or Constraint.of(key, value) in refused)

    return _without(request, is_refused)


def _named_constraints(request: Request, words: str) -> list[Constraint]:
    """Return the constraints whose value the error quotes, or else each keyword that it names."""
    named = set(re.findall(r"\$?\w+", words))
    used = [(key, value) for key, value in _keywords_in(request) if key in _CONSTRAINTS]
    quoted = [
        Constraint.of(key, value)
        for key, value in used
        if (key == "pattern" and isinstance(value, str) and len(value) > 3 and value in words)
        or (key in named and isinstance(value, str) and re.search(rf"['\"`]{re.escape(value)}['\"`]", words))
    ]
    # "Invalid pattern" is about only one of the patterns, so those that are not quoted are left to guesses.
    return quoted or [Constraint(key) for key, _ in used if key in named and key != "pattern"]


def _each_pattern(request: Request, words: str) -> list[Constraint]:
    return [Constraint.of(key, value) for key, value in _keywords_in(request) if key == "pattern"]


def _each_bound(request: Request, words: str) -> list[Constraint]:
    return [Constraint(key) for key, _ in _keywords_in(request) if key in _BOUNDS]


NAMED_CONSTRAINTS = _schema_flaw(_without_constraints, says=_NAMES_A_SCHEMA, targets=_named_constraints)
REFUSED_PATTERN = _schema_flaw(
    _without_constraints,
    says=wording(r"regex|(?:schema|invalid|unsupported) ~ pattern"),
    targets=_each_pattern,
    is_one_of_many=True,
)
ANY_BOUNDS = _schema_flaw(_without_constraints, targets=_each_bound)


def _spelled_out(request: Request) -> Request:
    """Write out the shorthands for "any value" and "no value", and the `items` of an array that has none."""
    return _map_schemas(request, lambda root: _map_nodes(root, _spelled_out_node))


def _spelled_out_node(node: Json) -> Json:
    changed = dict(node)
    if node.get("type") == "any":
        changed = _ANY_VALUE | {key: value for key, value in node.items() if key != "type"}
    if node.get("items") is False:
        prefix = node.get("prefixItems")
        changed["maxItems"] = len(prefix) if isinstance(prefix, list) else 0
    if isinstance(node.get("items"), bool) or (node.get("type") == "array" and "items" not in node):
        changed["items"] = _ANY_VALUE
    for key, value in node.items():
        if key in _MAPS and isinstance(value, dict):
            # A property that can have no value is one that the model must not be offered.
            allowed = {name: child for name, child in value.items() if child is not False}
            changed[key] = {name: _ANY_VALUE if child is True else child for name, child in allowed.items()}
        elif key in _SUBSCHEMAS and isinstance(value, list):
            changed[key] = [_ANY_VALUE if child is True else child for child in value if child is not False]
    return changed


SHORTHANDS = _schema_flaw(_spelled_out, says=wording(r"unrecognized schema", r"array schema missing items"))


def _without_broken_references(request: Request) -> Request:
    def change(root: Json) -> Json:
        return _pruned(root, lambda key, value: key == "$ref" and not _resolves(root, value))

    return _map_schemas(request, change)


BROKEN_REFERENCES = _schema_flaw(_without_broken_references, says=_NAMES_A_REFERENCE)


def _definitions_at_the_root(request: Request) -> Request:
    """Move nested `$defs` to the root. Generators nest a schema, and leave its references pointing there."""
    return _map_schemas(request, _hoisted)


NESTED_DEFINITIONS = _schema_flaw(_definitions_at_the_root, says=_NAMES_A_REFERENCE)


def _hoisted(root: Json) -> Json:
    tables: dict[str, Json] = {
        key: dict(root[key]) if isinstance(root.get(key), dict) else {} for key in _DEFINITIONS
    }
    moved: dict[str, str] = {}  # the new pointer to each nested definition, by its old one

    def lift(node: Json, pointer: str, scope: dict[str, str]) -> Json:
        """Move this node's definitions into `tables`. `scope` gives the new target of a reference in it."""
        nested = {
            key: node[key] for key in _DEFINITIONS if pointer != "#" and isinstance(node.get(key), dict)
        }
        places = []
        for key, definitions in nested.items():
            for name in definitions:
                free = name
                while free in tables[key]:
                    free += "_"
                tables[key][free] = definitions[name]
                places.append((key, name, free))
                moved[f"{pointer}/{key}/{name}"] = f"#/{key}/{free}"
                if not _resolves(root, f"#/{key}/{name}"):
                    scope = scope | {f"#/{key}/{name}": f"#/{key}/{free}"}
        for key, name, free in places:
            if isinstance(definition := nested[key][name], dict):
                tables[key][free] = lift(definition, f"{pointer}/{key}/{name}", scope)
        rest = {key: value for key, value in node.items() if key not in nested}
        return _map_children(
            _redirected(rest, scope), lambda child, path: lift(child, f"{pointer}/{path}", scope)
        )

    lifted = lift(root, "#", {})
    if not moved:
        return root
    for key, table in tables.items():
        if table:
            lifted[key] = table | (lifted[key] if isinstance(lifted.get(key), dict) else {})
    return _map_nodes(lifted, lambda node: _redirected(node, moved))


def _redirected(node: Json, targets: dict[str, str]) -> Json:
    reference = node.get("$ref")
    return (
        node | {"$ref": targets[reference]} if isinstance(reference, str) and reference in targets else node
    )


def _resolves(root: Json, reference: Any) -> bool:
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return False
    node: Any = root
    for step in unquote(reference).split("/")[1:]:
        members = {str(at): item for at, item in enumerate(node)} if isinstance(node, list) else node
        node = members.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
    return node is not None


def _without(request: Request, is_refused: Callable[[str, Any], bool]) -> Request:
    return _map_schemas(request, lambda root: _pruned(root, is_refused))


def _pruned(root: Json, is_refused: Callable[[str, Any], bool]) -> Json:
    def prune(node: Json) -> Json:
        kept = {key: value for key, value in node.items() if not is_refused(key, value)}
        notes = [
            f"[{_IN_WORDS[key].format(value)}]"
            for key, value in node.items()
            if key in _IN_WORDS and key not in kept and type(value) in (str, int, float)
        ]
        return (
            kept | {"description": " ".join([text_at(node, "description"), *notes]).lstrip()}
            if notes
            else kept
        )

    return _map_nodes(root, prune)


def _map_nodes(node: Json, change: Callable[[Json], Json]) -> Json:
    return _map_children(change(node), lambda child, _: _map_nodes(child, change))


def _map_children(node: Json, change: Callable[[Json, str], Json]) -> Json:
    """Apply `change` to each schema directly inside this one. A parameter's name or default is no schema."""

    def visit(child: Any, path: str) -> Any:
        if isinstance(child, list):
            return [visit(item, f"{path}/{at}") for at, item in enumerate(child)]
        return change(child, path) if isinstance(child, dict) else child

    changed = dict(node)
    for key, value in node.items():
        if key in _SUBSCHEMAS:
            changed[key] = visit(value, key)
        elif key in _MAPS and isinstance(value, dict):
            changed[key] = {name: visit(child, f"{key}/{name}") for name, child in value.items()}
    return changed


def _map_schemas(request: Request, change: Callable[[Json], Json]) -> Request:
    def visit(holder: Any) -> Any:
        """Change the schemas in a list of tools, a tool, its `function`, or a namespace's `tools`."""
        if isinstance(holder, list):
            return list(map(visit, holder))
        if not isinstance(holder, dict):
            return holder
        schemas = {
            key: change(holder[key])
            for key in ("parameters", "input_schema")
            if isinstance(holder.get(key), dict)
        }
        return holder | schemas | {key: visit(holder[key]) for key in ("function", "tools") if key in holder}

    body = request.body
    tools = {key: visit(body[key]) for key in ("tools", "functions") if key in body}
    return request if all(tools[key] == body[key] for key in tools) else request.with_body(body | tools)
