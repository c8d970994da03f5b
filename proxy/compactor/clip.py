"""Shortening one text: a result between its lines, and a reply between its sentences."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from proxy.history import agents, lines, markers
from proxy.history.authors import QUESTION_MARKS, is_prose
from proxy.history.files import Access

Span = tuple[int, int]
Weigh = Callable[[str], int]

_END_OF_FILE = 500  # characters at the end of a read, where a tool says whether the file goes on
_OPENING = range(16, 240)  # characters: more than "Perfect!", and less than a paragraph
_SENTENCE_END = re.compile(r"(?<!\d)[.!?][*_)\"]{0,2}(?=\s|\Z)|[\u3002\uff01\uff1f]")
_BREAK = re.compile(rf"{_SENTENCE_END.pattern}|(?<=[^\s:])(?=\n)")
_INLINE_CODE = re.compile("`[^`]*`")
_FENCE = re.compile(r"```|~~~|^(?: {4}|\t)(?![-*\d])", re.MULTILINE)


class Gap(NamedTuple):
    """A range of characters that is left out of a part, and the marker that stands in its place."""

    start: int
    stop: int
    marker: str = ""


@dataclass(frozen=True, slots=True)
class Page:
    """How to shorten a result that the model is waiting for."""

    start: int = 0
    """The character at which the shown text begins."""
    read: Access | None = None
    """The read that gave the result, if the result shows exactly one file."""
    room: int = 0
    """The weight that a result may have if the model asks for it by itself."""


def gaps_in(text: str, weight: int, size: int, weigh: Weigh, page: Page | None = None) -> list[Gap]:
    """Return the gaps that bring a text of this weight down to `size`. The middle of the text goes."""
    start, is_read = (page.start, page.read is not None) if page else (0, False)
    characters, separator = len(text) * size // max(weight, 1), lines.separator(text)
    while True:
        # A file is read in order, and a log has its news at the end.
        ending = min(characters // 3, _END_OF_FILE) if is_read else characters // 2
        head = _boundary(text, separator, start, min(start + characters - ending, len(text)))
        tail = max(_boundary(text, separator, len(text), len(text) - ending), head)
        if (kept := weigh(text[start:head] + text[tail:])) <= size:
            break
        characters = int(0.95 * characters * size / kept)
    spans = [span for span in ((0, start), (head, tail)) if span[0] < span[1]]
    fitting = int(0.9 * max(size, page.room if page else 0) * len(text) / max(weight, 1))
    return [Gap(*span, _marker(text, separator, span, page, fitting)) for span in spans]


def _marker(text: str, separator: str, span: Span, page: Page | None, fitting: int) -> str:
    """Word the marker for a gap. `fitting` is the number of characters that the model can see at once."""
    start, stop = span
    if not all(edge in (0, len(text)) or text.endswith(separator, 0, edge) for edge in span):
        return markers.characters_left_out(start, stop, fitting if page else None)
    missing = text[start:stop].removesuffix(separator).split(separator)
    if not page:
        return markers.lines_left_out(len(missing))
    header = agents.OUTPUT_HEADER.match(text) if page.read else None
    begin = header.end() if header else 0  # of the file's own lines
    missing = missing[text.count(separator, start, begin) :] or missing
    first, last = _line_numbers(missing, text.count(separator, begin, start), page.read)
    path = ""  # named only if the numbers are known to be the file's own
    if page.read and (page.read.first_line or lines.number(missing[len(missing) // 2])):
        path = page.read.path
    return markers.page_left_out(first, last, path, max(fitting * len(missing) // (stop - start), 1))


def _line_numbers(missing: list[str], before: int, read: Access | None) -> Span:
    """Return the numbers of the first and the last of these lines, from their margins or by counting."""
    numbers = [number for number in map(lines.number, missing if read else ()) if number is not None]
    if 2 * len(numbers) > len(missing) and numbers[-1] - numbers[0] == len(numbers) - 1:
        return numbers[0], numbers[-1]
    first = before + ((read and read.first_line) or 1)
    return first, first + len(missing) - 1


def _boundary(text: str, separator: str, origin: int, at: int) -> int:
    """Move `at` towards `origin`, to the start of a line, or else of a sentence or a word."""
    middle = (origin + at) // 2
    for mark in (separator, ". ", " ") if at < len(text) else ():
        found = text.rfind(mark, middle, at) if origin < at else text.find(mark, at, origin)
        if found >= 0:
            return found + len(mark)
    return at if origin < at or separator not in text else origin


def opening(reply: str) -> str:
    """Return a reply's first sentence or line, or an empty string if the reply opens with code."""
    text = _FENCE.split(reply[: _OPENING.stop + 1], 1)[0]
    line_end = len(text) - len(text.lstrip().partition("\n")[2])
    ends = [found.end() for found in _SENTENCE_END.finditer(text, 0, line_end) if found.end() < _OPENING.stop]
    if ends:
        return text[: next((end for end in ends if end in _OPENING), ends[-1])]
    line = text[:line_end].rstrip()
    if len(line) >= _OPENING.stop:
        line = line[: _OPENING.stop // 2].rpartition(" ")[0]
    return line if (" " in line or not line.isascii()) and is_prose(_INLINE_CODE.sub("", line)) else ""


def gaps_in_reply(text: str, weight: int, size: int, weigh: Weigh) -> list[Gap]:
    """Return the gap that shortens a reply to whole sentences, whole code blocks and its closing question.

    The gap has no marker unless the whole reply goes, because a model would copy a marker in its own words.
    """
    least = len(opening(text))
    if not least:
        return [Gap(0, len(text), markers.LEFT_OUT)]
    if size <= weigh(text[:least]):
        return [Gap(least, len(text))]
    ends = [end for end in _breaks(text) if least < end < len(text.rstrip())]
    asks = ends and text.rstrip()[-1] in QUESTION_MARKS and 2 * weigh(text[ends[-1] :]) < size
    tail = ends[-1] if asks else len(text)
    ends = [end for end in ends if end <= min(tail, len(text) * size // weight)]
    while ends and weigh(text[: ends[-1]] + text[tail:]) > size:
        del ends[len(ends) * 7 // 8 :]
    return [Gap(ends[-1] if ends else least, tail)]


def _breaks(text: str) -> Iterator[int]:
    """Yield the end of each sentence and each line outside the code blocks."""
    position = 0
    for number, stretch in enumerate(text.split("```")):
        if number % 2 == 0:
            yield from (position + found.end() for found in _BREAK.finditer(stretch))
        position += len(stretch) + len("```")


def joined(gaps: Iterable[Gap]) -> tuple[Gap, ...]:
    """Merge gaps that touch, unless the second gap's marker says something that the first does not."""
    found: list[Gap] = []
    for gap in gaps:
        if found and found[-1].stop == gap.start and gap.marker in (found[-1].marker, markers.NO_NOTICE):
            gap = found.pop()._replace(stop=gap.stop)
        found.append(gap)
    return tuple(found)


def without(text: str, gaps: Iterable[Gap]) -> str:
    """Return the text with each gap's marker in its place."""
    kept, position = [], 0
    for start, stop, marker in gaps:
        ending = next((end for end in ("\n", "\\n") if text.endswith(end, 0, stop)), " ")
        kept += [text[position:start], marker, ending if marker and stop < len(text) else ""]
        position = stop
    return "".join(kept) + text[position:]


def fenced(text: str) -> str:
    """Put the text in a code fence that is longer than any run of backticks in the text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def one_line(text: str, length: int) -> str:
    """Return the start of a text as one line of about this many characters."""
    text = " ".join(text[: 4 * length].split())
    return text if len(text) <= length else f"{text[:length].rpartition(' ')[0] or text[:length]} ..."
