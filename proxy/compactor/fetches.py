"""Finding the files that the model has had to fetch again. Such a read shows what the next cut must keep."""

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
from proxy.history.files import Verb, keys_to_find, keys_to_store
from proxy.history.timeline import Timeline
from proxy.history.view import CALLS, Kind, Role

_RECENT_STEPS = 8
_EARLIER_COMPANIONS = 4  # reads just before a repeated one that are kept with it
_MOST_HIDDEN = 8192


def repeats_hidden_call(timeline: Timeline, cut: Cut) -> bool:
    """Return whether the newest step asks again for text that the cut hides. This runs for every request."""
    for position in reversed(range(cut.made_at, timeline.last_reply_end) if cut.hidden else ()):
        if timeline.entries[position].role is not Role.ASSISTANT:
            break
        kinds = CALLS if timeline.entries[position].calls else (Kind.TEXT,)
        parts = (part for part in timeline.history.parts(timeline.indices[position]) if part.kind in kinds)
        if any(key in cut.hidden for part in parts for key in _keys(ToolCall(part.tool, part.text))):
            return True
    return False


def hidden_keys(files: Files, cut: Cut) -> "array[int]":
    """Return a hash for each read or other call whose result the cut hides."""
    subjects: list[object] = [call for call, result in files.results.items() if any(map(cut.hides, result))]
    for path in files.views:
        spans = {view.access.span for view in files.current(path) if any(map(cut.hides, view.pieces))}
        subjects += ((key, span) for span in (spans | {""} if spans else ()) for key in keys_to_store(path))
    return array("I", map(_key, subjects[-_MOST_HIDDEN:]))


def _keys(call: ToolCall) -> list[int]:
    reads = [access for access in call.accesses if access.verb is Verb.READ]
    if not reads:
        return [_key((call.name, call.text))]
    return [_key((key, read.span)) for read in reads for key in keys_to_find(read.path)]


def _key(subject: object) -> int:
    return hash(subject) & 0xFFFFFFFF


def start_of_recent_steps(steps: list[Step]) -> int:
    return steps[-_RECENT_STEPS:][0].positions.start


def in_use(steps: list[Step], files: Files) -> list[str]:
    """Return the files that the recent steps have touched, the latest first."""
    start = start_of_recent_steps(steps)
    return list(
        dict.fromkeys(path for step, path, _ in reversed(files.touched) if step.positions.start >= start)
    )


def fetches(steps: list[Step], files: Files, previous: Cut, needed: Iterable[str]) -> tuple[Fetch, ...]:
    """Return the latest fetch of each file, the latest first. `needed` are files about to be replaced."""
    start, end = start_of_recent_steps(steps), steps[-1].positions.start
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
    """Return the text that the model has asked for again, with the later changes to it."""
    return files.pieces(fetch.path, since=fetch.earlier or 0)


def companions(shares: Shares, found: tuple[Fetch, ...], limit: int) -> tuple[list[Piece], list[str]]:
    """Find the files that the model uses together with those that it has fetched again.

    They are all that it has read since the text that it lost, and the reads just before that text. Return as
    much of their text as fits. If not even the reads since the lost text fit, return their paths instead.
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
    """Yield the start of each step in the run of reads and searches just before this position."""
    for step in [step for step in steps if step.positions.start < position][: -_EARLIER_COMPANIONS - 1 : -1]:
        if not step.calls or not all(call.only_looks for call in step.calls.values()):
            return
        yield step.positions.start


def is_going_round(steps: list[Step], files: Files, found: tuple[Fetch, ...]) -> bool:
    """Return whether the newest step reads again what was only just cut, with no file changed in between."""
    if not found or (earlier := found[0].earlier) is None or found[0].position < steps[-1].positions.start:
        return False
    is_recent = earlier >= start_of_recent_steps(steps)
    later = (access for step, _, access in files.touched if step.positions.start > earlier)
    return (is_recent or len(found) > 2) and all(access.verb is Verb.READ for access in later)


def pages(shares: Shares, previous: Cut) -> dict[Piece, Page]:
    """Choose the page to show of each result that the model is waiting for. A repeat gets the next page."""
    newest, reads = shares.steps[-1], shares.files.reads
    gaps = {place: found for step in previous.steps for place, found in step.gaps.items()}
    earlier = {
        piece.text: piece for step in shares.steps[-_RECENT_STEPS:-1] for piece in step.of(Source.OUTPUT)
    }
    found = {}
    for piece in shares.with_targets(newest.of(Source.OUTPUT, Source.RULES)):
        is_new = newest.positions.start >= previous.made_at
        last = earlier.get(piece.text, piece) if is_new else piece
        own = [gap for gap in gaps.get(last.place, ()) if 0 <= gap.start - last.start < len(last.text)]
        if is_new:
            start = own[-1].start - last.start if own else 0
        else:  # the same step is planned again, and must show the same page
            start = own[0].stop - last.start if own and own[0].start == last.start else 0
        found[piece] = Page(start % max(len(piece.text), 1), reads.get(piece))
    return found
