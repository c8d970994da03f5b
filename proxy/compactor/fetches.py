"""What the model fetches again, it keeps: finding the files that the task has shown that it needs."""

import posixpath
from array import array
from collections.abc import Iterable, Iterator
from itertools import takewhile

from proxy.compactor.clip import Page
from proxy.compactor.cut import Cut, Fetch
from proxy.compactor.files import Files
from proxy.compactor.shares import Shares
from proxy.compactor.steps import Step
from proxy.history.authors import Piece, Source
from proxy.history.calls import ToolCall
from proxy.history.files import Verb
from proxy.history.timeline import Timeline
from proxy.history.view import CALLS, Kind, Role

_IN_USE = 8  # steps
_EARLIER_COMPANIONS = 4
_MOST_HIDDEN = 4096


def repeats_hidden_call(timeline: Timeline, cut: Cut) -> bool:
    """A quick look, for every request: has the newest step asked again for something that the cut hides?"""
    for position in reversed(range(cut.made_at, timeline.last_reply_end) if cut.hidden else ()):
        if timeline.entries[position].role is not Role.ASSISTANT:
            break
        kinds = CALLS if timeline.entries[position].calls else (Kind.TEXT,)
        parts = (part for part in timeline.history.parts(timeline.indices[position]) if part.kind in kinds)
        if any(key in cut.hidden for part in parts for key in _keys(ToolCall(part.tool, part.text))):
            return True
    return False


def hidden_keys(files: Files, cut: Cut) -> "array[int]":
    subjects: list[object] = [call for call, result in files.results.items() if any(map(cut.hides, result))]
    for path in files.views:
        spans = {view.access.span for view in files.current(path) if any(map(cut.hides, view.pieces))}
        subjects += ((posixpath.basename(path), span) for span in (spans | {""} if spans else ()))
    return array("I", map(_key, subjects[-_MOST_HIDDEN:]))


def _keys(call: ToolCall) -> list[int]:
    reads = [access for access in call.accesses if access.verb is Verb.READ]
    return [_key((posixpath.basename(read.path), read.span)) for read in reads] or [
        _key((call.name, call.text))
    ]


def _key(subject: object) -> int:
    return hash(subject) & 0xFFFFFFFF


def lately(steps: list[Step]) -> int:
    """The position at which the last few steps begin."""
    return steps[-_IN_USE:][0].positions.start


def in_use(steps: list[Step], files: Files) -> list[str]:
    """The files that the last few steps have touched, the latest first."""
    start = lately(steps)
    return list(
        dict.fromkeys(path for step, path, _ in reversed(files.touched) if step.positions.start >= start)
    )


def fetches(steps: list[Step], files: Files, previous: Cut, needed: Iterable[str]) -> tuple[Fetch, ...]:
    """The latest of each file, the latest first. `needed` are files that the model is about to replace."""
    start, end = lately(steps), steps[-1].positions.start
    found = list(previous.fetches[::-1])
    for step, path, access in files.touched:
        position = step.positions.start
        if access.verb is Verb.READ and position >= max(previous.made_at, start):
            earlier = [view for view in files.views[path] if view.step.positions.start < position]
            since = list(takewhile(lambda view: view.access.verb is not Verb.EDIT, reversed(earlier)))
            repeated = next((view for view in since if view.access.span == access.span), None)
            if repeated and any(map(previous.hides, repeated.pieces)):
                found.append(Fetch(path, position, repeated.step.positions.start))
    found += (Fetch(files.find(path), end) for path in sorted(needed))
    latest = {fetch.path: fetch for fetch in found}
    return tuple(sorted(latest.values(), key=lambda fetch: (-fetch.position, -(fetch.earlier or end))))


def fetched(files: Files, fetch: Fetch) -> list[Piece]:
    """The text that the model has asked for, with its changes since."""
    return files.pieces(fetch.path, since=fetch.earlier or 0)


def companions(shares: Shares, found: tuple[Fetch, ...], limit: int) -> tuple[list[Piece], list[str]]:
    """The text of all that was read since the text that was fetched again, and of the reads just before it.

    If that first part can't fit, it gives no text but the paths of those files.
    """
    files, best = shares.files, list[Piece]()
    starts = [fetch.earlier for fetch in found if fetch.earlier is not None]
    if not starts:
        return [], []
    wider = {start for start in (*starts, *_reads_before(shares.steps, min(starts))) if start <= starts[0]}
    for start in sorted(wider, reverse=True):
        reads = (
            path
            for step, path, access in files.touched
            if step.positions.start >= start and access.verb is Verb.READ
        )
        paths = list(dict.fromkeys(reads))
        pieces = [piece for path in paths for piece in files.pieces(path, since=start)]
        if shares.used + shares.cost_of_whole(pieces) > limit:
            return best, [] if best else paths
        best = pieces
    return best, []


def _reads_before(steps: list[Step], position: int) -> Iterator[int]:
    for step in [step for step in steps if step.positions.start < position][: -_EARLIER_COMPANIONS - 1 : -1]:
        if not step.calls or not all(call.only_looks for call in step.calls.values()):
            return
        yield step.positions.start


def is_going_round(steps: list[Step], files: Files, found: tuple[Fetch, ...]) -> bool:
    """Whether the newest step reads again what it has only just lost, with no file changed in between."""
    if not found or (earlier := found[0].earlier) is None or found[0].position < steps[-1].positions.start:
        return False
    is_recent = earlier >= lately(steps)
    later = (access for step, _, access in files.touched if step.positions.start > earlier)
    return (is_recent or len(found) > 2) and all(access.verb is Verb.READ for access in later)


def pages(shares: Shares, previous: Cut) -> dict[Piece, Page]:
    """How to shorten each result that the model is waiting for. One that comes again turns the page."""
    newest, reads = shares.steps[-1], shares.files.reads
    gaps = {place: found for step in previous.steps for place, found in step.gaps.items()}
    earlier = {piece.text: piece for step in shares.steps[-_IN_USE:-1] for piece in step.of(Source.OUTPUT)}
    found = {}
    for piece in shares.with_targets(newest.of(Source.OUTPUT, Source.RULES)):
        is_new = newest.positions.start >= previous.made_at
        last = earlier.get(piece.text, piece) if is_new else piece
        own = [gap for gap in gaps.get(last.place, ()) if 0 <= gap.start - last.start < len(last.text)]
        if is_new:
            start = own[-1].start - last.start if own else 0
        else:  # it is planned anew, and stays on its page
            start = own[0].stop - last.start if own and own[0].start == last.start else 0
        found[piece] = Page(start % max(len(piece.text), 1), reads.get(piece))
    return found
