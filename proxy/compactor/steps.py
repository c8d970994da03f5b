"""A history as the planner sees it: steps, their pieces, and what it costs to keep them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low

from proxy.compactor import clip
from proxy.compactor.clip import Span
from proxy.compactor.cut import Place
from proxy.history.authors import Piece, Source, read_pieces
from proxy.history.calls import ToolCall
from proxy.history.thread import Thread
from proxy.history.view import Kind

_MARK_WEIGHT = 4
SENTENCE = 30  # a piece this light costs little more than its mark
_SHORT_CALL = 100


@dataclass(eq=False)
class Step:
    thread: Thread
    positions: range
    pieces: list[Piece]

    def of(self, *sources: Source) -> list[Piece]:
        return [piece for piece in self.pieces if piece.source in sources]

    @cached_property
    def calls(self) -> dict[Piece, ToolCall]:
        return {piece: ToolCall(piece.part.tool, piece.text) for piece in self.of(Source.CALL)}

    @cached_property
    def weight(self) -> int:
        return self.thread.weight_of(self.positions)

    @cached_property
    def weights(self) -> dict[Piece, int]:
        weigh, media_weight = self.thread.history.weigh, self.thread.history.media_weight
        editable = (piece for piece in self.pieces if piece.source is not Source.FIXED)
        return {
            piece: media_weight(hash(piece.text)) if piece.source is Source.MEDIA else weigh(piece.text)
            for piece in editable
        }

    @cached_property
    def least_weight(self) -> int:
        return self.weight_at({})

    @cached_property
    def results(self) -> dict[Piece | None, list[Piece]]:
        """All that each call brought in, and under None what came with no call."""
        found = defaultdict(list)
        for piece in self.of(Source.OUTPUT, Source.WORDS, Source.UNSURE, Source.MEDIA, Source.RULES):
            found[piece.call].append(piece)
        return found

    def least(self, piece: Piece) -> int:
        """The weight that a piece keeps if no need gives it more, in a step that stays."""
        weight = self.weights[piece]
        if piece.source is Source.CALL:
            return weight if weight < 2 * _SHORT_CALL else _SHORT_CALL
        if piece.source in (Source.NOTICE, Source.BOILERPLATE):
            return 0  # an outdated notice must not outlive the one that ended it, however short it is
        if piece.source is Source.REPLY and any(self.results):
            return min(weight, SENTENCE)
        return weight if weight <= SENTENCE + 20 * (piece.source is Source.OUTPUT) else 0

    def cost(self, piece: Piece, size: int) -> int:
        mark = 24 if piece.source is Source.CALL else _MARK_WEIGHT if size < 250 else 3 * _MARK_WEIGHT
        return min(size + mark, self.weights[piece])

    def weight_at(self, sizes: Mapping[Piece, int]) -> int:
        return self.weight - sum(
            weight - self.cost(piece, sizes.get(piece, self.least(piece)))
            for piece, weight in self.weights.items()
        )

    def gaps_at(self, sizes: Mapping[Piece, int]) -> dict[Place, tuple[Span, ...]]:
        gaps: defaultdict[Place, list[Span]] = defaultdict(list)
        for piece, weight in self.weights.items():
            size, place = sizes.get(piece, self.least(piece)), (piece.position, piece.number)
            if self.cost(piece, size) == weight and (size or piece.source is not Source.NOTICE):
                continue
            if piece.source is Source.CALL and piece.part.kind is not Kind.TEXT:
                start, stop = len(piece.text) * size // weight, len(piece.text)
            else:
                gap = clip.gap_in_reply if piece.source is Source.REPLY else clip.gap_in
                start, stop = gap(piece.text, weight, size, self.thread.history.weigh)
            gaps[place].append((piece.start + start, piece.start + stop))
        return {place: clip.joined(spans) for place, spans in gaps.items()}


def read_steps(thread: Thread) -> list[Step]:
    """The steps that the provider reads: those from its own latest compaction on."""
    steps = [Step(thread, *read) for read in zip(thread.steps, read_pieces(thread), strict=True)]
    first = [n for n, step in enumerate(steps) if any(p.part.kind is Kind.SUMMARY for p in step.pieces)]
    return steps[first[-1] :] if first else steps


def typical_step(thread: Thread) -> int:
    """The median weight of the latest steps."""
    return median_low(map(thread.weight_of, thread.steps[-20:] or [range(0)]))
