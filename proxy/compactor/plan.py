"""Planning a cut: what the needs ask for, after as much of the cached prompt as can stay unchanged.

A cut costs the prefill of whatever follows the first changed token, and buys the room until the next one.
"""

from collections.abc import Collection
from dataclasses import replace

from proxy.compactor import fetches, state
from proxy.compactor.cut import Cut, KeptStep, Reason
from proxy.compactor.excerpts import allowance_for, may_ask, with_excerpts
from proxy.compactor.needs import Needs, Room
from proxy.compactor.record import Record
from proxy.compactor.shares import GAP, WHOLE, Shares
from proxy.compactor.steps import Step, read_steps, typical_step
from proxy.compactor.transcript import Transcript
from proxy.history import markers
from proxy.history.authors import Source
from proxy.history.timeline import Timeline

_FULL = 0.95  # aim this near a limit, as weights are not quite tokens
_LEAST_DETAILS, _MOST_DETAILS = 150, 1000  # the weight that all records together may spend on details


def plan(
    timeline: Timeline,
    previous: Cut,
    room: Room,
    summary: str | None = None,
    *,
    needed: Collection[str] = (),
    was_refused: bool = False,
) -> Cut:
    """Plan the next cut of this history. The cut exceeds the room only if what must be kept does.

    `needed` are files that the model must see whole. `was_refused` says that the newest message was refused
    once, and has had new words added to it.
    """
    if not len(timeline):
        return previous
    weigh = timeline.history.weigh
    end = timeline.steps[-1].start if summary else previous.summary_end
    summary = summary or previous.summary
    room = _less(room, timeline.pinned_weight + weigh(markers.LEGEND + summary))
    if transcript := Transcript.of(timeline):
        return _cut_transcript(timeline, transcript, room.comfortable - transcript.frame)
    shares = Shares(read_steps(timeline))
    shares.pages = fetches.pages(shares, previous)
    needs = Needs(shares, room, previous, needed)
    needs.share_out(may_shorten_paste=was_refused)
    lends = shares.used > (room.comfortable if needs.wanted else room.tight) and shares.used <= room.lent
    details = _for_details(room.comfortable - shares.used, room.lent - shares.used)
    shares.used += details
    needs.keep_the_working_set()
    for_excerpts = allowance_for(room.comfortable) if may_ask(timeline, Cut()) else 0
    ceiling = room.comfortable if shares.used <= room.comfortable else room.tight
    if lends:
        ceiling = room.lent
    front = _unchanged_front(shares, previous, ceiling - shares.used - for_excerpts)
    cut = Cut(_with_records(shares, front, details, needs.unfit), (), summary, end)
    restores = any(cut.shown(piece) not in ("", previous.shown(piece)) for piece in needs.wanted)
    cut = replace(
        cut,
        fetches=needs.fetches,
        hidden=fetches.hidden_keys(shares.files, cut),
        lends=lends,
        unfit=len(needs.unfit),
        restores=bool(previous) and (restores or len(needs.unfit) > previous.unfit),
    )
    spare = room.comfortable - sum(step.weight + weigh(step.record) for step in cut.steps)
    return with_excerpts(timeline, cut, min(for_excerpts, spare)) if for_excerpts else cut


def _less(room: Room, pinned: int) -> Room:
    """Take from the room a margin for error, and the weight that no cut can remove."""
    comfortable, tight = (int(_FULL * weight) - pinned for weight in (room.comfortable, room.tight))
    return replace(room, comfortable=comfortable, tight=tight, lent=room.lent - pinned)


