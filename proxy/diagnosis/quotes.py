"""Takes out of an error's messages what they quote from the request or the reply.

An agent that debugs an LLM client has provider errors in its prompt. When the upstream echoes that prompt, the
echo must not be read as the upstream's own words; when the upstream really says the same thing, it must.
So a quotation is text that a known marker introduces, or a passage of the prompt that a message sets apart.
"""

import re
from collections.abc import Iterator
from os.path import commonprefix
from typing import Any

_MAX_OWN_WORDS = 8000
_MAX_PROMPT = 2 << 20
_MAX_NODES = 50_000
_MAX_PROBES = 48
_MIN_QUOTE = 14
_GAP = "…"

# After these comes the offending text, to the end of the message.
_ECHO_TO_END = re.compile(
    r"(last read:|parse input at pos \d+:|raw=|failed_generation|Received Messages=|\bMessages: `).*",
    re.DOTALL,
)
# After these comes one value in Python's or JSON's notation.
_ECHO_OF_VALUE = re.compile(r"""['"]input['"]: ?|\binput_value=|, value: """)
_VALUE_PART = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[][(){},]""", re.DOTALL)
_ESCAPE = re.compile(r"""\\+([nt'"])""")

_OPENING = re.compile(r"""(?<!\w)['"`“‘](?:\.\.\.)?(?=\S)|(?<=\w): +(?=\w)|(?<=:)\n+""")  # noqa: RUF001
_CLOSING = re.compile(r"""['"`”’…]|\.\.\.|\.?\s*\Z""")  # noqa: RUF001
# A gateway's prefix or a field's path introduces an error, not a quotation.
_RELAYING = re.compile(r"(?:(?:Error|Exception|errors?)|(?:^|\n)\S+|\S[._]\S+): +\Z|'(?:msg|message)': .\Z")


def own_words(messages: list[str], sent: dict[str, Any]) -> str:
    """The messages, a line or more each, with a gap in the place of each quotation."""
    prompt = _Prompt(sent)
    kept: list[str] = []
    room = _MAX_OWN_WORDS
    for message in messages:
        if room <= 0:
            break
        text = _ESCAPE.sub(_unescape, _without_marked_echoes(message)[:room])
        room -= len(text)
        kept.append(prompt.unquoted(text))
    return "\n".join(kept)


def _unescape(escape: re.Match[str]) -> str:
    return {"n": "\n", "t": "\t"}.get(escape[1], escape[1])


def _without_marked_echoes(message: str) -> str:
    kept, position = [], 0
    while marker := _ECHO_OF_VALUE.search(message, position):
        kept.append(message[position : marker.start()])
        position = _end_of_value(message, marker.end())
    return _ECHO_TO_END.sub(_GAP, " ".join([*kept, message[position:]]))


def _end_of_value(text: str, start: int) -> int:
    depth = 0
    for part in _VALUE_PART.finditer(text, start):
        if part[0] in "([{":
            depth += 1
        elif part[0] in ")]}," and depth == 0:
            return part.start()
        elif part[0] in ")]}":
            depth -= 1
    return len(text)


class _Prompt:
    """The request's text, newest first, as far as it can be searched quickly."""

    def __init__(self, sent: dict[str, Any]) -> None:
        self._passages = list(_passages(sent))
        self._text = "\0".join(self._passages)
        self._probes_left = _MAX_PROBES

    def unquoted(self, message: str) -> str:
        if len(message) < _MIN_QUOTE or not self._may_probe() or message in self._text:
            return message
        position = 0
        while opening := _OPENING.search(message, position):
            position = opening.end()
            if _RELAYING.search(message[max(0, position - 80) : position]):
                continue
            if length := self._quoted_length(message[position:]):
                message = message[:position] + _GAP + message[position + length :]
        for passage in self._passages:
            start = message.find(passage)
            if start > 0 and not _RELAYING.search(message[max(0, start - 80) : start]):
                message = message.replace(passage, _GAP)
        return message

    def _quoted_length(self, text: str) -> int:
        """How much of the text's start is a passage of the prompt that ends as a quotation does."""
        probe = text[:_MIN_QUOTE]
        while len(probe) >= _MIN_QUOTE and self._may_probe() and (found := self._text.find(probe)) >= 0:
            shared = commonprefix([text, self._text[found : found + len(text)]])
            if " " in shared and _CLOSING.match(text, len(shared)):
                return len(shared)
            probe = text[: len(shared) + 1] if shared != text else ""
        return 0

    def _may_probe(self) -> bool:
        self._probes_left -= 1
        return self._probes_left >= 0


def _passages(sent: dict[str, Any]) -> Iterator[str]:
    stack: list[Any] = [sent]
    room = _MAX_PROMPT
    for _ in range(_MAX_NODES):
        if not stack or room <= 0:
            return
        node = stack.pop()
        if isinstance(node, dict):
            stack.extend(node.values())
        elif isinstance(node, list):
            stack.extend(node[-_MAX_NODES:])
        elif isinstance(node, str) and len(node) >= _MIN_QUOTE and " " in node:
            yield node[:room]
            room -= len(node)
