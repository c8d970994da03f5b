"""A rule, and what it does to a request body.

A body is never mutated, and is returned as the same object when no rule changes it. A rule holds names of
fields and fingerprints of values, so it can be kept, logged and shown without giving away a prompt or a key.
"""

import hashlib
import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from proxy.param_filter.fields import is_needed
from proxy.param_filter.paths import Json, Path, edit, format_path

_MAX_LABEL = 96
_SALT = secrets.token_bytes(16)  # without a salt, a short value could be found by trying words


def fingerprint(value: Any) -> str:
    """Return a hash to keep in place of a value. Even a short value may be a name or a password."""
    try:
        text = json.dumps(value, sort_keys=True)
    except (RecursionError, ValueError):
        return "unreadable"
    return hashlib.blake2b(text.encode(), digest_size=8, key=_SALT).hexdigest()


def is_on(value: Any) -> bool:
    """Return whether a field asks for something. A temperature of zero does, and an empty list doesn't."""
    return value is not None and value is not False and value != []


@dataclass(frozen=True)
class Condition:
    """The condition that a top-level field is on, is off, or has the value with this fingerprint."""

    field: str
    on: bool = True
    value: str | None = None

    def holds(self, body: Json) -> bool:
        found = body.get(self.field)
        return is_on(found) == self.on and (self.value is None or self.value == fingerprint(found))

    def __str__(self) -> str:
        name = "streaming" if self.field == "stream" else self.field
        if self.value:
            return f"with the same {name}"
        return f"{'with' if self.on else 'without'} {name}"


@dataclass(frozen=True)
class Rule:
    """Strip the field at `path`, or else rename or set it. The other attributes narrow the rule."""

    path: Path
    rename_to: str | None = None
    set_to: str | bool | None = None
    only_value: str | None = None
    """The fingerprint of the one value that the rule applies to."""
    only_role: str | None = None
    conditions: tuple[Condition, ...] = ()

    def apply(self, body: Json) -> Json:
        if self.path[0] not in body or not all(condition.holds(body) for condition in self.conditions):
            return body
        changed: Json = edit(body, self.path, self._change)
        return changed

    def _change(self, holder: Json) -> Json:
        key = self.path[-1]
        value = holder[key]
        if self.only_role is not None and holder.get("role") != self.only_role:
            return holder
        if self.only_value is not None and fingerprint(value) != self.only_value:
            return holder
        if is_needed(self.path, holder):
            return holder
        if self.set_to is not None:
            return holder if value == self.set_to else {**holder, key: self.set_to}
        rest = {name: other for name, other in holder.items() if name != key}
        if self.rename_to is not None:
            rest[self.rename_to] = _merge(value, rest.get(self.rename_to))
        return rest

    def __str__(self) -> str:
        path = format_path(self.path)[:_MAX_LABEL]
        if self.rename_to is not None:
            return f"rename:{path}>{self.rename_to}"[:_MAX_LABEL]
        if self.set_to is not None:
            return f"set:{path}={str(self.set_to).lower()}"[:_MAX_LABEL]
        return f"strip:{path}"[:_MAX_LABEL]

    def describe(self) -> str:
        """Return the rule in words, such as "strip logprobs, only with tools and with streaming"."""
        path = format_path(self.path)
        if self.rename_to is not None:
            action = f"rename {path} to {self.rename_to}"
        elif self.set_to is not None:
            action = f"set {path} to {str(self.set_to).lower()}"
        else:
            action = f"strip {path}"
        limits = ["for the value that was refused"] if self.only_value else []
        limits += [f"in {self.only_role} messages"] if self.only_role else []
        limits += map(str, self.conditions)
        return f"{action}, only {' and '.join(limits)}" if limits else action


def _merge(moved: Any, present: Any) -> Any:
    """Return the value for a field that a request has under both names. Of two caps, it is the lower."""
    caps = [value for value in (moved, present) if type(value) is int and value > 0]
    if caps:
        return min(caps)
    return moved if present is None else present


def apply_rules(body: Json, rules: Iterable[Rule]) -> tuple[Json, tuple[Rule, ...]]:
    """Apply the rules in order. Returns the new body and the rules that changed something."""
    applied = []
    for rule in rules:
        changed = rule.apply(body)
        if changed is not body:
            applied.append(rule)
            body = changed
    return body, tuple(applied)
