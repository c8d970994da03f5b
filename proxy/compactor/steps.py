"""A history as the planner sees it: steps, their pieces, and which pieces stay or go together.

A step's head is the assistant's turn with the results of its calls, and its tail is what the user or the
agent said after that. A call stays whole or goes with its result, and a head with no call left goes too.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from statistics import median_low

from proxy.compactor import clip
from proxy.history.authors import Piece, Source, read_pieces
from proxy.history.calls import ToolCall
from proxy.history.timeline import Timeline
from proxy.history.view import CALLS, Kind, Role

SENTENCE = 40  # a piece this light costs little more than its marker
_LIGHT = 120  # a call this light stays whenever its step does
_LIGHT_CALLS = 8  # of one step


@dataclass(eq=False)
class Step:
    timeline: Timeline
    positions: range
    pieces: list[Piece]

    def of(self, *sources: Source) -> list[Piece]:
        """Return the pieces that have one of these sources."""
        return [piece for piece in self.pieces if piece.source in sources]

    @cached_property
    def calls(self) -> dict[Piece, ToolCall]:
        made = (piece for piece in self.pieces if piece.source is Source.CALL or piece.part.kind in CALLS)
        return {piece: ToolCall(piece.part.tool, piece.text) for piece in made}

    @cached_property
    def results(self) -> dict[Piece | None, list[Piece]]:
        """The pieces that each call brought in. Those that came with no call are under None."""
        found = defaultdict(list)
        for piece in self.of(Source.OUTPUT, Source.WORDS, Source.UNSURE, Source.MEDIA, Source.RULES):
            found[piece.call].append(piece)
        return found

    @cached_property
    def weight(self) -> int:
        return self.timeline.weight_of(self.positions)

    @cached_property
    def weights(self) -> dict[Piece, int]:
        """The weight of each piece's own text or medium. A piece that can't be edited counts in `frames`."""
        weigh, media_weight = self.timeline.history.weigh, self.timeline.history.media_weight
        return {
            piece: media_weight(hash(piece.text))
            if piece.source is Source.MEDIA
            else weigh(piece.text) * (piece.source is not Source.FIXED)
            for piece in self.pieces
        }

    @cached_property
    def frames(self) -> dict[Piece, int]:
        """Each piece's share of what its entry weighs beside the texts."""
        frames: dict[Piece, int] = {}
        for position, group in groupby(self.pieces, lambda piece: piece.position):
            pieces = list(group)
            rest = self.timeline.entries[position].weight - sum(map(self.weights.__getitem__, pieces))
            frames |= dict.fromkeys(pieces, -(-rest // len(pieces)))
        return frames

    def least(self, piece: Piece) -> int:
        """Return the weight that a piece keeps if no need gives it more."""
        weight = self.weights[piece]
        if piece.source in (Source.NOTICE, Source.BOILERPLATE, Source.REASONING):
            return 0  # an outdated notice must not outlive the one that ended it, however short it is
        if weight <= SENTENCE or piece.source is Source.CALL:
            return weight
        if piece.source is not Source.REPLY:
            return 0
        if piece in self._openings:
            return self._openings[piece]
        # Templates that want a reply between a result and the user's words get a marker for mere code.
        return 0 if weight > _LIGHT and not self.calls and self.timeline.has_calls else weight

    @cached_property
    def _openings(self) -> dict[Piece, int]:
        """The weight of the opening sentence of each reply that has one."""
        openings = {piece: clip.opening(piece.text) for piece in self.of(Source.REPLY)}
        return {piece: self.timeline.history.weigh(text) for piece, text in openings.items() if text}

    def groups(self, piece: Piece | None) -> list[list[Piece]]:
        """Return the groups of pieces that must stay if this piece does, or for None, if the step does."""
        tail, head, of_calls = self._groups
        own = of_calls.get(piece) if piece else None
        if own:
            return [tail, *head, own]
        return [tail, *head] if self._has_light_head else [tail]

    def is_in_head(self, piece: Piece) -> bool:
        return piece in self._groups[2]

    @cached_property
    def _has_light_head(self) -> bool:
        head = self._groups[1]
        return all(self.least(piece) <= _LIGHT for group in head for piece in group)

    @cached_property
    def _groups(self) -> tuple[list[Piece], list[list[Piece]], dict[Piece, list[Piece]]]:
        """The tail, the groups that make up the smallest head, and the group of each piece of the head."""
        native = [piece for piece in self.calls if piece.part.kind in CALLS]
        are_separable = len({call.part.call_id for call in native if call.part.path}) == len(native)
        tail: list[Piece] = []
        shared: list[Piece] = []
        groups: dict[Piece | None, list[Piece]] = {call: [] for call in native if are_separable}
        of_piece = {}
        for piece in self.pieces:
            role, part = self.timeline.entries[piece.position].role, piece.part
            is_result = role is Role.TOOL and (part.kind is not Kind.TEXT or bool(part.call_id))
            if role is Role.ASSISTANT or is_result:
                of_piece[piece] = groups.get(piece.call if is_result else piece, shared)
            of_piece.get(piece, tail).append(piece)
        light = [call for call in native[:_LIGHT_CALLS] if self.weights[call] <= _LIGHT]
        least = light or sorted(native, key=self.weights.__getitem__)[:1]
        return tail, [shared, *(groups[call] for call in least if are_separable)], of_piece


def read_steps(timeline: Timeline) -> list[Step]:
    """Return the steps that the provider reads, which are those from its own latest compaction on."""
    steps = [Step(timeline, *read) for read in zip(timeline.steps, read_pieces(timeline), strict=True)]
    first = [n for n, step in enumerate(steps) if any(p.part.kind is Kind.SUMMARY for p in step.pieces)]
    return steps[first[-1] :] if first else steps


def typical_step(timeline: Timeline) -> int:
    """Return the median weight of the latest steps."""
    return median_low(map(timeline.weight_of, timeline.steps[-20:] or [range(0)]))
