"""The shape of a history: its opening, its attached files, and the steps that follow.

    system prompt | opening | step | step | … | newest step

A step starts where the assistant takes its turn, and holds its calls, their results and whatever the user
said next. So the opening followed by any later run of steps keeps the order of roles that the whole history
had, which is why a chat template that accepts the one accepts the other.
"""

from functools import cached_property
from itertools import takewhile

from proxy.history.view import Entry, History, Role, Voice
from proxy.history.voices import attachments, is_output

_OPENING_MESSAGES = 4  # Codex opens with three: project rules, environment, task
_PREAMBLE_ENTRIES = 16  # aider's examples and repository map


class Thread:
    """The entries after the opening, less attached files, which their agent moves and rewrites at will.

    A position counts entries of the thread; an index counts entries of the history.
    """

    def __init__(self, history: History) -> None:
        self.history = history
        self.opening = range(history.start, _end_of_opening(history))
        self.attachments = attachments(history.entries, self.opening.stop)
        self.indices = list(range(self.opening.stop, len(history.entries)))
        for index in reversed(self.attachments):
            position = index - self.opening.stop
            del self.indices[position : position + 2]  # the files, and the nod that follows them
        self.entries = [history.entries[index] for index in self.indices]
        self.marks = _marks(self.entries)
        """`marks[n]` identifies the text of the first n positions."""

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def opening_words(self) -> list[int]:
        """The indices of the user's messages in the opening."""
        return [index for index in self.opening if self.history.entries[index].role is Role.USER]

    @cached_property
    def opening_digest(self) -> int:
        return hash(tuple(self.history.entries[index].digest for index in self.opening_words))

    @cached_property
    def head_digest(self) -> int:
        """Identifies all that comes before the thread."""
        history = self.history
        return hash(
            tuple(
                entry.digest
                for entry in (history.tools, *history.system, *history.entries[: self.opening.stop])
            )
        )

    @cached_property
    def settled(self) -> int:
        """The position after the assistant's last entry. Clients may yet edit what follows it."""
        turns = (at + 1 for at in reversed(range(len(self))) if self.entries[at].role is Role.ASSISTANT)
        return next(turns, 0)

    @cached_property
    def steps(self) -> list[int]:
        """The positions at which steps start: the only places where a history may be cut."""
        starts = [0]
        open_calls: dict[str, int] = {}
        for position, entry in enumerate(self.entries):
            if position and self._starts_step(position):
                starts.append(position)
            open_calls.update(dict.fromkeys(entry.calls, position))
            for call_id in entry.results:
                called_at = open_calls.pop(call_id, position)
                while starts[-1] > called_at:  # a late result ties its step to its call's
                    starts.pop()
        return starts

    def can_start_at(self, position: int) -> bool:
        return position == 0 or (position < len(self) and self._starts_step(position))

    def _starts_step(self, position: int) -> bool:
        before, role = self.entries[position - 1].role, self.entries[position].role
        if role is Role.ASSISTANT:
            return before is not Role.ASSISTANT
        # A long run of user messages can be cut too, as its template evidently allows such runs.
        run = self.entries[max(position - _OPENING_MESSAGES, 0) : position + 1]
        return len(run) > _OPENING_MESSAGES and all(entry.role is Role.USER for entry in run)

    @cached_property
    def pinned_weight(self) -> int:
        """Of the opening and the attached files."""
        files = (index + nod for index in self.attachments for nod in (0, 1))
        return sum(self.history.entries[index].weight for index in (*self.opening, *files))

    @cached_property
    def latest_words_weight(self) -> int:
        """Of the user's last message, unless that is in the opening."""
        users = (index for index in reversed(self.indices) if self.history.entries[index].role is Role.USER)
        latest = next((index for index in users if not is_output(self.history, index)), None)
        return 0 if latest is None else self.history.entries[latest].weight

    @cached_property
    def task(self) -> int | None:
        """The position of the task, if the opening is only a preamble that the agent nodded to itself."""
        nods = [at for at, entry in enumerate(self.entries[:_PREAMBLE_ENTRIES]) if entry.voice is Voice.NOD]
        return next((at + 1 for at in nods if at + 2 not in nods), None)


def _marks(entries: list[Entry]) -> list[int]:
    mark = 0
    return [mark] + [mark := hash((mark, entry.digest)) for entry in entries]


def _end_of_opening(history: History) -> int:
    """The index after the first run of user and system messages, or the start if the user doesn't open."""
    entries, first = history.entries, history.start
    if first < len(entries) and entries[first].role is Role.ASSISTANT and not entries[first].calls:
        first += 1  # a greeting
    roles = (entry.role for entry in entries[first : first + _OPENING_MESSAGES])
    run = list(takewhile(lambda role: role in (Role.USER, Role.SYSTEM), roles))
    return first + len(run) if Role.USER in run else history.start
