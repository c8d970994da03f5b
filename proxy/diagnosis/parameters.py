"""Turns the rejection of a parameter into rules that are no wider than the rejection.

A sentence of the error is read as a complaint, its circumstances and advice:

    logprobs is not supported | with tools + stream | , use ... instead

Fields in the complaint are stripped, those in the circumstances become conditions, and those in the advice
are left alone. No rule drops an essential field or a reply cap, and each one changes the request.
"""

import re
from dataclasses import replace

from proxy.diagnosis.evidence import Evidence, wording
from proxy.diagnosis.kinds import RejectedParameters
from proxy.diagnosis.mentions import FieldIndex, Mention
from proxy.param_filter.fields import EVERY_DIALECT
from proxy.param_filter.paths import EACH, Path, holders
from proxy.param_filter.rules import Condition, Rule, fingerprint, is_on

_MAX_RULES = 16
_MAX_SENTENCES = 64

CODES = ("unsupported_parameter", "unknown_parameter", "unsupported_value")

_NO_SUCH_FIELD = wording(
    r"unsupported|(?:not|n't|no longer) (?:\w+ )?(?:support|allow|permit|accept|recogni[sz]ed)",
    r"unknown|unrecogni[sz]ed|unexpected|deprecated|forbidden|not (?:enabled|available|implemented)",
    r"only (?:be )?(?:allowed|supported|available|set|used|valid|defined)|incompatible|not compatible",
)
_NO_SUCH_VALUE = wording(
    r"(?:unsupported|invalid|unknown|unexpected) (?:\w+ ){0,2}(?:value|variant|enum)|\bvalue\W{1,3}\w+\W is not",
    r"(?:must|should) be (?:one of|(?:set to )?(?:['\"`]|true|false))|is not one of|(?:supported|valid) values",
    r"only (?:the default|\S+ is (?:allowed|supported))|may only be set to",
)
_NOT_TOGETHER = wording(
    r"(?:cannot|can't|not) (?:both|be (?:used|set|specified) together|(?:specify|set|use) both)",
    r"mutually exclusive|at the same time|only one of",
)
_BAD_ROLE = wording(
    r"(?:unexpected|unknown|invalid|unsupported) (?:message )?role",
    rf"(?:\brole|developer) ~ (?:{_NO_SUCH_FIELD.pattern}|{_NO_SUCH_VALUE.pattern})",
    r"(?:invalid|unsupported|unknown|input tag) ~ developer",
)
REJECTION = wording(*(cue.pattern for cue in (_NO_SUCH_FIELD, _NO_SUCH_VALUE, _NOT_TOGETHER, _BAD_ROLE)))

# The field is supported, and its value is a mistake that the client should hear about.
_MISTAKE = wording(r"\brange\b|between|(?:less|greater) than|[<>]=|invalid type|missing|required\b(?!['\"`])")

_SENTENCE_END = re.compile(r"\n|(?<=[.!?;])\s+|。")
_ADVICE = wording(
    r"did you mean|(?:please|,) use\b|^use\b|expected one of|\b(?:supported|valid|allowed) \w+(?: are|:)"
)
_CIRCUMSTANCES = wording(r"\b(?:with|without|when|while|if|unless|for (?=non-?stream|stream))\b")
_NEEDS_ANOTHER = wording(r"\bonly\b|without|unless")
_WITHOUT_STREAM = wording(r"non-?stream")
_USE_INSTEAD = wording(r"use ['\"`]?(\w{1,64})['\"`]? instead")
_SET_TO = wording(r"set ['\"`]?(?:([\w.]{1,64})['\"`]? )?to ['\"`]?(none|false)\b")

# Notations that keep a field's path apart from the complaint, and the same as one sentence.
_NOTATIONS = [
    (re.compile(pattern), sentence)
    for pattern, sentence in (
        (r"""["'](\w{1,64})["'] at '([\w.\[\]]{1,200})'""", r"'\2.\1'"),
        (r"'([\w.]{1,200}\.\d+)' ?: property '(\w{1,64})'", r"\n'\1.\2'"),
        (r"(?m)^(\S{1,200})\n {2,}(?=\S)", r"\1: "),
        (r"\[type=\w+[^]\n]{0,80}\]", ""),
        (r"(?i)\breasoning effort\b", "reasoning_effort"),
    )
]
_PYTHON_LOCATION = re.compile(r"'loc': [(\[](.{1,300}?)[)\]], 'msg': ")

_OTHER_CAPS = {
    "maxtokens",
    "maxnewtokens",
    "maxoutputtokens",
    "maxcompletiontokens",
    "npredict",
    "numpredict",
}


