"""The record of a gap: what was read, changed and run in it, and what the assistant concluded.

The calls that may have changed something are listed from the latest backwards, with none skipped. A record
therefore never shows a change without a later call that undid it.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from proxy.compactor import clip
from proxy.compactor.files import is_denial, is_refusal, is_refused_change
from proxy.compactor.steps import SENTENCE, Step
from proxy.history import agents, markers
from proxy.history.authors import Piece, Source
from proxy.history.calls import ToolCall
from proxy.history.files import Verb

_LONGEST_TARGET = 120  # characters
_ENDS = 600  # characters at either end of a result in which its outcome is sought
_TOOLS_NAMED = 3
_SHORTEST_CONCLUSION = 16  # bytes
_VERBS = {Verb.READ: "read", Verb.WRITE: "wrote", Verb.EDIT: "edited"}
_CHANGE_OF_FOLDER = re.compile(r"^cd \S+(?: &&|;) ")
_EXIT_CODE = re.compile(r"\b(?:exit(?:ed with)?|return)[ _]?(?:code|status)\W{1,3}(-?\d+)", re.IGNORECASE)
_TALLY = re.compile(r"\b\d+ (?:tests? )?(?:passed|failed|passing|failing|errors?|issues?)\b")
_VERDICT = re.compile(r"^(?:FAIL(?:ED)?|OK|PASS)\b", re.MULTILINE)
_ERROR = re.compile(
    r"^(?:E +)?((?:[\w.]{0,60}(?:Error|Exception)|error\S{0,9}|fatal|panic): .*)", re.MULTILINE
)


@dataclass(frozen=True, slots=True)
class _Item:
    """One thing that a call did, as a record lists it."""

    verb: str
    target: str
    only_looks: bool
    outcome: str = field(default="", compare=False)
    results: tuple[int, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return f"{self.target} ({self.outcome})" if self.outcome else self.target


@dataclass
class Record:
    """What is gone between two steps that stay."""

    open_errors: Collection[Piece]
    """The results whose error may be quoted. An error is out of date once its command has run again."""
    newest: Step
    """The newest step. The model has not seen this step's results, so a record quotes their start."""
    steps: int = 0
    calls: list[tuple[Step, Piece]] = field(default_factory=list)
    replies: list[Piece] = field(default_factory=list)

    def add(self, step: Step, pieces: Sequence[Piece], *, is_whole_turn: bool) -> None:
        self.steps += is_whole_turn
        self.calls += ((step, piece) for piece in pieces if piece in step.calls)
        self.replies += (piece for piece in pieces if piece.source is Source.REPLY)

    def written(self, allowance: int, weigh: clip.Weigh) -> tuple[str, tuple[int, ...]]:
        """Return the marker, with details up to about this weight, and the positions that it quotes."""
        if not (self.steps or self.calls):
            return "", ()
        said = next(filter(None, (_conclusion(piece.text) for piece in reversed(self.replies))), "")
        said = said if 3 * weigh(said) <= allowance else ""
        allowance -= weigh(said)
        items = list(dict.fromkeys(self._latest_first()))
        listed = _that_fit(items, allowance, weigh)[::-1]
        runs = groupby(listed, lambda item: item.verb)
        work = [f"{verb} {', '.join(map(str, run))}" for verb, run in runs]
        work += [markers.MORE_WORK] * (0 < len(listed) < len(items))
        tools = Counter(step.calls[piece].name[:40] for step, piece in self.calls)
        named = [name for name, _ in tools.most_common(_TOOLS_NAMED) if name]
        marker = markers.gap(self.steps, len(self.calls), work, named, said)
        return marker, tuple(position for item in listed for position in item.results)

    def _latest_first(self) -> Iterator[_Item]:
        for step, piece in reversed(self.calls):
            call, results = step.calls[piece], step.results.get(piece, [])
            quotes_error = any(result in self.open_errors for result in results)
            yield from reversed(list(_items(call, results, quotes_error, is_unseen=step is self.newest)))


