"""The order in which a cut gives out its room. `Needs.share_out` is the list.

Text that the model can't work without may take a part of the reserve. Each other need may take a half or a
quarter of what the needs before it have left. No need can then fill the window, and a small one always fits.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from proxy.compactor import fetches, state
from proxy.compactor.cut import Cut, Reason
from proxy.compactor.shares import WHOLE, Shares
from proxy.compactor.steps import Step, typical_step
from proxy.history.authors import Piece, Source
from proxy.history.view import Kind, Role

# Shares of the room that is still free.
_QUARTER, _HALF, _THREE_QUARTERS, _NEARLY_ALL = 0.25, 0.5, 0.75, 0.875
# The weights to which a long text is shortened.
_FEW_PARAGRAPHS, _FEW_LINES = 330, 120

_LAST_STEPS = 2  # before the newest
_LIGHT_STEPS = 6000  # the last steps stay whole up to this weight, or up to half the room if that is more
_NEXT_STEPS = 2  # typical steps for which the last steps must leave room
_STEPS_BETWEEN_CUTS = 6  # typical steps for which the working set must leave room
_WORKING_SET = 3000  # its largest weight is this and an eighth of the room
_EARLIER_STEPS = 8  # the latest steps, which the working set may hold
_MOST_CHARACTERS = 6  # in a token
_FAILED_COMMANDS = 3


@dataclass(frozen=True, slots=True)
class Room:
    """Three limits on the weight of the history, from the smallest to the largest."""

    comfortable: int
    """The weight that leaves the whole reserve."""
    tight: int
    """The weight that leaves the least reserve."""
    lent: int
    """The weight that is allowed when the files in use borrow the reserve."""
    is_for_a_draft: bool = False
    """Whether a reply is under way. Only a file that the reply replaces may then borrow the reserve."""
    taken_by_draft: int = 0
    """How much larger `tight` will be again in the next turn."""


class Needs:
    """Gives a history's texts their shares of the room, the most needed first."""

    def __init__(self, shares: Shares, room: Room, previous: Cut, needed: Collection[str] = ()) -> None:
        self._shares, self._room, self._previous, self._needed = shares, room, previous, needed
        self._steps, self._newest, self._files = shares.steps, shares.steps[-1], shares.files
        self._requests = state.requests(self._steps)
        self._limit_for_files = room.tight if room.is_for_a_draft else room.lent

        recent_start = fetches.start_of_recent_steps(self._steps)
        task_start = min([recent_start, *(step.positions.start for step in self._requests)])
        found = fetches.fetches(self._steps, self._files, previous, needed)
        self._recent_fetches = tuple(fetch for fetch in found if fetch.position >= recent_start)
        self.fetches = tuple(fetch for fetch in found if fetch.position >= task_start)
        """The files that the model has had to fetch again during the present task."""
        self.wanted: list[Piece] = []
        """The texts that the model has asked for, and that stay."""
        self.unfit: list[str] = []
        """The files that the model keeps reading, if they can't fit together."""

    def share_out(self, *, may_shorten_paste: bool) -> None:
        """Give each need its share. What is left goes to the records of the gaps and to the working set."""
        self._keep_what_cannot_go(may_shorten_paste)
        self._keep_the_request()
        self._keep_the_plan()
        self._keep_the_users_words(self._up_to(_QUARTER, self._room.tight))
        self._keep_the_files_to_be_replaced()
        is_newest_whole = self._keep_the_newest_step_whole()
        if not is_newest_whole:
            self._keep_a_page_of_the_newest_step(_QUARTER)
        self._keep_the_files_fetched_again(is_newest_whole)
        self._keep_the_last_steps(is_newest_whole)
        if is_newest_whole:
            self._keep_the_files_in_use()
        self._keep_rules_and_notes()
        if not is_newest_whole:
            self._keep_a_page_of_the_newest_step(_NEARLY_ALL)
        self._keep_the_users_words(self._up_to(_HALF))
        self._keep_long_rules_and_requests()
        self._keep_reports_and_errors()

    def _up_to(self, share: float, ceiling: int | None = None) -> int:
        """Return the total weight at which a need has taken this share of the free room."""
        free = (self._room.comfortable if ceiling is None else ceiling) - self._shares.used
        return self._shares.used + int(share * max(free, 0))

    # The task

    def _keep_what_cannot_go(self, may_shorten_paste: bool) -> None:
        """Keep, at any cost, both ends of the history, a provider's state and what the user has just sent."""
        shares, newest = self._shares, self._newest
        shares.keep(Reason.WORDS, self._steps[0])
        shares.keep(Reason.NEWEST, newest)
        for piece in newest.of(Source.OUTPUT)[-1:]:
            if newest.weights[piece] <= _FEW_LINES:
                shares.keep_whole(piece)
        pinned = [p for step in self._steps for p in step.pieces if p.part.kind in (Kind.STATE, Kind.SUMMARY)]
        shares.give_whole(Reason.STATE, pinned, WHOLE)
        # No record can replace the assistant's turn if that turn ends the history or is all of it.
        if newest.timeline.entries[-1].role is Role.ASSISTANT or len(self._steps) == 1:
            shares.give_whole(Reason.NEWEST, newest.of(Source.REPLY, Source.REASONING, Source.CALL), WHOLE)
        typed = [piece.position for piece in newest.of(Source.WORDS) if piece.call is None]
        if typed and not may_shorten_paste:
            message = [piece for piece in _sent_by_user(newest) if piece.position == typed[-1]]
            shares.give_whole(Reason.NEWEST, message, WHOLE)

    def _keep_the_request(self) -> None:
        """Keep the user's latest words, and the message that they answer."""
        shares, requests, tight = self._shares, self._requests, self._room.tight
        for step in requests[:1]:
            shares.keep(Reason.TASK, step)
        shares.give(Reason.TASK, _pieces(requests, Source.WORDS, Source.UNSURE), tight, _FEW_PARAGRAPHS)
        for step in requests:
            share = _THREE_QUARTERS if step is requests[0] else _HALF
            if not shares.give_whole(Reason.TASK, _sent_by_user(step), self._up_to(share, tight)):
                # A request that leaves no room to work in is cut well down, so the next turn needs no cut.
                shares.give(Reason.TASK, _sent_by_user(step), self._up_to(share / 2, tight))
        shares.give(Reason.TASK, state.answered(requests[:1]), self._up_to(_HALF, tight))

    def _keep_the_plan(self) -> None:
        """Keep the open plan, the client's own summary, the options that were offered, and the mode."""
        give, steps, tight = self._shares.give, self._steps, self._room.tight
        give(Reason.PLAN, state.plans(steps), self._up_to(_HALF, tight))
        give(Reason.STATE, state.summary(steps), self._up_to(_HALF, tight))
        give(Reason.TASK, state.answered(self._requests[1:]), self._up_to(_QUARTER, tight))
        give(Reason.STATE, state.modes(steps), self._up_to(_QUARTER, tight), _FEW_LINES)

    def _keep_the_users_words(self, limit: int) -> None:
        """Keep the first task, and then the user's other words from the latest backwards."""
        words = _pieces([*state.opening(self._steps), *reversed(self._steps)], Source.WORDS)
        self._shares.give(Reason.WORDS, words, limit, _FEW_PARAGRAPHS)

    # The work in hand

    def _keep_wanted(self, pieces: list[Piece], limit: int) -> None:
        if self._shares.give_whole(Reason.FILE, pieces, limit):
            self.wanted += pieces

    def _keep_the_files_to_be_replaced(self) -> None:
        """Keep these ahead of the newest step, which the model has already read by the time it writes."""
        for path in sorted(self._needed):
            self._keep_wanted(self._files.pieces(self._files.find(path)), self._room.lent)

    def _keep_the_newest_step_whole(self) -> bool:
        """Return whether the newest step fits whole. A step that reads files may borrow the reserve."""
        pieces, files = self._newest.pieces, self._files
        pointed_at = [target for piece in pieces for target in files.stubs.get(piece, ())]
        self.wanted += pointed_at
        is_read = bool(pointed_at) or any(piece in files.reads for piece in pieces)
        limit = self._limit_for_files if is_read else self._room.tight
        return self._shares.give_whole(Reason.NEWEST, pieces, limit)

    def _keep_the_files_fetched_again(self, is_newest_whole: bool) -> None:
        """Keep what the model has just had to read again, and the files that it read beside it."""
        shares, steps, files, recent = self._shares, self._steps, self._files, self._recent_fetches
        limit = self._limit_for_files if is_newest_whole else shares.used
        companions, too_many = fetches.companions(shares, recent, limit)
        in_use = fetches.in_use(steps, files)
        too_many = [path for path in too_many if path in in_use]
        # That the files don't fit beside a draft says nothing about the turns to come.
        is_short_of_room = len(too_many) > 1 and not self._room.is_for_a_draft
        if is_short_of_room and fetches.is_going_round(steps, files, recent):
            self.unfit = too_many
        if self.unfit or self._previous.unfit:  # the model's notes are all that it will have of the files
            notes = state.notes(steps, self._requests)
            shares.give(Reason.NOTES, notes, self._up_to(_HALF, self._limit_for_files), _FEW_PARAGRAPHS)
        share = 1 if is_newest_whole else _HALF  # the other half is for a page of the newest step
        for fetch in recent:
            self._keep_wanted(fetches.fetched(files, fetch), self._up_to(share, self._limit_for_files))
        self._keep_wanted(companions, limit)

    def _keep_the_last_steps(self, is_newest_whole: bool) -> None:
        """Keep the steps before the newest whole, from the latest backwards, until one does not fit."""
        if not is_newest_whole:
            limit = self._up_to(_QUARTER)
        elif self.wanted:
            limit = self._room.tight if self._shares.used <= self._room.tight else self._limit_for_files
        else:  # on a tight window, each turn would need a cut if these steps took the room of the next ones
            limit = max(self._leaving_room_for(_NEXT_STEPS), self._up_to(_QUARTER))
        weight_left = max(self._room.comfortable // 2, _LIGHT_STEPS) - self._shares.weight(self._newest)
        for step in reversed(self._steps[-_LAST_STEPS - 1 : -1]):
            weight_left -= step.weight
            if weight_left < 0 or not self._shares.give_whole(Reason.LAST, step.pieces, limit):
                self._keep_the_outcome(step)
                break

    def _keep_the_outcome(self, step: Step) -> None:
        """Shorten a step that can't stay whole, so that the model still sees how its commands ended."""
        results = [piece for piece in step.of(Source.OUTPUT) if piece not in self._files.reads]
        self._shares.give(Reason.LAST, results, self._up_to(_QUARTER, self._room.tight), _FEW_PARAGRAPHS)

    def _leaving_room_for(self, steps: int) -> int:
        return self._room.comfortable - steps * typical_step(self._newest.timeline)

    def _keep_the_files_in_use(self) -> None:
        """Spare the files that the request names or that a draft may quote. None is brought back for this."""
        in_use = fetches.in_use(self._steps, self._files)
        groups = [state.named(in_use, self._requests)]
        if self._room.is_for_a_draft:
            groups += ([path] for path in in_use)
        for paths in groups:
            pieces = [piece for path in paths for piece in self._files.pieces(path)]
            if not any(map(self._previous.hides, pieces)):
                self._keep_wanted(pieces, self._limit_for_files)

    def _keep_a_page_of_the_newest_step(self, share: float) -> None:
        """Keep as many of the step's results whole as fit, and let the others share what is left."""
        shares, newest, files = self._shares, self._newest, self._files
        limit = self._up_to(share, self._room.tight)
        room = limit - shares.used + shares.weight(newest) - _FEW_PARAGRAPHS
        room += int(share * self._room.taken_by_draft)  # the model reads the marker in a later turn
        shares.pages = {piece: replace(page, room=room) for piece, page in shares.pages.items()}

        texts = shares.with_targets(piece for piece in reversed(newest.pieces) if piece not in newest.calls)
        for stub in filter(files.stubs.__contains__, texts):
            shares.keep_whole(stub)
        texts = [piece for piece in texts if piece not in files.stubs]
        shares.give(Reason.NEWEST, texts[:1], limit, _FEW_PARAGRAPHS)
        half = self._up_to(_HALF, limit)
        for piece in texts:
            if piece not in files.reads and piece.source is not Source.REASONING:
                shares.give(Reason.NEWEST, [piece], half, _FEW_LINES)

        pieces = texts + newest.of(Source.CALL)
        too_long = [piece for piece in pieces if not shares.give_whole(Reason.NEWEST, [piece], limit)]
        for number, piece in enumerate(too_long):
            shares.give(Reason.NEWEST, [piece], self._up_to(1 / (len(too_long) - number), limit))

    # What can't be fetched again

    def _keep_rules_and_notes(self) -> None:
        give, steps = self._shares.give, self._steps
        give(Reason.RULES, state.rules(steps), self._up_to(_QUARTER), _FEW_PARAGRAPHS)
        give(Reason.NOTES, state.notes(steps, self._requests), self._up_to(_QUARTER), _FEW_PARAGRAPHS)

    def _keep_long_rules_and_requests(self) -> None:
        """Give the rules and the user's messages the rest of their text, which earlier needs shortened."""
        shares = self._shares
        shares.give(Reason.RULES, state.rules(self._steps), self._up_to(_QUARTER))
        limit = self._up_to(_QUARTER)
        for step in reversed(self._steps):
            if step in shares.reasons and step.of(Source.WORDS):
                shares.give_whole(Reason.WORDS, _sent_by_user(step), limit)

    def _keep_reports_and_errors(self) -> None:
        """Keep sub-agents' reports, texts that the user may have typed, failed commands and the mode."""
        give, steps = self._shares.give, self._steps
        reports = state.reports(steps)
        give(Reason.REPORT, reports, self._up_to(_QUARTER), _FEW_PARAGRAPHS)
        give(Reason.REPORT, reports[:1], self._up_to(_QUARTER))
        limit = self._up_to(_QUARTER)
        give(Reason.WORDS, _pieces(reversed(steps), Source.UNSURE), self._up_to(_QUARTER / 2), _FEW_LINES)
        give(Reason.ERROR, state.failed_commands(steps)[:_FAILED_COMMANDS], limit, _FEW_LINES)
        give(Reason.STATE, state.modes(steps)[:1], limit)

    # What is left

    def keep_the_working_set(self) -> None:
        """Keep the files that the task works on, which an edit must quote, and then earlier steps.

        These texts bring the next cut nearer, so they get only a part of the free room.
        """
        shares, files, comfortable = self._shares, self._files, self._room.comfortable
        newest = shares.weight(self._newest)
        share = min((comfortable - shares.used + newest) // 2, _WORKING_SET + comfortable // 8) - newest
        limit = min(shares.used + share, self._leaving_room_for(_STEPS_BETWEEN_CUTS))
        half = self._up_to(_HALF)
        for fetch in self.fetches:
            shares.give_whole(Reason.RECENT, fetches.fetched(files, fetch), half)
        for path in state.named(list(reversed(files.views)), self._requests):
            shares.give_whole(Reason.RECENT, files.pieces(path), half)
        views = (view.pieces for view in state.being_edited(self._steps, files))
        earlier = (step.pieces for step in reversed(self._steps[-_EARLIER_STEPS:]))
        for pieces in (*views, *filter(files.outdated.keys().isdisjoint, earlier)):
            # Weighing takes time, so a text that is plainly too long is passed over.
            if sum(len(piece.text) for piece in pieces) < _MOST_CHARACTERS * (limit - shares.used):
                shares.give_whole(Reason.RECENT, pieces, limit)

    def fill_with_earlier_steps(self) -> None:
        """Fill the room, for a transcript that is to be summarised. No cut follows such a request.

        A summary must tell what was done, and needs little of what was read, so calls and replies go first.
        """
        shares, limit = self._shares, self._up_to(_THREE_QUARTERS)
        for piece in _pieces(reversed(self._steps), Source.CALL, Source.REPLY):
            shares.give(Reason.RECENT, [piece], limit, _FEW_PARAGRAPHS)
        results = _pieces(reversed(self._steps), Source.OUTPUT)
        shares.give(Reason.RECENT, results, self._room.comfortable, _FEW_PARAGRAPHS)


def _pieces(steps: Iterable[Step], *sources: Source) -> list[Piece]:
    return [piece for step in steps for piece in reversed(step.of(*sources))]


def _sent_by_user(step: Step) -> list[Piece]:
    return _pieces([step], Source.WORDS, Source.UNSURE, Source.MEDIA)
