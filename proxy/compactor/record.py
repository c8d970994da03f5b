"""The record of some steps: as much of what they did as a given weight can tell.

Every line that could be written is a candidate, worth something in itself and more for each name that it
would be the first to show. Errors that are still open are taken first, then the best lines for their weight,
and all are written out in the order of events.
"""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count

from proxy.compactor.clip import one_line
from proxy.compactor.deeds import Deed, Step
from proxy.compactor.names import DECLARATION, mined, names_in, recency, shown_by

_LINE = 160
_REMARK_LINE = 220
_SHORT_OUTPUT = 100
_MOST_QUOTES = 10
_MOST_ADDED = 3
_ERRORS_SHARE = 0.3
_MOST_NAMES = 24
# What a line is worth in itself, where a name that was just used is worth 1.
_FINDING = 0.8
_DEED = 0.5
_IN_CONTEXT = 1.3  # a name tells more in its own line than in a list
_SENTENCE_END = re.compile(r"(?<=[.!?:])\s+|\n+")
_INTENT = re.compile(
    r"(?:(?:now|next|first|then|finally),? )?(?:let(?:'s| me| us)|I(?:'ll| will| need))", re.I
)


class _Form(Enum):
    EVENT = auto()  # a remark or a deed; the other forms hang from one
    QUOTE = auto()
    ADDED = auto()
    WROTE = auto()
    SHOWED = auto()


@dataclass(eq=False, slots=True)
class _Line:
    form: _Form
    text: str
    worth: float = 0.0
    details: list["_Line"] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    weight: int = 0
    is_open_error: bool = False
    is_taken: bool = False


def write_record(
    steps: Sequence[Step],
    newest: int,
    scores: Mapping[str, float],
    known: set[str],
    allowance: int,
    weigh: Callable[[str], int],
) -> list[str]:
    """`known` holds the names that the rest of the prompt shows."""
    unknown = {name: score for name, score in scores.items() if name not in known}
    short_names = _short_names(steps, known)
    events = [event for step in steps for event in _events(step, recency(step, newest), unknown, short_names)]
    for event in events:
        for line in (event, *event.details):
            line.weight = weigh(line.text) + (1 if line.form in (_Form.WROTE, _Form.SHOWED) else 3)
    _Choice(unknown, allowance).make(events)
    return [text for event in events if event.is_taken for text in _written(event)]


def _short_names(steps: Sequence[Step], known: set[str]) -> dict[str, str]:
    """A file whose path is shown elsewhere goes by its last name, if no other file has that."""
    paths = {path for step in steps for deed in step.deeds for path in (*deed.read, *deed.changed)}
    names = {path: path.rpartition("/")[2] for path in paths}
    owners = Counter(names.values())
    return {path: name for path, name in names.items() if name and owners[name] == 1 and path in known}


def _events(
    step: Step, fresh: float, unknown: Mapping[str, float], short_names: Mapping[str, str]
) -> Iterator[_Line]:
    label = f"{step.number + 1}."
    if step.remark:
        sentences = [sentence for sentence in _SENTENCE_END.split(step.remark[:2000]) if sentence]
        # What it found is worth keeping. What it was about to do shows in the deed that follows.
        findings = [sentence for sentence in sentences if len(sentence) > 24 and not _INTENT.match(sentence)]
        said = one_line(" ".join(findings[:3] or sentences), _REMARK_LINE)
        event = _event(f"{label} Said: {said}", fresh * (_FINDING if findings else _FINDING / 10))
        _add_names(event, _Form.WROTE, step.remark, unknown)
        yield event
    for deed in step.deeds:
        yield _deed_event(label, deed, fresh, unknown, short_names)


def _deed_event(
    label: str, deed: Deed, fresh: float, unknown: Mapping[str, float], short_names: Mapping[str, str]
) -> _Line:
    target = deed.target
    for path in (*deed.read, *deed.changed):
        target = target.replace(path, short_names.get(path, path))
    text = one_line(f"{label} {deed.tool} {target}", 2 * _LINE)
    worth = fresh * _DEED * (2 if deed.changed else 0.5 if deed.is_settled else 1)
    if deed.error:
        text += (
            f" (failed{', tried again later' if deed.is_settled else ''})\n> {one_line(deed.error, _LINE)}"
        )
        worth *= 2
    elif deed.mends:
        text, worth = f"{text} (worked this time)", 4 * worth
    event = _event(text, worth)
    event.is_open_error = deed.is_open_error
    if deed.is_repeated:
        return event  # what it showed is out of date
    for rank, line in enumerate(deed.added[:_MOST_ADDED] if not deed.error else (), 1):
        _add(event, _Form.ADDED, one_line(line, _LINE), worth / (1 + rank))
    _add_names(event, _Form.WROTE, deed.payload, unknown)
    if not deed.error and 0 < len(deed.output) <= _SHORT_OUTPUT and not deed.changed:
        _add(event, _Form.QUOTE, one_line(deed.output, _LINE), worth / 2)
    for line in _best(_quotable(deed), unknown, _MOST_QUOTES):
        _add(event, _Form.QUOTE, line)
    _add_names(event, _Form.SHOWED, deed.output, unknown)
    return event


