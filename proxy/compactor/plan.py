"""Choosing a cut: the room goes to each need in turn, and the front of the last cut stays if it can.

A cut costs the prefill of whatever follows the first changed token, and buys the room until the next one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from proxy.compactor import clip, state
from proxy.compactor.cut import Cut, KeptStep, Reason
from proxy.compactor.excerpts import allowance_for, may_ask, with_excerpts
from proxy.compactor.steps import Step, read_steps, target
from proxy.compactor.transcript import Transcript
from proxy.history.authors import Piece, Source, is_prose
from proxy.history.thread import Thread
from proxy.history.view import Kind

_WHOLE = 1 << 40
_MARKER = 8
_LEAST_USEFUL = 80


class T:
    full = 0.95
    newest = 0.36
    task = 0.8
    words = 0.6
    words_size = 330
    reply = 30
    reply_share = 0.15
    rules = 0.3
    small = 400
    work = 0.35
    work_min = 0.12
    trace = 0.08
    lam = 0.1
    paste = 120
    big = 0.85
    concl = 0.12
    err = 0.08
    rep = 0.15
    nrep = 4
    tl = 100


@dataclass(frozen=True, slots=True)
class Room:
    """The weight that may follow the fixed part."""

    comfortable: int
    """Within the trigger."""
    tight: int
    """With all but the least reserve given up."""


def plan(
    thread: Thread, previous: Cut, room: Room, summary: str | None = None, *, moved_on: bool = False
) -> Cut:
    """The next cut of this history. It exceeds the room only if what must be kept does.

    `moved_on` says that the newest message was refused once, and has had new words added to it.
    """
    if not len(thread):
        return previous
    weigh = thread.history.weigh
    pinned = thread.pinned_weight + weigh(clip.LEGEND)
    if transcript := Transcript.of(thread):
        return _thinned_transcript(thread, transcript, room.comfortable - transcript.frame - pinned)
    pinned += weigh(summary or previous.summary)
    planner = _Planner(read_steps(thread), int(T.full * room.comfortable) - pinned, room.tight - pinned)
    planner.keep_essentials(may_shorten_paste=moved_on)
    planner.keep_what_was_said()
    planner.keep_working_set(T.work)
    end = thread.steps[-1].start if summary else previous.summary_end
    cut = Cut(planner.kept_steps(previous), (), summary or previous.summary, end)
    spare = planner.space - sum(step.weight + weigh(step.marker) for step in cut.steps)
    return (
        with_excerpts(thread, cut, min(allowance_for(room.comfortable), spare))
        if may_ask(thread, cut)
        else cut
    )


def _thinned_transcript(thread: Thread, transcript: Transcript, space: int) -> Cut:
    """No turn follows it, so it may fill the window."""
    planner = _Planner(read_steps(transcript.thread), int(T.full * space), space)
    planner.keep_essentials(may_shorten_paste=True)
    planner.keep_what_was_said()
    planner.keep_working_set(1)
    gaps = {transcript.place: transcript.gaps(Cut(planner.kept_steps(Cut())))}
    return Cut((KeptStep(0, len(thread), Reason.NEWEST, planner.used, gaps),))


class _Planner:
    def __init__(self, steps: list[Step], space: int, tight: int) -> None:
        self.steps, self.space, self.tight = steps, space, tight
        self.newest = steps[-1]
        self.step_of = {piece: step for step in steps for piece in step.pieces}
        self.sizes: dict[Piece, int] = {}
        self.reasons: dict[Step, Reason] = {}
        self.used = 0

    def keep_essentials(self, may_shorten_paste: bool) -> None:
        space, newest, requests = self.space, self.newest, state.requests(self.steps)
        self._keep(newest, Reason.NEWEST)
        for step in requests[:1]:
            self._keep(step, Reason.TASK)
        self._keep(self.steps[0], Reason.WORDS)
        for step in self.steps:
            if any(piece.part.kind is Kind.STATE for piece in step.pieces):
                self._keep(step, Reason.STATE)
        typed = [piece.position for piece in newest.of(Source.WORDS) if piece.call is None]
        if typed and not may_shorten_paste:
            pasted = newest.of(Source.WORDS, Source.UNSURE, Source.MEDIA)
            self._give([piece for piece in pasted if piece.position == typed[-1]], Reason.NEWEST, _WHOLE)
        asked = [piece for step in requests for piece in step.of(Source.WORDS, Source.UNSURE)[::-1]]
        self._give(asked, Reason.TASK, space - self.used, most=T.words_size)
        self._level(newest, min(self.used + T.newest * space, space))
        self._give([p for step in requests[:1] for p in state.answered(step)], Reason.TASK, self._left(0.4))
        for step in requests:
            words = step.of(Source.WORDS, Source.UNSURE, Source.MEDIA)
            lacking = sum(step.weights[piece] - self.sizes.get(piece, 0) for piece in words)
            # A task that would leave no room to work in is cut well down, so that the next turn needs no cut.
            fits = lacking <= self._left(T.task if step is requests[0] else 0.4)
            self._give(
                words[::-1],
                Reason.TASK,
                lacking if fits else self._left(0.4 if step is requests[0] else 0.15),
            )
        self._give(state.plans(self.steps), Reason.PLAN, self._left(0.5))
        self._give([p for step in requests[1:] for p in state.answered(step)], Reason.TASK, self._left(0.15))

    def keep_what_was_said(self) -> None:
        steps, latest_first = self.steps, self.steps[::-1]
        notices = [piece for step in latest_first for piece in step.of(Source.NOTICE)[::-1]]
        modes = [p for p in notices if not p.tag or "mode" in p.text[:200].lower()]
        self._give(modes, Reason.STATE, self._left(0.2), most=T.small // 2, in_order=True)
        words = [
            piece for step in (*state.opening(steps), *latest_first) for piece in step.of(Source.WORDS)[::-1]
        ]
        limit = self.used + self._left(T.words)
        for piece in words:
            most = T.words_size if len(piece.text) <= 1000 or is_prose(piece.text) else T.paste
            if not self._give([piece], Reason.WORDS, limit - self.used, most=most, in_order=True):
                break
        rules = [piece for step in latest_first for piece in step.of(Source.RULES)]
        rules += [piece for piece in steps[0].of(Source.NOTICE) if piece not in modes]
        reports = list(state.reports(steps))
        unsure = [piece for step in latest_first for piece in step.of(Source.UNSURE)]
        self._give(rules, Reason.RULES, self._left(0.25), most=T.small)
        self._give(reports[:4], Reason.REPORT, self._left(T.rep), most=T.small)
        self._give(unsure, Reason.WORDS, self._left(0.15), most=T.words_size // 2)
        spoken = [
            step for step in latest_first if step in self.reasons and step.of(Source.WORDS, Source.UNSURE)
        ]
        replies = [piece for step in spoken for piece in state.answered(step)]
        self._give(replies, Reason.WORDS, self._left(T.reply_share), most=T.reply)
        self._give(state.failed_commands(steps)[:3], Reason.ERROR, self._left(T.err), most=150)
        whole = self.used + sum(
            w - self.newest.cost(p, self._size(p)) for p, w in self.newest.weights.items()
        )
        self._level(self.newest, whole if whole <= T.full * self.tight else T.big * self.space)
        self._give(rules, Reason.RULES, self._left(T.rules))
        self._give(reports[:1], Reason.REPORT, self._left(T.rep))
        long = [piece for piece in words if self.step_of[piece] in self.reasons and is_prose(piece.text)]
        self._give(long, Reason.WORDS, self._left(0.2), whole_or_nothing=True)
        self._give(replies[: T.nrep], Reason.WORDS, self._left(T.concl), whole_or_nothing=True)
        self._give(notices[:8], Reason.STATE, self._left(0.05), most=T.small // 4, in_order=True)

    def keep_working_set(self, share: float) -> None:
        newest = self.newest.weight_at(self.sizes)
        free = self.space - self.used
        limit = self.used + min(max(share * (free + newest) - newest, T.work_min * free), free)
        for step in state.working_set(self.steps):
            pieces = [piece for piece in step.weights if piece.source is not Source.BOILERPLATE]
            sizes = {piece: step.weights[piece] for piece in pieces}
            kept = step.weight_at(self.sizes) if step in self.reasons else -_MARKER
            if self.used + step.weight_at(sizes) - kept <= limit:
                self._give(pieces, Reason.RECENT, _WHOLE)

    def kept_steps(self, previous: Cut) -> tuple[KeptStep, ...]:
        kept = self._unchanged_front(previous)
        start = kept[-1].stop if kept else 0
        for step in self.steps:
            if step.positions.start >= start and step in self.reasons:
                span, weight = step.positions, step.weight_at(self.sizes)
                kept.append(
                    KeptStep(span.start, span.stop, self.reasons[step], weight, step.gaps_at(self.sizes))
                )
        return self._with_markers(kept, previous)

    def _unchanged_front(self, previous: Cut) -> list[KeptStep]:
        """The start of the prompt that the server has cached, as far as it pays to leave it unchanged.

        That saves its prefill, but what it holds beyond the plan is room lost until the next cut. The best
        length is the one with the least prefill for each token of room. It never lacks what the plan needs.
        """
        before = {step.start: step for step in previous.steps}
        asked = min((position for position, _ in previous.excerpts), default=_WHOLE)
        front: list[KeptStep] = []
        prefill, room = self.used + T.lam * self.space, self.space / T.full - self.used
        best, least = 0, prefill / max(room, 1)
        for step in self.steps[:-1]:
            span, reason = step.positions, self.reasons.get(step)
            wanted = step.weight_at(self.sizes) if reason else 0
            old = before.get(span.start)
            if span.start >= previous.made_at:
                old = KeptStep(span.start, span.stop, Reason.RECENT, step.weight)
            weight = old.weight if old else 0
            if (
                reason
                and reason < Reason.RECENT
                and weight < (wanted if reason < Reason.WORDS else wanted / 3)
            ):
                break
            if old and not reason and old.reason in (Reason.PLAN, Reason.STATE):
                break  # it no longer holds
            if span.stop > asked or (old and old.stop != span.stop):
                break
            prefill -= wanted + _MARKER * bool(reason)
            room += (
                wanted
                + _MARKER * bool(reason)
                - weight
                - (step.thread.history.weigh(old.marker) if old else 0)
            )
            if old:
                front.append(replace(old, reason=reason or old.reason))
                if room > (1 - T.full) * self.space and prefill / room <= least:
                    best, least = len(front), prefill / room
        return front[:best]

    def _with_markers(self, kept: list[KeptStep], previous: Cut) -> tuple[KeptStep, ...]:
        unchanged = {(step.stop, after.start): step.marker for step, after in pairwise(previous.steps)}
        allowance = self._left(T.trace)
        shown = {_trace(call) for step in self.reasons for call in step.of(Source.CALL)}
        number = {step.positions.start: n for n, step in enumerate(self.steps)}
        is_front = [a.gaps is b.gaps for a, b in zip(kept, previous.steps, strict=False)] + [False] * len(
            kept
        )
        for n in reversed(range(len(kept) - 1)):
            gone = self.steps[number[kept[n].start] + 1 : number[kept[n + 1].start]]
            if is_front[n + 1] and (kept[n].stop, kept[n + 1].start) in unchanged:
                continue
            marker, allowance = _marker(gone, allowance, shown)
            kept[n] = replace(kept[n], marker=marker)
        return tuple(kept)

    def _left(self, share: float) -> int:
        """Of the room that is left. The newest step will soon be an old one, and must not sway the others."""
        newest = self.newest.weight_at(self.sizes)
        return int(min(share * (self.space - self.used + newest), self.space - self.used))

    def _size(self, piece: Piece) -> int:
        return self.sizes.get(piece, self.step_of[piece].least(piece))

    def _keep(self, step: Step, reason: Reason) -> None:
        if step not in self.reasons:
            self.used += step.weight_at({}) + _MARKER
        self.reasons[step] = min(reason, self.reasons.get(step, reason))

    def _give(
        self,
        pieces: Iterable[Piece],
        reason: Reason,
        allowance: float,
        *,
        most: int = _WHOLE,
        in_order: bool = False,
        whole_or_nothing: bool = False,
    ) -> bool:
        """Let each piece have up to `most`, while the allowance lasts."""
        limit = self.used + allowance
        for piece in pieces:
            step, had = self.step_of[piece], self._size(piece)
            weight = step.weights[piece]
            frame = 0 if step in self.reasons else step.weight_at({}) + _MARKER
            room = int(limit - self.used - frame + step.cost(piece, had))
            size = min(weight, most)
            if step.cost(piece, size) > room:
                size = 0 if whole_or_nothing or piece.source is Source.MEDIA else room - 12
                if size < _LEAST_USEFUL:
                    if in_order:
                        return False
                    continue
            self._keep(step, reason)
            if size > had:
                self.used += step.cost(piece, size) - step.cost(piece, had)
                self.sizes[piece] = size
        return True

    def _level(self, step: Step, limit: float) -> None:
        """Share what is left below the limit among a step's pieces, cutting the largest down to one level."""
        pieces = sorted(step.weights, key=step.weights.__getitem__)
        last = [p for p in pieces if p.position == step.positions[-1] and p.source is not Source.CALL]
        self._give(pieces, Reason.NEWEST, limit - self.used, most=_LEAST_USEFUL)
        self._give(last, Reason.NEWEST, limit - self.used, whole_or_nothing=True)
        for count, piece in zip(range(len(pieces), 0, -1), pieces, strict=True):
            self._give([piece], Reason.NEWEST, (limit - self.used) // count)


def _trace(call: Piece) -> str:
    return f"{call.part.tool} {clip.one_line(target(call), T.tl)}".strip()


def _marker(gone: Sequence[Step], allowance: int, shown: set[str]) -> tuple[str, int]:
    """Says how many steps are gone and, while the allowance lasts, what the latest of them called."""
    if not gone:
        return "", allowance
    named: dict[str, None] = {}
    calls = (call for step in reversed(gone) for call in reversed(step.of(Source.CALL)))
    more = ""
    for call in calls:
        name = _trace(call)
        if name in shown:
            more = "" if name in named else "...; "
        else:
            if (weight := gone[0].thread.history.weigh(name) + 1) > allowance:
                more = "...; "
                break
            named[name], allowance = None, allowance - weight
            shown.add(name)
    count = f"{len(gone)} step{'s' * (len(gone) > 1)} cut"
    return (
        f"[... {count}, with calls to: {more}{'; '.join(reversed(named))}]" if named else f"[... {count}]"
    ), allowance
