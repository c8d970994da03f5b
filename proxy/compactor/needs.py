"""The order in which a cut's room is given out.

Each need may take a share of what the needs before it have left. So no need can fill the window, whatever
the history holds, and a small one always finds room.
"""

from proxy.compactor import state
from proxy.compactor.cut import Reason
from proxy.compactor.shares import WHOLE, Shares
from proxy.compactor.steps import SENTENCE, Step, typical_step
from proxy.history.authors import Piece, Source, is_prose
from proxy.history.view import Kind

# Weights to which a piece is held until every need has had its turn.
_MESSAGE = 330
_EXCERPT = 120
_NEWEST = 0.36  # the newest step's first share of the space, enough for a result of a quarter of the window
_STEPS_TO_COME = 6  # before the next cut


def keep_the_task(shares: Shares, may_shorten_paste: bool) -> None:
    """The newest step, the user's latest words, what those answer, and the plan."""
    steps, newest, give, left = shares.steps, shares.steps[-1], shares.give, shares.left
    requests = state.requests(steps)
    shares.keep(Reason.WORDS, steps[:1])
    shares.keep(Reason.STATE, [step for step in steps if any(p.part.kind is Kind.STATE for p in step.pieces)])
    shares.keep(Reason.TASK, requests[:1])
    shares.keep(Reason.NEWEST, [newest])
    typed = [piece.position for piece in newest.of(Source.WORDS) if piece.call is None]
    if typed and not may_shorten_paste:
        pasted = newest.of(Source.WORDS, Source.UNSURE, Source.MEDIA)
        give(Reason.NEWEST, [piece for piece in pasted if piece.position == typed[-1]], WHOLE)
    give(Reason.TASK, _pieces(requests, Source.WORDS, Source.UNSURE), left(1), _MESSAGE)
    shares.trim_evenly(newest, min(int(_NEWEST * shares.space), left(1)))
    give(Reason.TASK, state.answered(requests[:1]), left(0.5))
    for step in requests:
        share = 0.8 if step is requests[0] else 0.4
        words = _pieces([step], Source.WORDS, Source.UNSURE, Source.MEDIA)
        # A task that would leave no room to work in is cut well down, so that the next turn needs no cut.
        give(Reason.TASK, words, left(share if shares.cost_of_whole(words) <= left(share) else share / 2))
    give(Reason.PLAN, state.plans(steps), left(0.5))
    give(Reason.TASK, state.answered(requests[1:]), left(0.15))


def keep_what_was_said(shares: Shares, tight: int) -> None:
    """The user's other words, and what can't be fetched again. `tight` includes the spare reserve."""
    steps, newest, give, left = shares.steps, shares.steps[-1], shares.give, shares.left
    latest_first, reports = steps[::-1], state.reports(steps)
    notices = _pieces(latest_first, Source.NOTICE)
    modes = [piece for piece in notices if _sets_a_mode(piece)]
    rules = _pieces(latest_first, Source.RULES) + [
        p for p in steps[0].of(Source.NOTICE) if not _sets_a_mode(p)
    ]
    spoken = [step for step in (*state.opening(steps), *latest_first) if step.of(Source.WORDS)]

    give(Reason.STATE, modes, left(0.2), _EXCERPT)
    limit = shares.used + left(0.5)
    for piece in _pieces(spoken, Source.WORDS):
        is_paste = len(piece.text) > 1000 and not is_prose(piece.text)
        if not give(Reason.WORDS, [piece], limit - shares.used, _EXCERPT if is_paste else _MESSAGE):
            break
    give(
        Reason.WORDS, state.answered([step for step in spoken if step in shares.reasons]), left(0.1), SENTENCE
    )
    give(Reason.RULES, rules, left(0.25), _MESSAGE)
    give(Reason.REPORT, reports[:1] + sorted(reports[1:9], key=lambda p: len(p.text)), left(0.2), _MESSAGE)
    give(Reason.WORDS, _pieces(latest_first, Source.UNSURE), left(0.15), _EXCERPT)
    give(Reason.ERROR, state.failed_commands(steps)[:3], left(0.15), _EXCERPT)

    # The newest step may take the reserve to stay whole. If it can't, it leaves room for the next few steps.
    cost = shares.cost_of_whole(newest.weights)
    shares.trim_evenly(
        newest, cost if shares.used + cost <= tight else int(0.85 * shares.space) - shares.used
    )

    spoken = [step for step in latest_first if step in shares.reasons and step.of(Source.WORDS)]
    # A nudge to carry on can be wordy enough to pass for a task, so the requests before it are kept too.
    shares.give_whole(Reason.WORDS, (step.of(Source.WORDS, Source.UNSURE) for step in spoken[:3]), left(0.3))
    give(Reason.RULES, rules, left(0.3))
    give(Reason.REPORT, [piece for piece in reports if len(piece.text) > 1000][:1], left(0.2))
    give(Reason.STATE, modes[:1] + modes[-1:], left(0.15))
    shares.give_whole(
        Reason.WORDS, ([p] for p in _pieces(spoken, Source.WORDS) if is_prose(p.text)), left(0.2)
    )
    shares.give_whole(Reason.WORDS, ([piece] for piece in state.answered(spoken[:4])), left(0.12))
    give(Reason.STATE, notices[:8], left(0.05), _EXCERPT)


def keep_the_working_set(shares: Shares, *, fills: bool) -> None:
    """Recent calls and results. They bring the next cut nearer, so they get only a part of the room.

    `fills` gives them all of it, for a transcript that is to be summarised, after which no cut follows.
    """
    if fills:  # a summary must tell what was done, and needs little of what was read
        shares.give(
            Reason.RECENT, _pieces(shares.steps[::-1], Source.CALL, Source.REPLY), shares.left(0.7), _MESSAGE
        )
    newest, free = shares.steps[-1], shares.space - shares.used
    share = min(shares.left(0.43), 3000 + shares.left(0.15)) - shares.weight(newest)
    spare = free - _STEPS_TO_COME * typical_step(newest.thread)
    allowance = free if fills else max(min(share, spare), free // 8)
    shares.give_whole(Reason.RECENT, state.working_set(shares.steps), allowance)


def _pieces(steps: list[Step], *sources: Source) -> list[Piece]:
    return [piece for step in steps for piece in reversed(step.of(*sources))]


def _sets_a_mode(notice: Piece) -> bool:
    """Whether it may turn a mode, such as plan mode, on or off. Any untagged system message may."""
    return not notice.tag or "mode" in notice.text[:200].lower()
