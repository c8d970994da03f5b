"""The order in which a cut's room is given out.

What the model can't work without may take the reserve. Each other need may take a half or a quarter of what
the needs before it have left, so none can fill the window, and a small one always finds room.
"""

from collections.abc import Collection, Container
from dataclasses import dataclass, replace

from proxy.compactor import fetches, state
from proxy.compactor.cut import Cut, Reason
from proxy.compactor.shares import WHOLE, Shares
from proxy.compactor.steps import Step, typical_step
from proxy.history.authors import Piece, Source, is_prose
from proxy.history.view import Kind, Role

HALF, QUARTER = 0.5, 0.25
# Weights to which a piece is held while others wait: a message of a few paragraphs, and a glimpse of a text.
_MESSAGE, _GLIMPSE = 330, 120
_LAST_STEPS = 2  # before the newest
_NEXT_STEPS = 2  # typical steps for which the last steps must leave room
_LIGHT_STEPS = 6000  # the last steps stay unbroken up to this weight, or up to half the room if that is more
_WORKING_SET = 3000  # beside an eighth of the room
_MOST_CHARACTERS = 6  # in a token
_STEPS_TO_COME = 6  # before the next cut


@dataclass(frozen=True, slots=True)
class Room:
    """The weight that may follow the fixed part."""

    comfortable: int
    """Within the trigger."""
    tight: int
    """With all but the least reserve given up."""
    lent: int
    """With the reserve lent to the files in use."""
    is_for_a_draft: bool = False
    """A reply is under way. The files in use go last, but only one that it replaces may take its room."""


