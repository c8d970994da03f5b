"""A cut while it is being planned: which steps stay, and how much of each piece."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from proxy.compactor import clip
from proxy.compactor.clip import Gap, Page
from proxy.compactor.cut import KeptStep, Place, Reason
from proxy.compactor.files import Files
from proxy.compactor.steps import Step
from proxy.history import markers
from proxy.history.authors import Piece, Source
from proxy.history.view import Role

WHOLE = 1 << 40  # a size or a limit that nothing reaches
GAP = 32  # the weight of the shortest record of a gap
_MARKER, _PAGE_MARKERS = 12, 100  # the weights of a short marker, and of the markers around a page
_LEAST_USEFUL = 80  # the least weight to which it is worth shortening a text
_INDIVISIBLE = (Source.CALL, Source.REASONING, Source.MEDIA, Source.FIXED)
_MARKERS = {
    Source.REASONING: "",
    Source.MEDIA: markers.NO_MEDIUM,
    Source.NOTICE: markers.NO_NOTICE,
    Source.BOILERPLATE: markers.NO_NOTICE,
}


class Shares:
    """The weight that each piece keeps. Shares only grow, and `used` is their total with the markers."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps, self.files, self.used = steps, Files(steps), 0
        self.reasons: dict[Step, Reason] = {}
        """The strongest reason for each step that stays."""
        self.pages: Mapping[Piece, Page] = {}
        self._sizes: dict[Piece, int] = {}
        """The weight that is kept of each piece that stays."""
        self._step_of = {piece: step for step in steps for piece in step.pieces}
        self._numbers = {step: number for number, step in enumerate(steps)}

    def weight(self, step: Step) -> int:
        pieces = step.pieces if step in self.reasons else ()
        return sum(self._cost(piece, self._sizes[piece]) for piece in pieces if piece in self._sizes)

    def is_whole(self, piece: Piece) -> bool:
        return self._sizes.get(piece, -1) >= self._weight(piece)

    def cost_of_whole(self, pieces: Iterable[Piece]) -> int:
        """Return the weight that keeping these pieces whole would add, with any text that they point at."""
        return self._added(self._with_groups(dict.fromkeys(self.with_targets(pieces), WHOLE)))

    def with_targets(self, pieces: Iterable[Piece]) -> list[Piece]:
        """Return the pieces, with the earlier text that any stub among them points at."""
        return [each for piece in pieces for each in (*self.files.stubs.get(piece, ()), piece)]

    def keep(self, reason: Reason, step: Step) -> None:
        """Keep the least of a step, whatever it costs."""
        least = {piece: self._least(piece) for group in step.groups(None) for piece in group}
        self._take(reason, {piece: size for piece, size in least.items() if piece not in self._sizes}, [step])

    def keep_whole(self, piece: Piece) -> None:
        """Keep a piece of the newest step whole if its call stays, whatever it costs or points at."""
        if piece in self._sizes:
            self._take(Reason.NEWEST, {piece: self._weight(piece)})

    def give_whole(self, reason: Reason, pieces: Iterable[Piece], limit: int) -> bool:
        """Keep all of these pieces whole if the total stays within the limit, or else none of them."""
        pieces = list(pieces)
        if self.used + (cost := self.cost_of_whole(pieces)) > limit and cost > 0:
            return False
        targets = [target for piece in pieces for target in self.files.stubs.get(piece, ())]
        for why, some in ((min(reason, Reason.FILE), targets), (reason, pieces)):
            self._take(why, self._with_groups(dict.fromkeys(some, WHOLE)))
        return True

    def give(self, reason: Reason, pieces: Iterable[Piece], limit: int, most: int = WHOLE) -> bool:
        """Keep up to `most` of each piece in turn. Return False at the first that has too little room."""
        for piece in pieces:
            is_divisible = piece.source not in _INDIVISIBLE
            is_short = not is_divisible or self._weight(piece) <= most + _MARKER
            if is_short and self.give_whole(reason, [piece], limit):
                continue
            least = self._with_groups({piece: 1})
            size = min(most, limit - self.used - self._added(least) + least[piece])
            if most <= self._sizes.get(piece, -1):
                continue
            is_too_little = size < max(min(most, _LEAST_USEFUL), least[piece])
            if not is_divisible or piece in self.files.stubs or is_too_little:
                return False
            self._take(reason, self._with_groups({piece: size}))
        return True

    def kept(self, step: Step) -> KeptStep:
        """Turn a step's shares into the gaps that a cut makes in it."""
        gaps: defaultdict[Place, list[Gap]] = defaultdict(list)
        for piece in step.pieces:
            if piece in self._sizes and not self.is_whole(piece):
                found = self._gaps(piece, self._sizes[piece])
                gaps[piece.place] += (Gap(piece.start + a, piece.start + b, marker) for a, b, marker in found)
        absent = [piece for piece in step.pieces if piece not in self._sizes]
        present = {piece.position for piece in step.pieces if piece in self._sizes}
        gone = {piece.position for piece in absent} - present
        if absent and not any(step.is_in_head(piece) and piece in self._sizes for piece in step.pieces):
            gone |= {at for at in step.positions if step.timeline.entries[at].role is Role.ASSISTANT}
        return KeptStep(
            start=step.positions.start,
            stop=step.positions.stop,
            reason=self.reasons[step],
            weight=self.weight(step),
            gaps={place: clip.joined(found) for place, found in gaps.items() if found},
            gone=frozenset(gone),
            gone_parts=frozenset(piece.place for piece in absent if piece.position in present),
        )

    def _gaps(self, piece: Piece, size: int) -> list[Gap]:
        text, weight, weigh = piece.text, self._weight(piece), self.steps[0].timeline.history.weigh
        if not size and piece in self.pages:
            return [Gap(0, len(text), markers.NO_ROOM)]
        if not size:
            return [Gap(0, len(text), _MARKERS.get(piece.source, markers.LEFT_OUT))]
        if piece.source is Source.REPLY:
            return clip.gaps_in_reply(text, weight, size, weigh)
        return clip.gaps_in(text, weight, size, weigh, self.pages.get(piece))

    def _with_groups(self, wanted: dict[Piece, int]) -> dict[Piece, int]:
        """Return the new sizes of these pieces, and of the pieces that must stay with them."""
        sizes: dict[Piece, int] = {}
        for piece in wanted:
            for group in self._step_of[piece].groups(piece):
                if group and group[0] not in self._sizes and group[0] not in sizes:
                    sizes |= {each: self._least(each) for each in group}
        for piece, size in wanted.items():
            sizes[piece] = max(min(size, self._weight(piece)), sizes.get(piece, 0), self._sizes.get(piece, 0))
        return sizes

    def _added(self, sizes: dict[Piece, int], steps: Iterable[Step] = ()) -> int:
        """Return the weight that these sizes and these steps would add to the total."""
        added = sum(self._cost(piece, size) for piece, size in sizes.items())
        added -= sum(self._cost(piece, self._sizes[piece]) for piece in sizes if piece in self._sizes)
        new = {step for step in (*steps, *map(self._step_of.__getitem__, sizes)) if step not in self.reasons}
        for step in new:  # a step that stays splits a gap in two, shortens one, or closes one
            before, after = (self.steps[self._numbers[step] + side :][:1] for side in (-1, 1))
            added += GAP * (1 - any(one in self.reasons or one in new for one in before))
            added -= GAP * any(one in self.reasons for one in after)
        return added

    def _take(self, reason: Reason, sizes: dict[Piece, int], steps: Iterable[Step] = ()) -> None:
        self.used += self._added(sizes, steps)
        self._sizes |= sizes
        for step in (*steps, *map(self._step_of.__getitem__, sizes)):
            self.reasons[step] = min(reason, self.reasons.get(step, reason))

    def _least(self, piece: Piece) -> int:
        """Return the least weight of a piece. A stub has none, as it stays only with what it points at."""
        return 0 if piece in self.files.stubs else self._step_of[piece].least(piece)

    def _weight(self, piece: Piece) -> int:
        return self._step_of[piece].weights[piece]

    def _cost(self, piece: Piece, size: int) -> int:
        has_marker = size < self._weight(piece) and piece.source not in (Source.REPLY, Source.REASONING)
        marker = (_PAGE_MARKERS if size else 2 * _MARKER) if piece in self.pages else _MARKER
        return self._step_of[piece].frames[piece] + size + marker * has_marker
