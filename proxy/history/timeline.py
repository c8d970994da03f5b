"""The shape of a history: the steps that follow the system prompt.

    system prompt | first step | step | … | newest step

A step starts where the assistant takes its turn, and holds its calls, their results and whatever the user
said next. The first step is the user's opening. The first step followed by any of the others therefore keeps
the order of roles, so a chat template that accepts the whole history accepts it after a cut too.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import filterfalse, pairwise, takewhile

from proxy.history.fingerprint import prefix_marks
from proxy.history.view import History, Role

_OPENING_MESSAGES = 4  # Codex opens with three: project rules, environment, task


class Timeline:
    """The entries that a cut may touch: all after the system prompt but attached files and state items.

    A position counts entries of the timeline; an index counts entries of the history.
    """

    def __init__(self, history: History) -> None:
        self.history = history
        self.indices = list(
            filterfalse(history.pinned.__contains__, range(history.start, len(history.entries)))
        )
        self.entries = [history.entries[index] for index in self.indices]

    def __len__(self) -> int:
        return len(self.entries)

    def weight_of(self, positions: range) -> int:
        return sum([entry.weight for entry in self.entries[positions.start : positions.stop]])

    @cached_property
    def prefix_marks(self) -> Sequence[int]:
        """`prefix_marks[n]` identifies the text of the first n positions."""
        return prefix_marks([entry.digest for entry in self.entries])

    @cached_property
    def opening_digest(self) -> int:
        """A hash of what the user said before the assistant's first turn."""
        opening = takewhile(lambda entry: entry.role is not Role.ASSISTANT, self.entries[:_OPENING_MESSAGES])
        return hash(tuple(entry.digest for entry in opening if entry.role is Role.USER))

    @cached_property
    def has_calls(self) -> bool:
        return any(entry.calls for entry in self.entries)

    @cached_property
    def pinned_weight(self) -> int:
        return sum(self.history.entries[index].weight for index in self.history.pinned)

    @cached_property
    def last_reply_end(self) -> int:
        """The position after the assistant's last entry. Clients may yet edit what follows it."""
        turns = (at + 1 for at in reversed(range(len(self))) if self.entries[at].role is Role.ASSISTANT)
        return next(turns, 0)

    @cached_property
    def steps(self) -> list[range]:
        """The positions of each step."""
        starts = [0] if self.entries else []
        open_calls: dict[str, int] = {}
        for position, entry in enumerate(self.entries):
            if position and self._starts_step(position):
                starts.append(position)
            open_calls.update(dict.fromkeys(entry.calls, position))
            for call_id in entry.results:
                called_at = open_calls.pop(call_id, position)
                while starts[-1] > called_at:  # a late result ties its step to its call's
                    starts.pop()
        return [range(start, stop) for start, stop in pairwise([*starts, len(self)])]

    def _starts_step(self, position: int) -> bool:
        before, role = self.entries[position - 1].role, self.entries[position].role
        if role is Role.ASSISTANT:
            return before is not Role.ASSISTANT
        # A long run of user messages can be cut too, as its template evidently allows such runs.
        run = self.entries[max(position - _OPENING_MESSAGES, 0) : position + 1]
        return len(run) > _OPENING_MESSAGES and all(entry.role is Role.USER for entry in run)
