"""The ledger of a cut that is being planned: which steps stay, and how much of each piece."""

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
        """A share of the room that is left. The newest step will soon be old, and must not sway the rest."""
        free = self.space - self.used
        return int(min(share * (free + self.weight(self.steps[-1])), free))

    def weight(self, step: Step) -> int:
        return step.weight_at(self._sizes) + MARKER if step in self.reasons else 0

    def lack(self, pieces: Iterable[Piece]) -> int:
        """What it would cost to have these pieces, of steps that stay, whole."""
        return sum(self._step_of[piece].weights[piece] - self._cost(piece) for piece in pieces)

    def kept(self, step: Step) -> KeptStep:
        span, sizes = step.positions, self._sizes
        return KeptStep(span.start, span.stop, self.reasons[step], step.weight_at(sizes), step.gaps_at(sizes))

    def keep(self, step: Step, reason: Reason) -> None:
        if step not in self.reasons:
            self.used += step.weight_at({}) + MARKER
        self.reasons[step] = min(reason, self.reasons.get(step, reason))

    def give(
        self,
        reason: Reason,
        pieces: Iterable[Piece],
        allowance: int,
        most: int = WHOLE,
        least: int = _LEAST_USEFUL,
    ) -> bool:
        """Let each piece in turn have up to `most`. Stop at one that can't have even `least`, and say so."""
        limit = self.used + allowance
        for piece in pieces:
            step, had = self._step_of[piece], self._cost(piece)
            room = limit - self.used + had - (0 if step in self.reasons else step.weight_at({}) + MARKER)
            size = min(step.weights[piece], most)
            if step.cost(piece, size) > max(room, had * (step in self.reasons)):
                size = room - (step.cost(piece, room) - room)
                if size < least or piece.source is Source.MEDIA:
                    return False
            self.keep(step, reason)
            if step.cost(piece, size) >= had and size > self._sizes.get(piece, -1):
                self.used += step.cost(piece, size) - had
                self._sizes[piece] = size
        return True

    def level(self, step: Step, allowance: int) -> None:
        """Cut a step's largest pieces down to one level, but spare the last if there is room for it."""
        limit, pieces = self.used + allowance, sorted(step.weights, key=step.weights.__getitem__)
        last = [one for one in pieces if one.position == step.positions[-1] and one.source is not Source.CALL]
        self.give(Reason.NEWEST, pieces, allowance, _LEAST_USEFUL)
        self.give(Reason.NEWEST, last, limit - self.used, least=WHOLE)
        for count, piece in zip(range(len(pieces), 0, -1), pieces, strict=True):
            self.give(Reason.NEWEST, [piece], (limit - self.used) // count)

    def _cost(self, piece: Piece) -> int:
        step = self._step_of[piece]
        return step.cost(piece, self._sizes.get(piece, step.least(piece)))
