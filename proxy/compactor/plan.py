"""Choosing a cut: what the needs ask for, behind as much of the last cut as can stay in the server's cache.

A cut costs the prefill of whatever follows the first changed token, and buys the room until the next one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from proxy.compactor import clip, needs
from proxy.compactor.cut import Cut, KeptStep, Reason
from proxy.compactor.excerpts import allowance_for, may_ask, with_excerpts
from proxy.compactor.shares import MARKER, WHOLE, Shares
from proxy.compactor.steps import Step, read_steps
from proxy.compactor.transcript import Transcript
from proxy.history.agents import PLAN_TOOL
from proxy.history.calls import ToolCall
from proxy.history.thread import Thread

_FULL = 0.95  # aim this near a limit, as weights are not quite tokens
_NAMES = 0.08  # the share of the room for the names of calls in markers


@dataclass(frozen=True, slots=True)
class Room:
    """The weight that may follow the fixed part."""

    comfortable: int
    """Within the trigger."""
    tight: int
    """With all but the least reserve given up."""


def plan(
    thread: Thread, previous: Cut, room: Room, summary: str | None = None, *, was_refused: bool = False
) -> Cut:
    """The next cut of this history. It exceeds the room only if what must be kept does.

    `was_refused` says that the newest message was refused once, and has had new words added to it.
    """
    if not len(thread):
        return previous
    weigh = thread.history.weigh
    end = thread.steps[-1].start if summary else previous.summary_end
    summary = summary or previous.summary
    pinned = thread.pinned_weight + weigh(clip.LEGEND + summary)
    space, tight = int(_FULL * room.comfortable) - pinned, int(_FULL * room.tight) - pinned
    if transcript := Transcript.of(thread):
        return _cut_transcript(thread, transcript, space - transcript.frame)
    shares = _shares(thread, space, tight, was_refused, fills=False)
    names, asked = shares.left(_NAMES), allowance_for(space) * may_ask(thread, Cut())
    front = _unchanged_front(shares, previous, space - shares.used - names - asked)
    cut = Cut(_marked(shares, front, names), (), summary, end)
    spare = space - sum(step.weight + weigh(step.marker) for step in cut.steps)
    return with_excerpts(thread, cut, min(asked, spare)) if asked else cut


def _cut_transcript(thread: Thread, transcript: Transcript, space: int) -> Cut:
    shares = _shares(transcript.thread, space, space, may_shorten_paste=True, fills=True)
    inner = Cut(tuple(shares.kept(step) for step in shares.steps if step in shares.reasons))
    return Cut(
        (KeptStep(0, len(thread), Reason.NEWEST, shares.used, {transcript.place: transcript.gaps(inner)}),)
    )


def _shares(thread: Thread, space: int, tight: int, may_shorten_paste: bool, *, fills: bool) -> Shares:
    shares = Shares(read_steps(thread), space)
    needs.keep_the_task(shares, may_shorten_paste)
    needs.keep_what_was_said(shares, tight)
    needs.keep_the_working_set(shares, fills=fills)
    return shares


def _unchanged_front(shares: Shares, previous: Cut, room: int) -> list[KeptStep]:
    """The start of the prompt that the server has cached, as far as it pays to leave it unchanged.

    That saves its prefill, but what it holds beyond the needs is room lost until the next cut. The best
    length is the one with the least prefill for each token of room. It never lacks what is needed now.
    """
    before = {step.start: step for step in previous.steps}
    end = min((position for position, _ in previous.excerpts), default=WHOLE)
    front: list[KeptStep] = []
    prefill = shares.used
    best, least = 0, prefill / max(room, 1)
    for step in shares.steps[:-1]:
        span, reason, wanted = step.positions, shares.reasons.get(step), shares.weight(step)
        whole = KeptStep(span.start, span.stop, Reason.RECENT, step.weight)
        old = before.get(span.start) if span.start < previous.made_at else whole
        had = old.weight + max(step.thread.history.weigh(old.marker), MARKER) if old else 0
        is_lacking = (
            reason and reason < Reason.RECENT and had < (wanted if reason < Reason.WORDS else wanted / 3)
        )
        is_outdated = old and (
            old.stop != span.stop or (not reason and old.reason in (Reason.PLAN, Reason.STATE))
        )
        if is_lacking or is_outdated or span.stop > end:
            break
        prefill, room = prefill - wanted, room + wanted - had
        if old:
            front.append(replace(old, reason=reason or old.reason))
            if room > 0 and prefill / room <= least:
                best, least = len(front), prefill / room
    return front[:best]


def _marked(shares: Shares, front: list[KeptStep], allowance: int) -> tuple[KeptStep, ...]:
    """The front and the steps that follow it, each with a marker for the steps that are gone after it."""
    kept: list[KeptStep] = []
    gone: list[Step] = []
    named: set[str] = set()
    for step in reversed(shares.steps):
        is_front = bool(front) and step.positions.start == front[-1].start
        if not is_front and step not in shares.reasons:
            gone.append(step)
            continue
        marker, allowance = _marker(gone, named, allowance)
        kept.append(replace(front[-1] if is_front else shares.kept(step), marker=marker))
        gone = []
        named.update(map(_name, step.calls.values()))
        if is_front:
            break
    return (*front[:-1], *reversed(kept))


def _marker(gone: Sequence[Step], named: set[str], allowance: int) -> tuple[str, int]:
    """It names the calls that no later step or marker shows, the latest first, while the allowance lasts."""
    calls = [call for step in gone for call in reversed(step.calls.values())]
    names = []
    for name in (_name(call) for call in calls if not PLAN_TOOL.search(call.tool)):
        if name not in named:
            if (allowance := allowance - gone[0].thread.history.weigh(name) - 1) < 0:
                break
            named.add(name)
            names.append(name)
    listed = f", {'with' if len(names) == len(calls) else 'among them'} calls to: {'; '.join(names[::-1])}"
    return f"[... {len(gone)} step{'s' * (len(gone) > 1)} cut{listed * bool(names)}]" * bool(gone), allowance


def _name(call: ToolCall) -> str:
    return f"{call.tool} {clip.one_line(call.target, 100)}".strip()
