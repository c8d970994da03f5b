"""Turns the rejection of a parameter into rules that are no wider than the rejection.

The fields in a complaint's subject get rules, and those in its circumstances become their conditions. No
rule drops an essential field or a reply cap, and each one changes the request that was sent.
"""

import re
from dataclasses import replace
from typing import Any

from proxy.dialects import EVERY_CAP
from proxy.param_filter.paths import EACH, Path, holders
from proxy.param_filter.rules import Condition, Rule, fingerprint, is_on
from proxy.recovery.diagnosis.complaints import CHOICES, Complaint, read_complaints
from proxy.recovery.diagnosis.evidence import Evidence, wording
from proxy.recovery.diagnosis.kinds import RejectedParameters
from proxy.recovery.diagnosis.mentions import FieldIndex, Mention

_MAX_RULES = 16
_MAX_CONDITIONS = 4

CODES = ("unsupported_parameter", "unknown_parameter", "unsupported_value")

# Other APIs' names for a reply cap. Like the dialect's own, they are renamed and never dropped.
_CAPS = frozenset({*EVERY_CAP, "maxTokens", "maxOutputTokens", "max_new_tokens", "num_predict"})
# Of two fields that can't be sent together, these are the ones to keep.
_PREFERRED = frozenset({("temperature",), ("max_completion_tokens",)})
# When the first of these fields is stripped, the second would be an error, so it goes too.
_DEPENDENTS: dict[Path, Path] = {("logprobs",): ("top_logprobs",)}
_ROLES = ("system", "developer", "user", "assistant", "tool")

# Circumstances that count even when the field is absent: "only allowed when 'tools' are specified".
_SWITCHES = re.compile(r"\b(tools|stream|store|logprobs|thinking)(?:ing)?\b", re.IGNORECASE)
_OF_ROLES = wording(r"\broles?\b|\bassistant\b|(?:unknown|invalid|unrecogni.ed) user")
_USE_INSTEAD = wording(r"use ['\"`]?(\w{1,64})['\"`]? instead")
_TURN_OFF = wording(
    r"set ['\"`]?(\w{1,64})['\"`]?(?: to |=)['\"`]?(none|false)\b",
    r"\b(\w{1,64})['\"`]? must be set to ['\"`]?(none|false)\b",
)


def read_rejection(evidence: Evidence) -> RejectedParameters | None:
    reader = _RuleFinder(evidence)
    rules = [rule for complaint in read_complaints(evidence.text) for rule in reader.rules_for(complaint)]
    if not rules and not evidence.error.codes.isdisjoint(CODES):
        one_value = "unsupported_value" in evidence.error.codes
        rules = [rule for mention in reader.blamed for rule in reader.cure(mention, one_value, ())]
    rules += [
        Rule(_DEPENDENTS[rule.path], conditions=rule.conditions)
        for rule in rules
        if rule.path in _DEPENDENTS and rule.only_value is None
    ]
    by_field: dict[tuple[Path, str | None], Rule] = {}
    for rule in list(dict.fromkeys(rules))[:_MAX_RULES]:
        if rule.apply(evidence.sent) is not evidence.sent:
            by_field.setdefault((rule.path, rule.only_role), rule)
    return RejectedParameters(tuple(by_field.values())) if by_field else None


