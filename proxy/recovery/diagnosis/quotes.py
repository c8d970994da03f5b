"""Takes out of an error's messages what they quote from the request or the reply.

An agent that debugs an LLM client has provider errors in its prompt. An echo of that prompt must not be read
as the upstream's own words, yet the upstream may really say the same thing. So a quotation is what follows a
known marker, or a passage of the prompt that a message sets apart from words that are not in the prompt.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

_MAX_MESSAGES = 64
_MAX_OWN_WORDS = 8000
_MAX_PROMPT = 2 << 20
_MAX_SEARCHED = 32 * _MAX_PROMPT
_MAX_NODES = 50_000
_MAX_WHOLE_PASSAGES = 1000

# In characters. A short match counts only between delimiters, and a long one wherever it ends.
_SHORT_QUOTE = 14
_LONG_QUOTE = 32
_LEAD_IN = 12
_GAP = "…"

_ECHO_TO_END = re.compile(r"(?:last read:|parse input at pos \d+:|\braw=|\bMessages: `).*", re.DOTALL)
_ECHO_OF_VALUE = re.compile(r"""[,{] ?['"]input['"]: ?|\binput_value=|, value: """)
_VALUE_PART = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[][(){},;]""", re.DOTALL)
_TEMPLATE_SOURCE = re.compile(r"in source:\n.{0,400}\n {0,400}\^")

_OPENING = re.compile(r"""(?<!\w)['"`\u201c\u2018](?:\.\.\.)?(?=\S)|(?<=\w):\s{1,4}(?=\w)""")
_CLOSING = re.compile(r"""['"`\u201d\u2019…]|\.\.\.|\.?\s*\Z""")
# What a gateway puts before the error that it relays.
_RELAYING = re.compile(r"(?:[a-zA-Z](?:Error|Exception)(?::| -)|following errors:|'(?:msg|message)':) \W?\Z")
# Any Python project may hold these, so finding them in a prompt shows nothing.
_STOCK_PHRASE = re.compile(r"(?:Extra inputs are|extra fields) not permitted\W*|Input should be .{0,80}")


class QuoteFinder:
    """Finds quotations of one request. It searches the newest text first, and only a bounded amount."""

    def __init__(self, sent: dict[str, Any]) -> None:
        passages = [_unescaped(passage) for passage in _passages(sent)]
        self._text = "\0".join(passages)
        self._whole = list(islice((p for p in passages if len(p) >= _LONG_QUOTE), _MAX_WHOLE_PASSAGES))
        self._searches_left = _MAX_SEARCHED // max(len(self._text), 1 << 15)

    def is_quotation(self, before: str, text: str) -> bool:
        """Whether a message that says `before` and then `text` is quoting the latter."""
        if _ECHO_TO_END.search(before) or _ECHO_OF_VALUE.search(before):
            return True
        before, text = _unescaped(before), _unescaped(text)
        return self._is_set_apart(before, text) and self._find(text) >= 0

    def own_words(self, messages: list[str]) -> str:
        """The messages, a line or more each, with a gap in the place of each quotation."""
        kept: list[str] = []
        room = _MAX_OWN_WORDS
        for message in messages[:_MAX_MESSAGES]:
            text = _unescaped(_without_marked_echoes(message)[:room])
            room -= len(text)
            kept.append(self._without_passages(_TEMPLATE_SOURCE.sub(_GAP, text)))
        return "\n".join(kept)

    def _without_passages(self, message: str) -> str:
        position, is_quoting = 0, False
        while opening := _OPENING.search(message, position):
            position = opening.end()
            before, after = message[:position], message[position:]
            length = self._shared_length(after)
            is_whole = length >= _LONG_QUOTE or (_is_prose(after[:length]) and _CLOSING.match(after, length))
            if is_whole and (is_quoting or self._is_set_apart(before, after[:length])):
                message, is_quoting = before + _GAP + after[length:], True
        for passage in self._whole:
            before, found, after = message.partition(passage)
            if found and self._is_set_apart(before, passage):
                message = before + _GAP + after
        return message

    def _is_set_apart(self, before: str, text: str) -> bool:
        """If the words before the text are in the prompt too, it is the prompt that quotes the error."""
        if not before.strip() or _RELAYING.search(before[-40:]) or _STOCK_PHRASE.fullmatch(text):
            return False
        lead_in = before.rpartition("\n")[2].lstrip() or before
        return self._find(lead_in[-_LEAD_IN:] + text) < 0

    def _shared_length(self, text: str) -> int:
        """The length of the longest start of the text that is in the prompt, if that is long enough."""
        length, wanted = 0, _SHORT_QUOTE
        while wanted <= len(text) and (start := self._find(text[:wanted])) >= 0:
            length = wanted
            while length < len(text) and self._text.startswith(text[length], start + length):
                length += 1
            wanted = length + 1
        return length

    def _find(self, text: str) -> int:
        self._searches_left -= 1
        return self._text.find(text) if self._searches_left >= 0 else -1


def _unescaped(text: str) -> str:
    """Text in a form that is the same however many times it has been through `repr` or JSON."""
    return text.replace("\\n", "\n").replace("\\t", "\t").replace("\\", "")


def _is_prose(text: str) -> bool:
    """A field's name or value may well be in both an error and its request, so it is no quotation."""
    return " " in text or not text.isascii()


def _without_marked_echoes(message: str) -> str:
    kept, position = [], 0
    while marker := _ECHO_OF_VALUE.search(message, position):
        kept.append(message[position : marker.start()])
        position = _end_of_value(message, marker.end())
    return _ECHO_TO_END.sub(_GAP, "".join([*kept, message[position:]]))


def _end_of_value(text: str, start: int) -> int:
    """Where a value in Python's or JSON's notation ends."""
    depth = 0
    for part in _VALUE_PART.finditer(text, start):
        if part[0] in "([{":
            depth += 1
        elif part[0] in ")]},;" and depth == 0:
            return part.start()
        elif part[0] in ")]}":
            depth -= 1
    return len(text)


def _passages(sent: dict[str, Any]) -> Iterator[str]:
    stack: list[Any] = [sent]
    room = _MAX_PROMPT
    for _ in range(_MAX_NODES):
        if not stack or room <= 0:
            return
        node = stack.pop()
        if isinstance(node, dict):
            stack.extend(islice(node.values(), _MAX_NODES))
        elif isinstance(node, list):
            stack.extend(node[-_MAX_NODES:])
        elif isinstance(node, str) and len(node) >= _SHORT_QUOTE and _is_prose(node):
            yield node[:room]
            room -= len(node)
