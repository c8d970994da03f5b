"""The check for a call that breaks its tool's schema, or names a tool that may not be called.

A value that was sent as a string is converted where the schema leaves no doubt. Any other fault goes back to
the model. If a schema is itself broken, every call passes.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from referencing import Registry

from proxy.dialects.events import Call, Stop
from proxy.history.arguments import canonical
from proxy.reply.checks.case import Case, Check, Fix, Problem, Retry
from proxy.reply.draft import from_us

_MOST_FAULTS, _MOST_NAMED = 200, 3
_MOST_LAYERS = 3  # of strings within a converted string
_LONGEST_FAULT = 300  # characters
_LONGEST_SHOWN = 4000  # characters of calls that the model is shown again
_PATTERN_SECONDS = 0.05


def _with_types(case: Case) -> tuple[Call, ...]:
    return tuple(_converted(call, case.tools.schemas.get(call.name)) for call in case.calls)


def _find(case: Case) -> Problem | None:
    if case.stop is not Stop.DONE:
        return None
    faults = {number: fault for number, call in enumerate(case.calls) if (fault := _fault_of(call, case))}
    if not faults:
        return None
    can_be_shown = all(call.is_freeform or canonical(call.arguments or "{}") for call in case.calls)
    if can_be_shown and sum(len(call.arguments) for call in case.calls) <= _LONGEST_SHOWN:
        note = case.results(faults)
    else:
        note = case.note(from_us(" ".join(faults.values())))
    # A model that makes the very same calls again is believed, since the agent may take more than it says.
    has_insisted = any(_same(case.calls, earlier.said.calls) for earlier in case.draft.notes)
    return Problem("arguments", () if has_insisted else (Retry("arguments", case.draft.asked(note), most=2),))


def _same(calls: tuple[Call, ...], others: tuple[Call, ...]) -> bool:
    return [(call.name, call.arguments) for call in calls] == [(call.name, call.arguments) for call in others]


def _fault_of(call: Call, case: Case) -> str | None:
    """Return the words that tell the model what is wrong with a call, or None if nothing is."""
    not_run = f"Your call to {call.name} was not run"
    if case.tools.is_forbidden:
        return f"{not_run}, because no tool may be used in this turn. Answer in words."
    if case.tools.schemas and call.name not in case.tools.schemas:
        return f"{not_run}, because there is no such tool. Use one of those that are listed."
    if call.is_freeform or (schema := case.tools.schemas.get(call.name)) is None:
        return None
    if canonical(call.arguments or "{}") is None:
        return f"{not_run}, because its arguments are not valid JSON. Make it again."
    if faults := _faults(schema, json.loads(call.arguments or "{}")):
        named = "; ".join(_in_words(best_match([fault]) or fault) for fault in faults[:_MOST_NAMED])
        return (
            f"{not_run}, because its arguments don't fit the tool: {named}. Correct them, and make it again."
        )
    return None


def _in_words(fault: ValidationError) -> str:
    """Describe a fault. Only the end of a long message is kept, since it begins with the whole value."""
    message = (
        fault.message if len(fault.message) < _LONGEST_FAULT else f"...{fault.message[-_LONGEST_FAULT:]}"
    )
    return f"{fault.json_path.removeprefix('$.')}: {message}" if fault.absolute_path else message


def _converted(call: Call, schema: Any) -> Call:
    """Parse the values that were sent as strings. The call changes only if it then fits its schema."""
    if schema is None or call.is_freeform or canonical(call.arguments) is None:
        return call
    arguments = given = json.loads(call.arguments)
    for _ in range(_MOST_LAYERS):
        strings = {
            tuple(fault.absolute_path): str(fault.instance)
            for fault in _strings_in(_faults(schema, arguments))
        }
        if not strings:
            break
        for path, text in strings.items():
            arguments = _with_value(arguments, path, json.loads(text))
    if arguments is given or _faults(schema, arguments):
        return call
    return replace(call, arguments=json.dumps(arguments, ensure_ascii=False))


def _strings_in(faults: list[ValidationError]) -> Iterator[ValidationError]:
    """Yield each fault whose value is JSON inside a string, where the schema takes no string at all."""
    for fault in faults:
        if not isinstance(fault.instance, str):
            yield from _strings_in(list(fault.context or ()))
        elif _refuses_strings(fault) and canonical(fault.instance) is not None:
            yield fault


def _refuses_strings(fault: ValidationError) -> bool:
    if not fault.context:
        return fault.validator == "type"
    branches = {each.relative_schema_path[0] for each in fault.context}
    return branches == {each.relative_schema_path[0] for each in fault.context if _refuses_strings(each)}


def _with_value(tree: Any, path: tuple[str | int, ...], value: Any) -> Any:
    if not path:
        return value
    copy = tree.copy()
    copy[path[0]] = _with_value(tree[path[0]], path[1:], value)
    return copy


def _faults(schema: Any, arguments: Any) -> list[ValidationError]:
    try:
        return list(islice(_validator(json.dumps(schema)).iter_errors(arguments), _MOST_FAULTS))
    except Exception:  # the schema is the client's, and one that is broken can raise anything
        return []


@lru_cache(maxsize=256)
def _validator(schema_text: str) -> Validator:
    """Build a validator. Its registry is empty, so it never fetches a schema that a `$ref` names."""
    schema = json.loads(schema_text)
    draft = validators.validator_for(schema, default=Draft202012Validator)
    keywords = {"pattern": _pattern, "multipleOf": _multiple_of}
    for name in {"exclusiveMinimum", "exclusiveMaximum"} & set(draft.VALIDATORS):
        keywords[name] = _unless_boolean(draft.VALIDATORS[name])
    extended = validators.extend(draft, keywords)  # type: ignore[no-untyped-call]
    checker: Validator = extended(schema, registry=Registry())
    return checker


def _multiple_of(validator: Validator, step: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    """Divide the numbers as they were written. As floats, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _unless_boolean(check: Any) -> Any:
    """Skip an exclusive bound that is `true` or `false`, as in OpenAPI 3.0. It would count as 1 or 0."""
    return lambda validator, bound, *rest: () if isinstance(bound, bool) else check(validator, bound, *rest)


def _pattern(validator: Validator, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    """Check a pattern with `regex`, which has a timeout and knows more JavaScript syntax than `re`."""
    if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_SECONDS):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


CHECK = Check(
    _find,
    problem="arguments",
    description="a call with invalid arguments",
    retries={"arguments": "A call had invalid arguments, and went back to the model."},
)
FIX = Fix(_with_types, "types", "An argument had the wrong type, and was converted.")