def read_rejection(evidence: Evidence) -> RejectedParameters | None:
    reader = _Reader(evidence)
    rules = [rule for sentence in _sentences(evidence.text) for rule in reader.rules_for(sentence)]
    if not rules and not evidence.report.codes.isdisjoint(CODES):
        one_value = "unsupported_value" in evidence.report.codes
        rules = [rule for mention in reader.blamed for rule in reader.cure(mention, one_value, ())]
    by_field: dict[tuple[Path, str | None], Rule] = {}
    for rule in list(dict.fromkeys(rules))[: 4 * _MAX_RULES]:
        if rule.apply(evidence.sent) is not evidence.sent:
            by_field.setdefault((rule.path, rule.only_role), rule)
    return RejectedParameters(tuple(by_field.values())) if by_field else None


def _sentences(text: str) -> list[str]:
    text = _PYTHON_LOCATION.sub(lambda loc: "\n" + ".".join(re.findall(r"[\w-]+", loc[1])) + ": ", text)
    for notation, sentence in _NOTATIONS:
        text = notation.sub(sentence, text)
    return [sentence for sentence in _SENTENCE_END.split(text) if REJECTION.search(sentence)][:_MAX_SENTENCES]


class _Reader:
    def __init__(self, evidence: Evidence) -> None:
        self.text, self.sent, self.fields = evidence.text, evidence.sent, evidence.fields
        self.index = FieldIndex(self.sent)
        self.blamed = [
            mention for param in evidence.report.params[:8] for mention in self.index.resolve(param)
        ]

    def rules_for(self, sentence: str) -> list[Rule]:
        if _BAD_ROLE.search(sentence) and not re.search(r"role:\w", sentence):
            return [self._developer_as_system()]
        sentence = _ADVICE.split(sentence)[0]
        if _MISTAKE.search(sentence):
            return []
        split = _CIRCUMSTANCES.search(sentence)
        cut = split.start() if split else len(sentence)
        named, beside = self.index.mentions(sentence[:cut]), self.index.mentions(sentence[cut:])
        beside = [mention for mention in beside if mention.path != ("model",) and mention not in named]
        named = [mention for mention in named if mention.path != ("model",)] or self.blamed
        if _NOT_TOGETHER.search(sentence):
            both = named + beside
            named = [mention for mention in both if self._is_optional(mention)][-1:]
            beside = [mention for mention in both if mention not in named]
        elif not any(map(self._is_optional, named)):
            named, beside = beside, named
        conditions = self._conditions(beside, sentence)
        return [
            rule
            for mention in named[:_MAX_RULES]
            for rule in self.cure(mention, self._is_about_value(mention, sentence), conditions)
        ]

    def cure(self, mention: Mention, one_value: bool, conditions: tuple[Condition, ...]) -> list[Rule]:
        path = mention.path
        if path == (self.fields.history, EACH, "role"):
            return [self._developer_as_system()]
        if not self._is_optional(mention):
            return []
        if (len(path) == 1 and path[0].replace("_", "").lower() in _OTHER_CAPS) or path[0] in self.fields.caps:
            return [] if one_value else self._renamed_cap(path[0])
        rule = Rule(path, conditions=tuple(other for other in conditions if other.field != path[0]))
        value = next(holders(self.sent, path))[path[-1]]
        if (asked := _SET_TO.search(self.text)) and asked[1] in (None, path[-1]):
            wanted: str | bool = asked[2].lower() == "none" and "none"
            if value != wanted:
                return [replace(rule, set_to=wanted)]
        if one_value:
            return [replace(rule, only_value=fingerprint(value))]
        return [rule]

    def _is_optional(self, mention: Mention) -> bool:
        return not self.fields.is_essential(mention.path)

    def _is_about_value(self, mention: Mention, sentence: str) -> bool:
        value = next(holders(self.sent, mention.path))[mention.path[-1]]
        is_named = isinstance(value, str) and f"'{value[:32]}'" in sentence.replace('"', "'").replace(
            "`", "'"
        )
        return is_named or bool(_NO_SUCH_VALUE.search(sentence))

    def _conditions(self, beside: list[Mention], sentence: str) -> tuple[Condition, ...]:
        """The circumstances that the sentence names, as they are in this request."""
        names = [mention.path[0] for mention in beside if mention.path[0] != self.fields.history]
        if _NEEDS_ANOTHER.search(sentence) or _WITHOUT_STREAM.search(sentence):
            names += [name for name in ("tools", "stream") if re.search(rf"\b{name}(?:ing)?\b", sentence)]
        conditions = []
        for name in sorted(set(names))[:4]:
            value = self.sent.get(name)
            mode = fingerprint(value) if isinstance(value, str | dict) else None
            conditions.append(Condition(name, is_on(value), mode))
        return tuple(conditions)

    def _renamed_cap(self, name: str) -> list[Rule]:
        advised = [other for other in _USE_INSTEAD.findall(self.text) if other in EVERY_DIALECT.caps]
        # A dialect lists its caps from the most specific to the most widely known.
        others = [other for other in (*advised, *reversed(self.fields.caps)) if other != name]
        return [Rule((name,), rename_to=other) for other in others[:1]]

    def _developer_as_system(self) -> Rule:
        return Rule((self.fields.history, EACH, "role"), set_to="system", only_value=fingerprint("developer"))
