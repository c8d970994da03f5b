"""Taking out of an error's messages what they quote from the request or the reply.

An agent that debugs an LLM client has provider errors in its prompt. If an upstream echoes such a prompt, a
wrong window or rule could be learned from it. Yet the upstream may really say what the prompt says too. So
text counts as a quotation only after a known marker, or where the message sets it off with a quote or a colon
and the prompt has it without the words before it.
"""

import re
from itertools import islice
from os.path import commonprefix
from typing import Any

_MAX_MESSAGES = 64
_MAX_OWN_WORDS = 8000
_MAX_PROMPT = 2 << 20
_MAX_SEARCHED = 32 * _MAX_PROMPT
_MAX_NODES = 50_000

# In characters. A short match counts only between delimiters, and a long one wherever it ends.
_SHORT_QUOTE = 14
_LONG_QUOTE = 32
_LEAD_IN = 12
_GAP = "…"

_ECHO_TO_END = re.compile(r"(?:last read:|parse input at pos \d+:|\braw=|\bMessages: `).*", re.DOTALL)
_ECHO_OF_VALUE = re.compile(r"""[,{] ?['"]input['"]: ?|\binput_value=|, value: """)
_VALUE_PART = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[][(){},;]""", re.DOTALL)
_TEMPLATE_SOURCE = re.compile(r"in source:\n.{0,400}\n {0,400}\^")

_OPENING = re.compile(r"""(?<!\w)['"`\u201c\u2018]|(?<=\w): (?=\S)""")
_CLOSING = re.compile(r"""['"`\u201d\u2019…]|\.\.\.|\.?\s*$""")
_GATEWAY_PREFIX = re.compile(
    r"(?:[a-zA-Z](?:Error|Exception)(?::| -)|following errors:|'(?:msg|message)':) \W?\Z"
)
# Any Python project may hold pydantic's messages, so finding one in a prompt shows nothing.
_STOCK_PHRASE = re.compile(r"(?:Extra inputs are|extra fields) not permitted\W*|Input should be .{0,80}")


class QuoteFinder:
    """Finds quotations of one request. It makes a bounded number of searches in the request's newest text."""

    def __init__(self, sent: dict[str, Any]) -> None:
        self._prompt = _unescaped(_newest_prose(sent))
        self._searches_left = _MAX_SEARCHED // max(len(self._prompt), 1 << 15)

    def is_quotation(self, before: str, text: str) -> bool:
        """Return whether a message that says `before` and then `text` is quoting that text."""
        is_marked = _ECHO_TO_END.search(before) or _ECHO_OF_VALUE.search(before)
        return bool(is_marked) or self._quoted_length(_unescaped(before), _unescaped(text)) > 0

    def own_words(self, messages: list[str]) -> str:
        """Return the messages, each on a new line, with a gap in the place of each quotation."""
        text = "\n".join(map(_without_marked_echoes, messages[:_MAX_MESSAGES]))
        text, position = _TEMPLATE_SOURCE.sub(_GAP, _unescaped(text[:_MAX_OWN_WORDS])), 0
        while opening := _OPENING.search(text, position):
            position = opening.end()
            if length := self._quoted_length(text[:position], text[position:]):
                text = text[:position] + _GAP + text[position + length :]
        return text

    def _quoted_length(self, before: str, text: str) -> int:
        """Return how many characters at the start of `text` are quoted from the prompt."""
        if not before.strip() or _GATEWAY_PREFIX.search(before[-40:]) or not self._searches_left:
            return 0
        self._searches_left -= 1
        start = self._prompt.find(text[:_LONG_QUOTE])
        if start < 0 and (start := self._prompt.find(text[:_SHORT_QUOTE])) < 0:
            return 0
        shared = commonprefix([text, self._prompt[start : start + len(text)]])  # noqa: RUF071
        is_whole = len(shared) >= _LONG_QUOTE or (_is_prose(shared) and _CLOSING.match(text, len(shared)))
        if not is_whole or _STOCK_PHRASE.fullmatch(shared):
            return 0
        # If the lead-in is in the prompt too, it is the prompt that quotes the error.
        lead_in = (before.rpartition("\n")[2].lstrip() or before)[-_LEAD_IN:]
        return 0 if lead_in + shared in self._prompt else len(shared)


def _unescaped(text: str) -> str:
    """Return the text in a form that is the same however many times it has been through `repr` or JSON."""
    return text.replace("\\n", "\n").replace("\\t", "\t").replace("\\", "")


def _is_prose(text: str) -> bool:
    """Return False for a field's name or value, which an error may repeat without quoting the prompt."""
    return len(text) >= _SHORT_QUOTE and (" " in text or not text.isascii())


def _without_marked_echoes(message: str) -> str:
    kept, position = [], 0
    while marker := _ECHO_OF_VALUE.search(message, position):
        kept.append(message[position : marker.start()])
        position = _end_of_value(message, marker.end())
    return _ECHO_TO_END.sub(_GAP, "".join([*kept, message[position:]]))


def _end_of_value(text: str, start: int) -> int:
    """Return the index at which a value in Python's or JSON's notation ends."""
    depth = 0
    for part in _VALUE_PART.finditer(text, start):
        if part[0] in "([{":
            depth += 1
        elif part[0] in ")]},;" and depth == 0:
            return part.start()
        elif part[0] in ")]}":
            depth -= 1
    return len(text)


def _newest_prose(sent: dict[str, Any]) -> str:
    """Return the request's texts, newest first, up to a bound."""
    stack: list[Any] = [sent]
    texts, room = [], _MAX_PROMPT
    for _ in range(_MAX_NODES):
        if not stack or room <= 0:
            break
        node = stack.pop()
        if isinstance(node, dict):
            stack.extend(islice(node.values(), _MAX_NODES))
        elif isinstance(node, list):
            stack.extend(node[-_MAX_NODES:])
        elif isinstance(node, str) and _is_prose(node):
            texts.append(node[:room])
            room -= len(node)
    return "\0".join(texts)
