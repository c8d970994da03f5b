"""Holding back text that may be a call which the server's parser has missed.

Text waits only from where it begins like a call to one of the request's tools, outside code fences and
backticks. It is let go as soon as it stops looking like one, or when prose follows it. Nothing here reads a
call's arguments: the model, or the server's own parser, finishes a call that was meant.
"""

import re
from functools import lru_cache

import regex

_START = r"(?<![^\n.:!>])"  # the start of the text or a line, or the end of a sentence
_JSON_CALL = (
    r'(?:\[\s*)?\{\s*(?:"type"\s*:\s*"function"\s*,\s*(?:"function"\s*:\s*\{\s*)?)?'
    r'"(?:name|tool|function)"\s*:\s*"(?:functions\.)?(?P<name>NAMES)"'
)
_IN_TAGS = (
    r"<function=(?P<name>NAMES)>\s*(?:<parameter|</function|\{)",  # Qwen, Llama
    rf"{_START}(?P<name>NAMES)\s*<arg_key>",  # GLM
    rf"{_START}call:(?P<name>NAMES)\{{",  # Gemma
)
_IN_BRACKETS = (
    _START + _JSON_CALL,
    rf"(?<!.)\s*```\w*\s*{_JSON_CALL}",  # a fence is a quotation, unless it is all that the reply holds
    rf"{_START}(?P<name>NAMES)(?:\[ARGS\]|\{{\s*\")",  # Mistral
    rf"{_START}\[(?P<name>NAMES)\(\w+=",  # Llama 3.2
    r"(?:<\|channel\|>)?(?:commentary |analysis )?to=functions\.(?P<name>NAMES)\b",  # gpt-oss
)
_OPENING_TAG = r"(?:<\|?tool_call>|<tools>|<function_call>|<\|python_tag\|>|\[TOOL_CALLS\])\s*"
_CLOSING_TAG = r"(?:</(?:tool_call|tools|function|function_call)>|<tool_call\|>)"
_PROSE_AFTER_TAGS = re.compile(rf"{_CLOSING_TAG}\s*\w+[ ,.]")
_PROSE_AFTER_BRACKETS = re.compile(rf"(?:[}}\]]|\n```|{_CLOSING_TAG})\s*\n\s*\w+[ ,.]")
_ENDS_AS_A_CALL = re.compile(rf"(?:[}}\]]|[}}\]]\s*```|{_CLOSING_TAG}|</arg_value>|<\|call\|>)\s*$")
_UNOPENED = re.compile(r"(?!\s*<\|?tool_call>).*(?:</tool_call>|<tool_call\|>)\s*", re.DOTALL)
_CODE = re.compile(r"```+|`|\n")
_LOOK_BACK = 60  # characters in which the end of a call and the next word are found together


@lru_cache(maxsize=64)
def _call_starts(names: frozenset[str]) -> regex.Pattern[str]:
    starts = f"(?:{_OPENING_TAG})?(?:(?P<tags>{'|'.join(_IN_TAGS)})|{'|'.join(_IN_BRACKETS)})"
    starts = f"{starts}|{_OPENING_TAG}{_JSON_CALL}"
    return regex.compile(starts.replace("NAMES", "|".join(map(regex.escape, sorted(names)))), regex.DOTALL)


class MarkupGate:
    """Takes a reply's text piece by piece, and gives back what the client may see so far."""

    def __init__(self, tool_names: frozenset[str] = frozenset()) -> None:
        self._names = tool_names
        self.tool = ""
        """The tool that the held text calls, once it has begun like a call."""
        self._is_in_tags = False
        self._held: list[str] = []
        self._passed: list[str] = []
        """The text that has been let go since `_is_quoted` last read it."""
        self._last = ""
        self._is_in_fence = self._is_in_backticks = False

    def copy(self) -> "MarkupGate":
        twin = MarkupGate()
        vars(twin).update(vars(self), _held=self._held.copy(), _passed=self._passed.copy())
        return twin

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    @property
    def held(self) -> str:
        return "".join(self._held)

    @property
    def holds_call(self) -> bool:
        """Whether the text ends with what looks like a whole call."""
        return bool(self.tool and _ENDS_AS_A_CALL.search(self.held.rstrip()[-_LOOK_BACK:]))

    @property
    def lacks_opening_tag(self) -> bool:
        """Whether the held call has a closing tag and no opening one. No model writes an example so."""
        return self.holds_call and bool(_UNOPENED.fullmatch(self.held))

    def feed(self, text: str) -> str:
        if not self._names or not text:
            return text
        if self.tool:
            return self._in_call(text)
        if not self._held and text[0] == " " and text[1:].isalnum() and text != " to":  # the fast path
            return self._pass(text)
        text, self._held = self.held + text, []
        return self._outside_call(text)

    def _outside_call(self, text: str) -> str:
        context, passed = self._last + text, []
        done = at = len(self._last)
        while (found := _call_starts(self._names).search(context, at, partial=True)) and found.group():
            passed.append(self._pass(context[done : found.start()]))
            done, at = found.start(), found.end()
            if found.partial:
                self._held = [context[done:]]
                return "".join(passed)
            if not self._is_quoted():
                self.tool, self._is_in_tags, self._held = found["name"], bool(found["tags"]), [found.group()]
                return "".join([*passed, self._in_call(context[at:])])
        return "".join([*passed, self._pass(context[done:])])

    def _in_call(self, text: str) -> str:
        before = "".join(self._held[-_LOOK_BACK:])[-_LOOK_BACK:]
        prose = (_PROSE_AFTER_TAGS if self._is_in_tags else _PROSE_AFTER_BRACKETS).search(before + text)
        self._held.append(text)
        if prose is None:
            return ""
        held, self._held, self.tool = self.held, [], ""
        end = len(held) - len(before + text) + prose.end()
        return self._pass(held[:end]) + self._outside_call(held[end:])

    def _pass(self, text: str) -> str:
        if text:
            self._passed.append(text)
            self._last = text[-1]
        return text

    def _is_quoted(self) -> bool:
        """Return whether the text so far ends inside a code fence or backticks."""
        for mark in _CODE.findall("".join(self._passed)):
            self._is_in_fence ^= len(mark) > 1
            self._is_in_backticks = mark == "`" and not self._is_in_backticks
        self._passed.clear()
        return self._is_in_fence or self._is_in_backticks