def _that_fit(items: list[_Item], allowance: int, weigh: clip.Weigh) -> list[_Item]:
    """Choose the items to list, of these that come latest first. Changes and reads share the allowance."""
    # Whatever the allowance, a record names the latest change, or else the latest read.
    latest = sorted(items, key=lambda item: item.only_looks)[:1]
    chosen = {item for item in latest if weigh(str(item)) <= SENTENCE}
    for only_looks, share in ((False, 0.5), (True, 0.5), (False, 1), (True, 1)):
        limit = share * allowance
        for item in (item for item in items if item.only_looks == only_looks and item not in chosen):
            if (cost := weigh(f"{item.verb} {item};")) > limit:
                break
            chosen.add(item)
            limit, allowance = limit - cost, allowance - cost
    return [item for item in items if item in chosen]


def _items(call: ToolCall, results: list[Piece], quotes_error: bool, is_unseen: bool) -> Iterator[_Item]:
    if agents.PLAN_TOOL.search(call.name):
        return
    text, positions = "\n".join(piece.text for piece in results), tuple({piece.position for piece in results})
    is_run = bool(call.script) and not (call.accesses and call.only_looks)
    is_refused = is_denial(results) or (
        not is_run and (is_refusal(results) or is_refused_change(call, results))
    )
    is_quoted = is_refused or (is_unseen and not call.only_looks)
    quote = clip.one_line(text, _LONGEST_TARGET) if is_quoted else ""
    for access in call.accesses:
        verb = f"tried to {access.verb.name.lower()}" if is_refused else _VERBS[access.verb]
        if not is_run:
            yield _Item(
                verb, access.path, access.verb is Verb.READ or is_refused, quote, positions * is_quoted
            )
        elif access.verb is Verb.WRITE:
            yield _Item(verb, access.path, only_looks=False)
    if call.accesses and not is_run:
        return
    target = clip.one_line(_CHANGE_OF_FOLDER.sub("", call.target), _LONGEST_TARGET)
    if is_run:
        has_failed = any(piece.part.failed for piece in results)
        outcome = "" if call.only_looks else _outcome(text, quotes_error) or quote or "failed" * has_failed
        yield _Item("ran", f"`{target}`", call.only_looks, outcome, positions * bool(outcome))
    else:
        name = f"{call.name[:80]} {target}".strip()
        yield _Item("called", name, call.only_looks, quote, positions * is_quoted)


def _outcome(result: str, quotes_error: bool) -> str:
    """Return a command's outcome in its result's own words, or nothing if the result states none."""
    ends = result if len(result) < 2 * _ENDS else f"{result[:_ENDS]}\n{result[-_ENDS:]}"
    last_lines = result[-_ENDS:].partition("\n")[2] if len(result) > _ENDS else result
    stated = (_ERROR.findall(last_lines) if quotes_error else []) or _VERDICT.findall(last_lines)
    verdicts = [clip.one_line(found, _LONGEST_TARGET) for found in stated[-1:]]
    counts = filter(None, map(_TALLY.findall, reversed(last_lines.split("\n"))))
    tallies = next((found for found in counts if found != ["0 passed", "0 failed"]), [])  # cargo's doc-tests
    codes = [own[1]] if (own := agents.OWN_EXIT_CODE.match(result)) else _EXIT_CODE.findall(ends)[-1:]
    return ", ".join([*verdicts, *tallies, *(f"exit code {code}" for code in codes)])


def _conclusion(reply: str) -> str:
    """Return a reply's opening, unless it only announces the call that follows it."""
    opening = clip.opening(reply)
    is_empty = len(opening.encode(errors="replace")) < _SHORTEST_CONCLUSION or opening.endswith((":", "**"))
    return "" if is_empty or agents.ANNOUNCEMENT.match(opening) else " ".join(opening.split())