def _event(text: str, worth: float) -> _Line:
    return _Line(_Form.EVENT, text, worth, names=shown_by(text))


def _add(event: _Line, form: _Form, text: str, worth: float = 0.0) -> None:
    event.details.append(_Line(form, text, worth, names=shown_by(text)))


def _add_names(event: _Line, form: _Form, text: str, unknown: Mapping[str, float]) -> None:
    names = {name: [name] for name in names_in(mined(text)) if name not in event.names}
    for name in _best(names, unknown, _MOST_NAMES):
        _add(event, form, name)


def _quotable(deed: Deed) -> dict[str, list[str]]:
    """Lines that make sense alone, with their names. Of a file, that is its outline."""
    output = mined(deed.output)
    lines = DECLARATION.findall(output) if deed.read or deed.changed else output.split("\n")
    return {one_line(line, _LINE): names_in(line[:_LINE]) for line in lines if len(line) <= 2 * _LINE}


def _best(texts: Mapping[str, list[str]], unknown: Mapping[str, float], most: int) -> list[str]:
    """Those whose names score highest, in their own order."""
    scores = {text: sum([unknown.get(name, 0.0) for name in names]) for text, names in texts.items()}
    best = set(heapq.nlargest(most, scores, key=scores.__getitem__))
    return [text for text, score in scores.items() if score and text in best]


class _Choice:
    """Greedy by worth for weight. Worth only falls as names are shown, so a line is rechecked when drawn."""

    def __init__(self, unknown: dict[str, float], allowance: int) -> None:
        self._unknown, self._allowance = unknown, allowance
        self._heap: list[tuple[float, int, _Line]] = []
        self._order = count()

    def make(self, events: list[_Line]) -> None:
        floor = (1 - _ERRORS_SHARE) * self._allowance
        for event in reversed(events):
            if event.is_open_error and self._allowance - event.weight >= floor:
                self._take(event)
            else:
                self._offer(event, self._merit(event))
        while self._heap and self._allowance > 0:
            promised, _, line = heapq.heappop(self._heap)
            if line.weight > self._allowance or (merit := self._merit(line)) <= 0:
                continue
            if merit < -promised * 0.999:
                self._offer(line, merit)
            else:
                self._take(line)

    def _offer(self, line: _Line, merit: float) -> None:
        heapq.heappush(self._heap, (-merit, next(self._order), line))

    def _take(self, line: _Line) -> None:
        line.is_taken = True
        self._allowance -= line.weight
        for name in line.names:
            self._unknown.pop(name, None)
        for detail in line.details:
            self._offer(detail, self._merit(detail))

    def _gain(self, line: _Line) -> float:
        shown = sum([self._unknown.get(name, 0.0) for name in line.names])
        return line.worth + shown * (_IN_CONTEXT if line.form is _Form.QUOTE else 1)

    def _merit(self, line: _Line) -> float:
        """An event is judged with its best details, since they can't be had without it."""
        worth, weight = self._gain(line), line.weight
        # A quote that is there for its names would count them twice.
        details = [detail for detail in line.details if detail.worth or detail.form is not _Form.QUOTE]
        gains = [(self._gain(detail), detail.weight) for detail in details]
        for gain, cost in sorted(gains, key=lambda pair: -pair[0] / pair[1]):
            if gain / cost <= worth / weight:
                break
            worth, weight = worth + gain, weight + cost
        return worth / weight


def _written(event: _Line) -> Iterator[str]:
    def taken(form: _Form) -> list[str]:
        return [line.text for line in event.details if line.is_taken and line.form is form]

    head, _, error = event.text.partition("\n")
    wrote, showed = taken(_Form.WROTE), taken(_Form.SHOWED)
    yield f"{head} (with {', '.join(wrote)})" if wrote else head
    yield from (f"+ {line}" for line in taken(_Form.ADDED))
    if error:
        yield error
    yield from (f"> {quote}" for quote in taken(_Form.QUOTE))
    if showed:
        yield f"> ... mentions {', '.join(showed)}"
