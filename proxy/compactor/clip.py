"""Shortening one text, and the words with which the model is told of it."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from proxy.history.authors import QUESTION_MARKS

Span = tuple[int, int]

MARK = "[...]"
LEGEND = (
    f"[To fit the context window, parts of this conversation are left out, each marked like {MARK}. They did "
    "take place. Don't guess at them: read a file or an output again before you edit or quote it. Never "
    "write such a mark yourself.]"
)
SHORT_CALL = "[... the long arguments of this call are cut short above; it was made with them whole]"
NO_MEDIUM = "[... an attachment is left out]"
_COUNTED_GAP = 1000  # characters; a text that keeps fewer gets the shortest mark
_FEW_SENTENCES = 60
_SHORTEST_OPENING = 16  # characters, as in "Perfect!"
_SENTENCE_END = re.compile(r"(?<!\d)[.!?]\s+|[\u3002\uff01\uff1f\n]\s*")


def gap_in(text: str, weight: int, size: int, weigh: Callable[[str], int]) -> Span:
    """The middle of a text of this weight, without which it weighs at most `size`."""
    characters = len(text) * size // max(weight, 1)
    while True:
        head, tail = _boundary(text, characters // 2, -1), _boundary(text, len(text) - characters // 2, 1)
        kept = weigh(text[:head] + text[tail:])
        if kept <= size:
            return head, tail
        characters = int(0.95 * characters * size / kept)


def gap_in_reply(text: str, weight: int, size: int, weigh: Callable[[str], int]) -> Span:
    """Like `gap_in`, but between sentences: a reply opens with what was done, and may end in a question."""
    if size > _FEW_SENTENCES:
        return gap_in(text, weight, size, weigh)
    reach = 10 * size
    starts = [
        found.end() for found in _SENTENCE_END.finditer(text, max(len(text) - reach, 0), len(text.rstrip()))
    ]
    asks = text.rstrip()[-1:] in QUESTION_MARKS
    tail = starts[-1] if starts and asks and weigh(text[starts[-1] :]) <= size else len(text)
    ends = [
        found.end()
        for found in _SENTENCE_END.finditer(text, 0, min(reach, tail, f"{text[:reach]}```".index("```")))
    ]
    head = max((end for end in ends if weigh(text[:end] + text[tail:]) <= size), default=0)
    if tail == len(text) and head < _SHORTEST_OPENING:
        return gap_in(text, weight, size, weigh)
    return head, tail


def _boundary(text: str, at: int, direction: int) -> int:
    """The start of a line, or else of a sentence or a word, if one is near."""
    reach = min(at if direction < 0 else len(text) - at, 1000) // 2
    for mark in ("\n", ". ", " "):
        found = text.rfind(mark, at - reach, at) if direction < 0 else text.find(mark, at, at + reach)
        if found >= 0:
            return found + len(mark)
    return at


def joined(gaps: Iterable[Span]) -> tuple[Span, ...]:
    """Gaps that touch become one, and so get one mark."""
    spans: list[Span] = []
    for start, stop in gaps:
        spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, stop))
    return tuple(spans)


def without(text: str, gaps: Sequence[Span]) -> str:
    """The text with a mark in the place of each gap."""
    is_long = len(text) - sum(stop - start for start, stop in gaps) > _COUNTED_GAP
    kept, position = [], 0
    for start, stop in gaps:
        is_counted = is_long and stop - start > _COUNTED_GAP
        mark = f"[... {stop - start} characters were cut here]" if is_counted else MARK
        ending = "\n" if text[stop - 1 : stop] == "\n" else " "
        kept += [text[position:start], mark, ending if stop < len(text) else ""]
        position = stop
    return "".join(kept) + text[position:]


def short_arguments(arguments: str, characters: int) -> str:
    """JSON of the same shape with its long values cut short. It has no mark, which the model would copy."""
    value, most = json.loads(arguments), characters
    while len(spelled := json.dumps(_short(value, most), ensure_ascii=False)) > characters and most > 8:
        most = most * 2 // 3
    return spelled if len(spelled) <= 2 * characters else "{}"


def _short(value: Any, most: int, depth: int = 8) -> Any:
    if isinstance(value, dict):
        return {key: _short(item, most, depth - 1) for key, item in value.items() if depth}
    if isinstance(value, list):
        return [_short(item, most, depth - 1) for item in value[: most // 8] if depth]
    return value[: _boundary(value, most, -1)] if isinstance(value, str) and len(value) > most else value


def fenced(text: str) -> str:
    """The text in a code fence that is longer than any run of backticks in it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def one_line(text: str, length: int) -> str:
    text = " ".join(text[: 4 * length].split())
    return text if len(text) <= length else f"{text[:length].rpartition(' ')[0] or text[:length]} ..."