def _for_details(free: int, spare: int) -> int:
    """Return the records' allowance. `free` is the room that is left, and `spare` includes the reserve."""
    return max(min(free // 8, _MOST_DETAILS), min(_LEAST_DETAILS, spare // 2), 0)


def _cut_transcript(timeline: Timeline, transcript: Transcript, space: int) -> Cut:
    shares = Shares(read_steps(transcript.timeline))
    needs = Needs(shares, Room(space, space, space), Cut())
    needs.share_out(may_shorten_paste=True)
    needs.fill_with_earlier_steps()
    inner = Cut(tuple(shares.kept(step) for step in shares.steps if step in shares.reasons))
    gaps = {transcript.place: transcript.gaps(inner)}
    return Cut((KeptStep(0, len(timeline), Reason.NEWEST, shares.used, gaps),))


def _unchanged_front(shares: Shares, previous: Cut, room: int) -> list[KeptStep]:
    """Return the steps at the start of the cached prompt that it pays to leave unchanged.

    An unchanged step needs no prefill, but what it holds beyond the needs is room lost until the next cut.
    The best length is the one with the least prefill for each token of room that is left.
    """
    before = {step.start: step for step in previous.steps}
    end = min((position for position, _ in previous.excerpts), default=WHOLE)
    timeline = shares.steps[0].timeline
    weigh, marginal = timeline.history.weigh, _marginal_words(shares)
    front: list[KeptStep] = []
    prefill = shares.used
    overrun = typical_step(timeline) + 1  # a cut lasts until a step has overrun its room
    best, least = 0, prefill / (max(room, 0) + overrun)
    for step, following in zip(shares.steps, shares.steps[1:], strict=False):
        span, reason = step.positions, shares.reasons.get(step)
        whole = KeptStep(span.start, span.stop, Reason.RECENT, step.weight)
        old = before.get(span.start) if span.start < previous.made_at else whole
        if span.stop > end or not (_may_stay_unchanged(old, step, shares) or (not old and step in marginal)):
            break
        wanted = shares.weight(step) + GAP * bool(reason and following not in shares.reasons)
        prefill, room = prefill - wanted, room + wanted - (old.weight + weigh(old.record) if old else 0)
        if old:
            front.append(replace(old, reason=reason or old.reason))
            if room >= 0 and prefill / (room + overrun) <= least:
                best, least = len(front), prefill / (room + overrun)
    return front[:best]


def _marginal_words(shares: Shares) -> list[Step]:
    """Return the oldest of the user's messages that stay, if not all do. They are not worth a prefill."""
    spoken = [step for step in shares.steps if step.of(Source.WORDS)]
    kept = [step for step in spoken if shares.reasons.get(step) is Reason.WORDS]
    return [] if all(step in shares.reasons for step in spoken) else kept[2 : len(kept) // 4]


def _may_stay_unchanged(old: KeptStep | None, step: Step, shares: Shares) -> bool:
    """Return whether a step, as the last cut had it, shows what is needed now and nothing outdated."""
    reason, files = shares.reasons.get(step), shares.files
    if old is None:
        return reason in (None, Reason.NOTES, Reason.RECENT)
    if old.stop != step.positions.stop or (not reason and old.reason in (Reason.PLAN, Reason.STATE)):
        return False
    replaced = (
        files.outdated[piece] for piece in step.pieces if piece in files.outdated and old.shown(piece)
    )
    if not all(shares.is_whole(piece) for pieces in replaced for piece in pieces):
        return False
    if reason and reason < Reason.WORDS:
        new = shares.kept(step)
        return all(old.shown(piece) in (piece.text, new.shown(piece)) for piece in step.pieces)
    return reason in (None, Reason.RECENT) or old.weight >= shares.weight(step) / 3


def _with_records(
    shares: Shares, front: list[KeptStep], details: int, unfit: list[str]
) -> tuple[KeptStep, ...]:
    """Return the front and the later steps that stay, each with the record of what is gone after it."""
    kept: list[tuple[KeptStep, Record]] = []
    open_errors = state.failed_commands(shares.steps)
    for step in shares.steps:
        if front and step.positions.start < front[-1].start:
            continue
        if front and not kept:  # the front's last step is unchanged, but the gap after it is new
            stays = front[-1]
        elif step in shares.reasons:
            stays = shares.kept(step)
        else:
            kept[-1][1].add(step, step.pieces, is_whole_turn=True)
            continue
        gone = [
            piece for piece in step.pieces if piece.position in stays.gone or piece.place in stays.gone_parts
        ]
        has_head = len(gone) < sum(map(step.is_in_head, step.pieces))
        if gone and kept and not has_head:
            kept[-1][1].add(step, gone, is_whole_turn=True)
        kept.append((stays, Record(open_errors, shares.steps[-1])))
        kept[-1][1].add(step, gone if has_head else [], is_whole_turn=False)
    weigh, steps = shares.steps[0].timeline.history.weigh, []
    for stays, record in reversed(kept):
        # The latest gaps get the most, and each leaves some for those before it.
        allowance = details if stays is kept[0][0] else details * 3 // 4
        marker, quoted = record.written(allowance, weigh)
        details -= max(weigh(marker) - GAP, 0)
        steps.append(replace(stays, record=marker, quoted=quoted))
    if unfit:
        steps[0] = replace(steps[0], record=f"{steps[0].record}\n{markers.do_not_fit(unfit)}".strip())
    return (*front[:-1], *reversed(steps))
