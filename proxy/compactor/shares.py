"""A cut while it is being planned: which steps stay, and how much of each piece."""

from collections.abc import Iterable

from proxy.compactor.cut import KeptStep, Reason
from proxy.compactor.steps import Step
from proxy.history.authors import Piece, Source

WHOLE = 1 << 40
MARKER = 8  # the weight of a marker that only counts steps
_LEAST_USEFUL = 80


class Shares:
    def __init__(self, steps: list[Step], space: int) -> None:
        self.steps, self.space, self.used = steps, space, 0
        self.reasons: dict[Step, Reason] = {}
        self._sizes: dict[Piece, int] = {}
        self._step_of = {piece: step for step in steps for piece in step.pieces}

    def left(self, share: float) -> int:
        """A share of the room that is left, reckoned as if the newest step took none: it will soon be old."""
        free = self.space - self.used
        return int(min(share * (free + self.weight(self.steps[-1])), free))

    def weight(self, step: Step) -> int:
        return step.weight_at(self._sizes) + MARKER if step in self.reasons else 0

    def cost_of_whole(self, pieces: Iterable[Piece]) -> int:
        """What it would cost to have these pieces whole."""
        return sum(self._step_of[piece].weights[piece] - self._cost(piece) for piece in pieces)

    def kept(self, step: Step) -> KeptStep:
        span, sizes = step.positions, self._sizes
        return KeptStep(span.start, span.stop, self.reasons[step], step.weight_at(sizes), step.gaps_at(sizes))

    def keep(self, reason: Reason, steps: Iterable[Step]) -> None:
        for step in steps:
            self.used += self._base_cost(step)
            self.reasons[step] = min(reason, self.reasons.get(step, reason))

    def give(self, reason: Reason, pieces: Iterable[Piece], allowance: int, most: int = WHOLE) -> bool:
        """Keep up to `most` of each piece in turn. Stops, with False, at one that has too little room."""
        limit = self.used + allowance
        for piece in pieces:
            step, had = self._step_of[piece], self._cost(piece)
            room, size = limit - self.used + had - self._base_cost(step), min(step.weights[piece], most)
            if step.cost(piece, size) > (max(room, had) if step in self.reasons else room):
                size = room - (step.cost(piece, room) - room)
                if size < _LEAST_USEFUL or piece.source is Source.MEDIA:
                    return False
            self.keep(reason, [step])
            if step.cost(piece, size) >= had and size > self._sizes.get(piece, -1):
                self.used += step.cost(piece, size) - had
                self._sizes[piece] = size
        return True

    def give_whole(self, reason: Reason, groups: Iterable[list[Piece]], allowance: int) -> None:
        """Keep each group of one step's pieces whole, and pass over those that don't fit."""
        limit = self.used + allowance
        for pieces in filter(None, groups):
            if self.used + self._base_cost(self._step_of[pieces[0]]) + self.cost_of_whole(pieces) <= limit:
                self.give(reason, pieces, WHOLE)

    def trim_evenly(self, step: Step, allowance: int) -> None:
        """Cut a step's largest pieces down to one level, but spare the last if there is room for it."""
        limit, pieces = self.used + allowance, sorted(step.weights, key=step.weights.__getitem__)
        last = [one for one in pieces if one.position == step.positions[-1] and one.source is not Source.CALL]
        self.give(Reason.NEWEST, pieces, allowance, _LEAST_USEFUL)
        self.give_whole(Reason.NEWEST, [last], limit - self.used)
        for count, piece in zip(range(len(pieces), 0, -1), pieces, strict=True):
            self.give(Reason.NEWEST, [piece], (limit - self.used) // count)

    def _base_cost(self, step: Step) -> int:
        """What it costs to have a step at all."""
        return 0 if step in self.reasons else step.least_weight + MARKER

    def _cost(self, piece: Piece) -> int:
        step = self._step_of[piece]
        return step.cost(piece, self._sizes.get(piece, step.least(piece)))
