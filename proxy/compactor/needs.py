"""The order in which a cut's room is given out.

Each need may take a share of what the needs before it have left. So no need can fill the window, whatever
the history holds, and a small one always finds room.
"""

from proxy.compactor import state
from proxy.compactor.cut import Reason
from proxy.compactor.shares import MARKER, WHOLE, Shares
from proxy.compactor.steps import SENTENCE, typical_step
from proxy.history.authors import Piece, Source, is_prose
from proxy.history.view import Kind

# Weights to which a piece is held until every need has had its turn.
_MESSAGE = 330
_DOCUMENT = 400
_PASTE = 120
_STEPS_TO_COME = 6  # before the next cut
_NEWEST = 0.36  # of the space: a result of a quarter of the window comes before all but the user's words


def keep_the_task(shares: Shares, may_shorten_paste: bool) -> None:
    """The newest step, the user's latest words, what those answer, and the plan."""
    steps, newest, requests = shares.steps, shares.steps[-1], state.requests(shares.steps)
    shares.keep(steps[0], Reason.WORDS)
    for step in requests[:1]:
        shares.keep(step, Reason.TASK)
    for step in steps:
        if any(piece.part.kind is Kind.STATE for piece in step.pieces):
            shares.keep(step, Reason.STATE)
    shares.keep(newest, Reason.NEWEST)
    said = [step.of(Source.WORDS, Source.UNSURE, Source.MEDIA)[::-1] for step in requests]
    typed = [piece.position for piece in newest.of(Source.WORDS) if piece.call is None]
    if typed and not may_shorten_paste:
        shares.give(Reason.NEWEST, [piece for piece in said[0] if piece.position == typed[-1]], WHOLE)
    texts = [piece for words in said for piece in words if piece.source is not Source.MEDIA]
    shares.give(Reason.TASK, texts, shares.left(1), _MESSAGE)
    shares.level(newest, min(int(_NEWEST * shares.space), shares.left(1)))
    shares.give(Reason.TASK, [one for step in requests[:1] for one in state.answered(step)], shares.left(0.4))
    for words, share in zip(said, (0.8, 0.4, 0.4, 0.4), strict=False):
        # A task that would leave no room to work in is cut well down, so that the next turn needs no cut.
        shares.give(
            Reason.TASK, words, shares.left(share if shares.lack(words) <= shares.left(share) else share / 2)
        )
    shares.give(Reason.PLAN, state.plans(steps), shares.left(0.5))
    shares.give(
        Reason.TASK, [one for step in requests[1:] for one in state.answered(step)], shares.left(0.15)
    )


def keep_what_was_said(shares: Shares, tight: int) -> None:
    """The user's other words, and what can't be fetched again. `tight` includes the spare reserve."""
    steps, newest = shares.steps, shares.steps[-1]

    def latest_first(source: Source) -> list[Piece]:
        return [piece for step in reversed(steps) for piece in reversed(step.of(source))]

    notices, reports = latest_first(Source.NOTICE), list(state.reports(steps))
    modes = [piece for piece in notices if not piece.tag or "mode" in piece.text[:200].lower()]
    words = [piece for step in state.opening(steps) for piece in step.of(Source.WORDS)] + latest_first(
        Source.WORDS
    )
    rules = latest_first(Source.RULES) + [one for one in steps[0].of(Source.NOTICE) if one not in modes]

    shares.give(Reason.STATE, modes, shares.left(0.2), _PASTE)
    limit = shares.used + shares.left(0.5)
    for piece in words:
        most = _MESSAGE if len(piece.text) <= 1000 or is_prose(piece.text) else _PASTE
        if not shares.give(Reason.WORDS, [piece], limit - shares.used, most):
            break
    spoken = [step for step in reversed(steps) if step in shares.reasons and step.of(Source.WORDS)]
    replies = [piece for step in spoken for piece in state.answered(step)]
    shares.give(Reason.WORDS, replies, shares.left(0.1), SENTENCE)
    shares.give(Reason.RULES, rules, shares.left(0.25), _DOCUMENT)
    shares.give(Reason.REPORT, reports[:4], shares.left(0.2), _DOCUMENT)
    shares.give(Reason.WORDS, latest_first(Source.UNSURE), shares.left(0.15), _PASTE)
    shares.give(Reason.ERROR, state.failed_commands(steps)[:3], shares.left(0.15), _PASTE)

    # The newest step may take the reserve to stay whole. If it can't, it leaves room for the next few steps.
    lack = shares.lack(newest.weights)
    shares.level(newest, lack if shares.used + lack <= tight else int(0.85 * shares.space) - shares.used)

    shares.give(Reason.RULES, rules, shares.left(0.3))
    shares.give(Reason.REPORT, reports[:1], shares.left(0.15))
    shares.give(Reason.STATE, modes[:1] + modes[-1:], shares.left(0.15))
    long = [piece for step in spoken for piece in step.of(Source.WORDS) if is_prose(piece.text)]
    for pieces, share in ((long, 0.2), (replies[:4], 0.12)):
        limit = shares.used + shares.left(share)
        for piece in pieces:
            shares.give(Reason.WORDS, [piece], limit - shares.used, least=WHOLE)
    shares.give(Reason.STATE, notices[:8], shares.left(0.05), _PASTE)


def keep_the_working_set(shares: Shares, share: float) -> None:
    """With the newest step it takes this share of what is left, or less where a few steps would fill that."""
    newest, free = shares.steps[-1], shares.space - shares.used
    allowance = min(
        shares.left(share) - shares.weight(newest), free - _STEPS_TO_COME * typical_step(newest.thread)
    )
    limit = shares.used + (free if share == 1 else max(allowance, free // 8))
    for step, pieces in state.working_set(shares.steps):
        frame = 0 if step in shares.reasons else step.weight_at({}) + MARKER
        if shares.used + frame + shares.lack(pieces) <= limit:
            shares.give(Reason.RECENT, pieces, WHOLE)
