"""The record of some steps: as much of what they did as a given weight can tell.

Every line that could be written is a candidate, worth something in itself and more for each name that it
would be the first to show. The best for their weight are taken, and written out in the order of events.
"""

import heapq
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count

from proxy.compactor.deeds import Deed, Step
from proxy.compactor.names import DECLARATION, P, mined, names_in, recency, shown_by

_LINE = 160
_SHORT_OUTPUT = 100
_MOST_QUOTES = 10
_OPEN_ERROR = 6.0
_SENTENCE_END = re.compile(r"(?<=[.!?:])\s+|\n+")


class _Form(Enum):
    EVENT = auto()  # a remark or a deed; the other forms hang from one
    QUOTE = auto()
    WROTE = auto()
    SHOWED = auto()


@dataclass(eq=False, slots=True)
class _Line:
    form: _Form
    text: str
    worth: float = 0.0
    parent: "_Line | None" = None
    details: list["_Line"] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    weight: int = 0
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
    events = [event for step in steps for event in _events(step, recency(step, newest), unknown)]
    for event in events:
        for line in (event, *event.details):
            line.weight = weigh(line.text) + (1 if line.form in (_Form.WROTE, _Form.SHOWED) else 3)
    _take_best(events, unknown, allowance)
    return [text for event in events if event.is_taken for text in _written(event)]


def one_line(text: str, length: int = _LINE) -> str:
    text = " ".join(text[: 4 * length].split())
    return text if len(text) <= length else text[:length].rpartition(" ")[0] + " ..."


def _events(step: Step, fresh: float, unknown: Mapping[str, float]) -> Iterator[_Line]:
    label = f"{step.number + 1}."
    if step.remark:
        sentences = [sentence for sentence in _SENTENCE_END.split(step.remark[:2000]) if sentence]
        opening = " ".join(sentences[: 2 if len(sentences[0]) < 40 else 1])
        event = _event(f"{label} Said: {one_line(opening)}", fresh * P["remark"] * (1 if step.deeds else 2))
        _add_names(event, _Form.WROTE, step.remark, unknown)
        yield event
    for deed in step.deeds:
        yield _deed_event(label, deed, fresh, unknown)


def _deed_event(label: str, deed: Deed, fresh: float, unknown: Mapping[str, float]) -> _Line:
    text = one_line(f"{label} {deed.tool} {deed.target}", 2 * _LINE)
    worth = fresh * P["step"] * (2 if deed.changed else 0.5 if deed.is_settled else 1)
    if deed.error:
        text += f" (failed{', tried again later' if deed.is_settled else ''})\n> {one_line(deed.error)}"
        worth = worth if deed.is_settled else _OPEN_ERROR * fresh**0.5 * min(len(deed.error) / 60, 1)
    elif deed.mends:
        text, worth = f"{text} (worked this time)", 4 * worth
    event = _event(text, worth)
    _add_names(event, _Form.WROTE, deed.payload, unknown)
    if not deed.error and 0 < len(deed.output) <= _SHORT_OUTPUT and not deed.changed:
        _add(event, _Form.QUOTE, one_line(deed.output), worth / 2)
    for line in _best(_quotable(deed), unknown, _MOST_QUOTES):
        _add(event, _Form.QUOTE, line)
    _add_names(event, _Form.SHOWED, deed.output, unknown)
    return event


def _event(text: str, worth: float) -> _Line:
    return _Line(_Form.EVENT, text, worth, names=shown_by(text))


def _add(event: _Line, form: _Form, text: str, worth: float = 0.0) -> None:
    event.details.append(_Line(form, text, worth, event, names=shown_by(text)))


def _add_names(event: _Line, form: _Form, text: str, unknown: Mapping[str, float]) -> None:
    names = {name: [name] for name in names_in(mined(text)) if name not in event.names}
    for name in _best(names, unknown, int(P["mentions"])):
        _add(event, form, name)


def _quotable(deed: Deed) -> dict[str, list[str]]:
    """Lines that make sense alone, with their names. Of a file, that is its outline."""
    output = mined(deed.output)
    lines = DECLARATION.findall(output) if deed.read or deed.changed else output.split("\n")
    return {one_line(line): names_in(line[:_LINE]) for line in lines if len(line) <= 2 * _LINE}


def _best(texts: Mapping[str, list[str]], unknown: Mapping[str, float], most: int) -> list[str]:
    """Those whose names score highest, in their own order."""
    scores = {text: sum([unknown.get(name, 0.0) for name in names]) for text, names in texts.items()}
    best = set(heapq.nlargest(most, scores, key=scores.__getitem__))
    return [text for text, score in scores.items() if score and text in best]


def _take_best(events: list[_Line], unknown: dict[str, float], allowance: int) -> None:
    """Greedy by worth for weight. A line's worth only falls as names are shown, so it is checked when drawn."""

    def gain(line: _Line) -> float:
        shown = sum([unknown.get(name, 0.0) for name in line.names])
        return line.worth + shown * (P["quote"] if line.form is _Form.QUOTE else 1)

    def bundle(event: _Line) -> float:
        """An event is judged with its best details, since they can't be had without it."""
        worth, weight = gain(event), event.weight
        for detail in sorted(event.details, key=lambda line: -gain(line) / line.weight):
            if detail.form is _Form.QUOTE and not detail.worth:
                continue  # its names are counted among those shown
            if gain(detail) / detail.weight <= worth / weight:
                break
            worth, weight = worth + gain(detail), weight + detail.weight
        return worth / weight

    def merit(line: _Line) -> float:
        return gain(line) / line.weight if line.parent else bundle(line)

    order = count()
    heap = [(-merit(event), next(order), event) for event in reversed(events)]
    heapq.heapify(heap)
    while heap and allowance > 0:
        promised, _, line = heapq.heappop(heap)
        if line.weight > allowance or (now := merit(line)) <= 0:
            continue
        if now < -promised * 0.999:
            heapq.heappush(heap, (-now, next(order), line))
            continue
        line.is_taken = True
        allowance -= line.weight
        for name in line.names:
            unknown.pop(name, None)
        for detail in line.details:
            heapq.heappush(heap, (-merit(detail), next(order), detail))


def _written(event: _Line) -> Iterator[str]:
    def taken(form: _Form) -> list[str]:
        return [line.text for line in event.details if line.is_taken and line.form is form]

    head, _, error = event.text.partition("\n")
    wrote, showed = taken(_Form.WROTE), taken(_Form.SHOWED)
    yield f"{head} (with {', '.join(wrote)})" if wrote else head
    if error:
        yield error
    yield from (f"> {quote}" for quote in taken(_Form.QUOTE))
    if showed:
        yield f"> ... mentions {', '.join(showed)}"
