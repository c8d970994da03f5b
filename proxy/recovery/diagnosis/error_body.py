"""Reads an error body, whatever its envelope, into its messages and codes.

Gateways wrap a provider's error in their own, as an object or as JSON inside a string, so envelopes are
opened wherever they are found. Only keys that describe an error are read: those that echo the request or the
reply (`input`, `failed_generation`, `output`) never are. Size, depth and the number of nodes are bounded.
"""

import html
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_MAX_PAYLOAD = 8 << 20
_MAX_TEXT = 256 << 10
_MAX_DEPTH = 12
_MAX_NODES = 2000
_MAX_MESSAGE = 500

# The most informative keys come first. OpenRouter's `metadata.raw` is the provider's own error.
_PROSE_KEYS = (
    *("metadata", "raw", "response", "error", "errors", "Error", "innererror", "base_resp"),
    *("message", "Message", "msg", "status_msg", "error_msg", "error_message", "errorMessage"),
    *("detail", "details", "fieldViolations", "description", "cause", "title"),
)
_CODE_KEYS = ("code", "type", "status", "error_type", "error_code")
_SIZE_KEYS = ("n_ctx", "n_prompt_tokens")

_DECODER = json.JSONDecoder(strict=False)
_JSON_START = re.compile(r'(?:\[\s{0,8})?\{\s{0,16}"')
_PAGE_TITLE = re.compile(r"<(?:title|h1)[^<>]{0,200}>([^<]{1,500})", re.IGNORECASE)


@dataclass
class ErrorBody:
    messages: list[str] = field(default_factory=list)
    codes: set[str] = field(default_factory=set)
    """The codes, types and statuses of all its envelopes, in lower case."""
    params: list[str] = field(default_factory=list)
    """The fields of the request that an envelope blames."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The token counts that llama-server gives in fields of their own."""


def read_error_body(payload: bytes, is_quotation: Callable[[str, str], bool] = lambda *_: False) -> ErrorBody:
    """Read an error. JSON inside a message is opened as an envelope unless `is_quotation(before, json)`."""
    reader = _EnvelopeReader(is_quotation)
    text = payload[:_MAX_PAYLOAD].decode("utf-8-sig", "replace").strip()
    if text.startswith("<") and (title := _PAGE_TITLE.search(text, 0, _MAX_TEXT)):
        text = html.unescape(title[1])
    reader.read(text, depth=0)
    return reader.error


def message_of(payload: bytes) -> str:
    """Return the messages in an error body, on one line. They may quote the prompt, so never log them."""
    messages = read_error_body(payload).messages
    text = "; ".join(messages[:4]) or payload[: 4 * _MAX_MESSAGE].decode("utf-8", "replace")
    line = " ".join(text[: 8 * _MAX_MESSAGE].split()).encode("utf-8", "replace").decode()
    return line if len(line) <= _MAX_MESSAGE else line[: _MAX_MESSAGE - 3] + "..."


class _EnvelopeReader:
    def __init__(self, is_quotation: Callable[[str, str], bool]) -> None:
        self.error = ErrorBody()
        self._is_quotation = is_quotation
        self._nodes_left = _MAX_NODES
        self._text_left = _MAX_TEXT

    def read(self, node: Any, depth: int) -> None:
        self._nodes_left -= 1
        if depth > _MAX_DEPTH or self._nodes_left < 0:
            return
        if isinstance(node, str):
            self._read_text(node, depth)
        elif isinstance(node, dict):
            self._read_object(node, depth)
        elif isinstance(node, list):
            for item in node[: self._nodes_left]:
                self.read(item, depth + 1)

    def _read_text(self, text: str, depth: int) -> None:
        opening = _JSON_START.search(text, 0, _MAX_TEXT)
        if opening is None:
            self._add_message(text)
            return
        start, said = opening.start(), len(self.error.messages)
        try:
            inner, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):  # such as JSON that a gateway has cut off
            self._add_message(text)
            return
        is_quoted = self._is_quotation(text[:start], text[start:end])
        if not is_quoted:
            self.read(inner, depth + 1)
        if is_quoted or len(self.error.messages) > said:
            self.read(f"{text[:start]}\n{text[end:]}", depth + 1)
        elif start > 0:  # the JSON was no envelope, so it is a part of the sentence
            self._add_message(text)

    def _read_object(self, node: dict[str, Any], depth: int) -> None:
        for key in _CODE_KEYS:
            if isinstance(code := node.get(key), str | int):
                self.error.codes.add(str(code)[:80].lower())
        for key in _SIZE_KEYS:
            if type(size := node.get(key)) is int and 0 < size < 10**9:
                self.error.sizes[key] = size
        place, problem = node.get("loc", node.get("path")), node.get("msg", node.get("message"))
        if isinstance(place, list) and isinstance(problem, str):
            steps = (str(step) for step in place[:16] if isinstance(step, str | int))
            self._add_message(f"{'.'.join(steps)}: {problem}")
            return
        for key in _PROSE_KEYS:
            if key in node:
                self.read(node[key], depth + 1)
        if isinstance(param := node.get("param"), str) and param:
            if " " in param:
                self._add_message(param)
            else:
                self.error.params.append(param[:200])

    def _add_message(self, text: str) -> None:
        text = text[: self._text_left].strip()
        self._text_left -= len(text)
        if re.search(r"\w", text) and text not in self.error.messages:
            self.error.messages.append(text)