class _RuleFinder:
    def __init__(self, evidence: Evidence) -> None:
        self._text, self._sent, self._fields = evidence.text, evidence.sent, evidence.fields
        self._index = FieldIndex(self._sent)
        self._role = (self._fields.history, EACH, "role")
        self._developer_as_system = Rule(self._role, set_to="system", only_value=fingerprint("developer"))
        self._values: dict[Path, Any] = {}
        self.blamed = [found for param in evidence.error.params[:8] for found in self._index.resolve(param)]

    def rules_for(self, complaint: Complaint) -> list[Rule]:
        rules = [self._developer_as_system] if complaint.of_the_role else []
        refused, beside = self._sides(complaint)
        conditions = self._conditions(beside, complaint)
        for mention in refused[:_MAX_RULES]:
            one_value = self._is_one_of_several(mention, complaint)
            if complaint.refuses or one_value:
                rules += self.cure(mention, one_value or complaint.of_one_value, conditions)
        return rules

    def cure(self, mention: Mention, one_value: bool, conditions: tuple[Condition, ...]) -> list[Rule]:
        """Return the rule for a refused field, or no rule if the field has to stay."""
        path = mention.path
        if path == self._role:
            return [self._developer_as_system]
        if self._fields.is_essential(path):
            return []
        rule = Rule(path, conditions=tuple(other for other in conditions if other.field != path[0]))
        if len(path) == 1 and (path[0] in _CAPS or path[0] in self._fields.caps):
            names = [] if one_value else self._other_caps(path[0])
            return [replace(rule, rename_to=names[0])] if names else []
        value = self._value(path)
        if (off := self._advised_value(path[-1])) is not None and off != value:
            return [replace(rule, set_to=off)]
        if not one_value:
            return [replace(rule, only_role=self._role_of(mention))]
        # An upstream that refuses `store: false` would keep the prompt if the field were stripped.
        return [] if path == ("store",) and value is False else [replace(rule, only_value=fingerprint(value))]

    def _sides(self, complaint: Complaint) -> tuple[list[Mention], list[Mention]]:
        """Return the fields to cure, and the fields beside which they were refused."""
        # Every error speaks of "the model", and one about roles means the role when it says "user".
        ordinary = {("model",), ("user",)} if _OF_ROLES.search(complaint.text) else {("model",)}
        subject, beside = (
            [mention for mention in self._index.mentions(part) if mention.path not in ordinary]
            for part in (complaint.subject, complaint.circumstances)
        )
        subject = subject or self.blamed or self._optional(self._index.holding(complaint.subject))
        if complaint.of_a_pair:
            optional = self._optional(subject + beside)
            refused = sorted(optional, key=lambda mention: mention.path not in _PREFERRED)[-1:]
        elif subject and not self._optional(subject) and not complaint.needs:
            # "Tools are not supported with reasoning_effort": strip whichever is optional.
            refused = self._optional(beside) if all(len(mention.path) == 1 for mention in subject) else []
        else:
            refused = self._optional(subject)
        refused += [mention for mention in subject if mention.path == self._role]
        return refused, [mention for mention in subject + beside if mention not in refused]

    def _optional(self, mentions: list[Mention]) -> list[Mention]:
        return [mention for mention in mentions if not self._fields.is_essential(mention.path)]

    def _conditions(self, beside: list[Mention], complaint: Complaint) -> tuple[Condition, ...]:
        """Return a condition for each circumstance that the complaint names, as it is in this request."""
        names = {mention.path[0] for mention in beside} - {self._fields.history}
        where = complaint.text if complaint.needs else complaint.circumstances
        names.update(name.lower() for name in _SWITCHES.findall(where))
        conditions = []
        for name in sorted(names)[:_MAX_CONDITIONS]:
            value = self._sent.get(name)
            is_switch = complaint.of_a_pair or value is None or isinstance(value, bool | list)
            conditions.append(Condition(name, is_on(value), None if is_switch else fingerprint(value)))
        return tuple(conditions)

    def _is_one_of_several(self, mention: Mention, complaint: Complaint) -> bool:
        """Return whether the field holds a word that the error repeats, or offers alternatives to."""
        value = self._value(mention.path)
        word = value.get("type") if isinstance(value, dict) else value
        if not isinstance(word, str) or not word.isalpha() or len(word) > 16:
            return False
        # "does not support parameters: {'effort': 'low'}" repeats the value without objecting to it.
        repeated = re.search(rf"(?<!': ')(?<!not )\b{word}\b", complaint.text)
        return bool(repeated or CHOICES.search(self._text))

    def _value(self, path: Path) -> Any:
        if path not in self._values:
            self._values[path] = next((holder[path[-1]] for holder in holders(self._sent, path)), None)
        return self._values[path]

    def _advised_value(self, key: str) -> str | bool | None:
        """Return the value that turns this field off, if the error demands one."""
        for advice in _TURN_OFF.finditer(self._text):
            name, value = (part.lower() for part in advice.groups() if part)
            if name == key:
                return "none" if value == "none" else False
        return None

    def _other_caps(self, name: str) -> list[str]:
        """Return the names that a refused cap could be given, the likeliest first."""
        advised = [other for other in _USE_INSTEAD.findall(self._text) if other in EVERY_CAP]
        # A dialect lists its caps by precedence, which puts the most widely known one last.
        return [other for other in (*advised, *reversed(self._fields.caps)) if other != name]

    def _role_of(self, mention: Mention) -> str | None:
        """Return the role whose `name` was refused. An upstream may refuse a tool's and want a user's."""
        history = self._sent.get(self._fields.history)
        if mention.path[1:] != (EACH, "name") or mention.index is None or not isinstance(history, list):
            return None
        message = history[mention.index] if mention.index < len(history) else None
        role = message.get("role") if isinstance(message, dict) and "name" in message else None
        return role if role in _ROLES else None