class Needs:
    def __init__(self, shares: Shares, room: Room, previous: Cut, needed: Collection[str] = ()) -> None:
        self.shares, self.room, self.previous = shares, room, previous
        self.steps, self.newest, self.files = shares.steps, shares.steps[-1], shares.files
        self.requests = state.requests(self.steps)
        lately = fetches.lately(self.steps)
        start = min([lately, *(step.positions.start for step in self.requests)])
        found = fetches.fetches(self.steps, self.files, previous, needed)
        self.fetches = tuple(fetch for fetch in found if fetch.position >= start)
        """Those of the present task."""
        self._fresh = tuple(fetch for fetch in found if fetch.position >= lately)
        self._to_be_replaced = [self.files.pieces(self.files.find(path)) for path in sorted(needed)]
        self._lent = room.tight if room.is_for_a_draft else room.lent
        self.wanted: list[Piece] = []
        """The text of files that the model has shown that it needs, as far as it stays."""
        self.unfit: list[str] = []
        """The files that the model keeps reading, if they can't fit together."""

    def share_out(self, *, may_shorten_paste: bool) -> None:
        give, up_to = self.shares.give, self.up_to
        self._keep_the_task(may_shorten_paste)
        self._keep_words(up_to(QUARTER, self.room.tight))
        for pieces in self._to_be_replaced:  # the model has read the newest step, and is at work on these
            self._keep_in_use(pieces, self.room.lent)
        is_whole = self._keep_the_newest_step_whole()
        if not is_whole:
            self._page(up_to(QUARTER, self.room.tight))
        self._keep_files_in_use(is_whole)
        self._keep_what_is_left_of_the_last_steps(self.room.tight if is_whole else up_to(QUARTER))
        give(Reason.RULES, state.rules(self.steps), up_to(QUARTER), _MESSAGE)
        give(Reason.NOTES, state.notes(self.steps, self.requests), up_to(QUARTER), _MESSAGE)
        if not is_whole:
            self._page(up_to(1 - QUARTER * HALF, self.room.tight))
        self._keep_what_was_said()

    def up_to(self, share: float, ceiling: int | None = None) -> int:
        """The total at which a need has had this share of the room that is left."""
        free = (self.room.comfortable if ceiling is None else ceiling) - self.shares.used
        return self.shares.used + int(share * max(free, 0))

    def _keep_the_task(self, may_shorten_paste: bool) -> None:
        """The user's latest words, what those answer, the plan, and the client's own summary."""
        shares, steps, newest, tight = self.shares, self.steps, self.newest, self.room.tight
        shares.keep(Reason.WORDS, steps[0])
        shares.keep(Reason.NEWEST, newest)
        for piece in newest.of(Source.OUTPUT)[-1:]:
            if newest.weights[piece] <= _GLIMPSE:
                shares.keep_whole(piece)
        pinned = [p for step in steps for p in step.pieces if p.part.kind in (Kind.STATE, Kind.SUMMARY)]
        shares.give_whole(Reason.STATE, pinned, WHOLE)
        if newest.timeline.entries[-1].role is Role.ASSISTANT or len(steps) == 1:  # nothing can stand for it
            shares.give_whole(Reason.NEWEST, newest.of(Source.REPLY, Source.REASONING, Source.CALL), WHOLE)
        typed = [piece.position for piece in newest.of(Source.WORDS) if piece.call is None]
        if typed and not may_shorten_paste:
            shares.give_whole(Reason.NEWEST, [p for p in _said([newest]) if p.position == typed[-1]], WHOLE)
        for step in self.requests[:1]:
            shares.keep(Reason.TASK, step)
        shares.give(Reason.TASK, _pieces(self.requests, Source.WORDS, Source.UNSURE), tight, _MESSAGE)
        for step in self.requests:
            share = 1 - QUARTER if step is self.requests[0] else HALF
            # A task that would leave no room to work in is cut well down, so that the next turn needs no cut.
            if not shares.give_whole(Reason.TASK, _said([step]), self.up_to(share, tight)):
                shares.give(Reason.TASK, _said([step]), self.up_to(share * HALF, tight))
        shares.give(Reason.TASK, state.answered(self.requests[:1]), self.up_to(HALF, tight))
        shares.give(Reason.PLAN, state.plans(steps), self.up_to(HALF, tight))
        shares.give(Reason.STATE, state.summary(steps), self.up_to(HALF, tight))
        shares.give(Reason.TASK, state.answered(self.requests[1:]), self.up_to(QUARTER, tight))
        shares.give(Reason.STATE, state.modes(steps), self.up_to(QUARTER, tight), _GLIMPSE)

    def _keep_words(self, limit: int) -> None:
        """The first task, and then the user's other words from the latest backwards."""
        for piece in _pieces([*state.opening(self.steps), *self.steps[::-1]], Source.WORDS):
            is_paste = len(piece.text) > 1000 and not is_prose(piece.text)
            if not self.shares.give(Reason.WORDS, [piece], limit, _GLIMPSE if is_paste else _MESSAGE):
                break

    def _keep_the_newest_step_whole(self) -> bool:
        shares, pieces = self.shares, self.newest.pieces
        targets = [target for piece in pieces for target in self.files.stubs.get(piece, ())]
        is_read = bool(targets) or any(piece in self.files.reads for piece in pieces)
        self.wanted += targets
        return shares.give_whole(Reason.NEWEST, pieces, self._lent if is_read else self.room.tight)

    def _keep_in_use(self, pieces: list[Piece], limit: int) -> None:
        if self.shares.give_whole(Reason.FILE, pieces, limit):
            self.wanted += pieces

    def _keep_files_in_use(self, is_newest_whole: bool) -> None:
        """What the model has fetched again, its companions, and the files that the user has named."""
        shares, steps, files, lent = self.shares, self.steps, self.files, self._lent
        limit = lent if is_newest_whole else shares.used
        is_going_round = fetches.is_going_round(steps, files, self._fresh)
        companions, too_many = fetches.companions(shares, self._fresh, limit)
        in_use = fetches.in_use(steps, files)
        too_many = [path for path in too_many if path in in_use]
        self.unfit = too_many if len(too_many) > 1 and is_going_round else []
        if self.unfit or self.previous.unfit:  # the model's notes are all that it will have of the files
            shares.give(Reason.NOTES, state.notes(steps, self.requests), self.up_to(HALF, lent), _MESSAGE)
        for fetch in self._fresh:  # beside a step that must be paged, they leave it room for a page
            self._keep_in_use(fetches.fetched(files, fetch), self.up_to(1 if is_newest_whole else HALF, lent))
        if is_newest_whole and not is_going_round:
            self._keep_the_last_steps(self.room.tight, without=files.outdated)
        self._keep_in_use(companions, limit)
        groups = [
            state.named(in_use, self.requests),
            *([path] for path in in_use if self.room.is_for_a_draft),
        ]
        for paths in groups:  # these are spared while they are there, but not brought back
            pieces = [piece for path in paths for piece in files.pieces(path)]
            if not any(map(self.previous.hides, pieces)):
                self._keep_in_use(pieces, limit)

    def _keep_the_last_steps(self, limit: int, without: Container[Piece] = ()) -> Step | None:
        """Keep the steps before the newest whole, latest first, and return the first that does not fit.

        They leave room for the next steps, or each turn would need a cut. That does not hold while the model
        is working from text that it has asked for.
        """
        most = max(self.room.comfortable // 2, _LIGHT_STEPS) - self.newest.weight
        if not self.wanted:
            limit = min(limit, self.room.comfortable - _NEXT_STEPS * typical_step(self.newest.timeline))
        elif self.shares.used > limit:
            limit = self._lent
        for step in self.steps[-2 : -_LAST_STEPS - 2 : -1]:
            pieces = (piece for piece in step.pieces if piece not in without)
            most -= step.weight
            if most < 0 or not self.shares.give_whole(Reason.LAST, pieces, limit):
                return step
        return None

    def _keep_what_is_left_of_the_last_steps(self, limit: int) -> None:
        """A step that is too large to stay whole is shortened, and does not vanish."""
        if step := self._keep_the_last_steps(limit):
            limit = min(limit, self.up_to(QUARTER, self.room.tight))
            self.shares.give(Reason.LAST, step.of(Source.CALL, Source.REPLY), limit, _MESSAGE)
            results = (piece for piece in step.of(Source.OUTPUT) if piece not in self.files.reads)
            self.shares.give(Reason.LAST, results, limit, _MESSAGE)

    def _page(self, limit: int) -> None:
        """Of a step that is too large, as many results as fit stay whole. The others share the rest."""
        shares, newest = self.shares, self.newest
        calls, room = newest.of(Source.CALL), limit - shares.used + shares.weight(newest) - _MESSAGE
        shares.pages = {piece: replace(page, room=room) for piece, page in shares.pages.items()}
        rest = shares.with_targets(piece for piece in reversed(newest.pieces) if piece not in newest.calls)
        stubs = [piece for piece in rest if piece in self.files.stubs]
        rest = [piece for piece in rest if piece not in self.files.stubs]
        for piece in stubs:
            shares.keep_whole(piece)
        shares.give(Reason.NEWEST, rest[:1], limit, _MESSAGE)
        for_glimpses = self.up_to(HALF, limit)
        for piece in rest:
            if piece not in self.files.reads and piece.source is not Source.REASONING:
                shares.give(Reason.NEWEST, [piece], for_glimpses, _GLIMPSE)
        rest = [piece for piece in rest + calls if not shares.give_whole(Reason.NEWEST, [piece], limit)]
        for count, piece in zip(range(len(rest), 0, -1), rest, strict=True):
            shares.give(Reason.NEWEST, [piece], shares.used + (limit - shares.used) // count)

    def _keep_what_was_said(self) -> None:
        """More of the user's words, and of what can't be fetched again."""
        shares, steps, give, up_to = self.shares, self.steps, self.shares.give, self.up_to
        self._keep_words(up_to(HALF))
        spoken = [step for step in steps[::-1] if step in shares.reasons and step.of(Source.WORDS)]
        give(Reason.RULES, state.rules(steps), up_to(QUARTER))
        # A nudge to carry on can be wordy enough to pass for a task, so the requests before it are kept too.
        limit = up_to(QUARTER)
        for step in spoken[:3]:
            shares.give_whole(Reason.WORDS, _said([step]), limit)
        for piece in _pieces(spoken, Source.WORDS):
            shares.give_whole(Reason.WORDS, [piece] * is_prose(piece.text), limit)
        fresh, summed_up = state.reports(steps)
        limit = up_to(QUARTER)
        give(Reason.REPORT, fresh, limit, _MESSAGE)
        give(Reason.RECENT, summed_up[:1], limit, _MESSAGE)
        give(Reason.REPORT, fresh[:1], up_to(QUARTER))
        limit = up_to(QUARTER)
        give(Reason.WORDS, _pieces(steps[::-1], Source.UNSURE), up_to(QUARTER * HALF), _GLIMPSE)
        for piece in state.failed_commands(steps)[:3]:
            give(Reason.ERROR, [piece], limit, _GLIMPSE)
        give(Reason.STATE, state.modes(steps)[:1], limit)

    def keep_the_working_set(self, *, fills: bool) -> None:
        """Earlier calls and results. They bring the next cut nearer, so they get only a part of the room.

        `fills` gives them all of it, for a transcript that is to be summarised, after which no cut follows.
        """
        shares, comfortable = self.shares, self.room.comfortable
        if fills:  # a summary must tell what was done, and needs little of what was read
            limit = self.up_to(1 - QUARTER)
            for piece in _pieces(self.steps[::-1], Source.CALL, Source.REPLY):
                shares.give(Reason.RECENT, [piece], limit, _MESSAGE)
        used, limit = shares.used, self.up_to(HALF)
        for fetch in self.fetches:
            shares.give_whole(Reason.RECENT, fetches.fetched(self.files, fetch), limit)
        for path in state.named(list(reversed(self.files.views)), self.requests):
            shares.give_whole(Reason.RECENT, self.files.pieces(path), limit)
        last = shares.weight(self.newest)
        share = min(HALF * (comfortable - used + last), _WORKING_SET + comfortable / 8) - last
        limit = min(used + int(share), comfortable - _STEPS_TO_COME * typical_step(self.newest.timeline))
        limit = comfortable if fills else max(limit, self.up_to(QUARTER * HALF))
        for pieces in state.working_set(self.steps, self.files, self.requests):
            # Weighing is the larger cost of a cut, so what is plainly too long is passed over.
            if sum(len(piece.text) for piece in pieces) < _MOST_CHARACTERS * (limit - shares.used):
                shares.give_whole(Reason.RECENT, pieces, limit)


def _pieces(steps: list[Step], *sources: Source) -> list[Piece]:
    return [piece for step in steps for piece in reversed(step.of(*sources))]


def _said(steps: list[Step]) -> list[Piece]:
    return _pieces(steps, Source.WORDS, Source.UNSURE, Source.MEDIA)
