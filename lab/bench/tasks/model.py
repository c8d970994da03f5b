"""The scripted model that does a task from its prompt alone."""

from pathlib import Path

from lab.bench.tasks.files import lines_in, text_of
from lab.bench.tasks.tasks import CHECK, FAILED, PASSED, Task, rewritten
from lab.bench.tasks.view import View, written
from lab.clients.task import is_side_request
from lab.clients.tools import Tools
from lab.markup import MARKUPS, Turn, after
from lab.sdk import Call

TEMPLATE = "glm4_7"
"""The chat template. GLM's accepts the system messages that Claude Code sends in mid-conversation."""
_MOST_TURNS = 32
_MOST_WRITES = 4
_MARKUP = MARKUPS[TEMPLATE]
_THOUGHT = "I will take the next step."
_CHANGING = "I am making a change, and will check it next."


class Model:
    """The script.

    Besides its prompt, it knows only whether it has made the task's slip and when to give up.
    """

    def __init__(self, task: Task, tools: Tools, folder: Path) -> None:
        self._task, self._tools, self._folder = task, tools, folder
        self._has_slipped = False
        self._writes = 0
        self.turns = 0
        """The number of replies that the model began, summaries included. A continued reply counts once."""

    def __call__(self, prompt: str) -> str:
        conversation, begun = _MARKUP.split(prompt)
        if is_side_request(conversation):
            self.turns += bool(lines_in(conversation))  # A request for a title holds none.
            return _MARKUP.go_on(begun, Turn(_THOUGHT, self._summary(conversation)))
        self.turns += _THOUGHT not in begun
        if f"{_MARKUP.call_opening}{self._tools.names[1]}" in begun:
            return self._finish_write(conversation, begun)
        return _MARKUP.go_on(begun, self._turn(conversation))

    def _finish_write(self, conversation: str, begun: str) -> str:
        """Go on with a write that has begun, using only the lines that are still in the prompt."""
        view = self._view(conversation + begun)
        opened = begun[begun.index(_MARKUP.call_opening) :]
        if (rest := after(opened, _MARKUP.call(rewritten(view)))) is not None:
            return rest
        # The line that it was writing is out of sight, so it leaves that one unfinished.
        last = max((line.number for line in lines_in(begun)), default=0)
        lines = text_of(line.renamed() for line in view.lines("north") if line.number > last + 1)
        ending = _MARKUP.call(self._tools.write(view.path("north"), "\0")).partition("\0")[2]
        return f"\n{lines}{ending}"

    def _turn(self, conversation: str) -> Turn:
        if self._task.goal not in conversation:
            return Turn(_THOUGHT, "I do not know what the task is.")
        if PASSED in conversation:
            return Turn(_THOUGHT, "The task is done.")
        if self.turns > _MOST_TURNS or self._writes > _MOST_WRITES:
            return Turn(_THOUGHT, "I give up.")
        if _has_unchecked_change(conversation):
            return Turn(_THOUGHT, calls=[self._tools.bash(CHECK)])
        view = self._view(conversation)
        hasty = None if self._has_slipped else self._task.hasty_call(view)
        self._has_slipped |= hasty is not None
        call = hasty or self._task.next_call(view)
        self._writes += call.name == self._tools.names[1]
        return Turn(_THOUGHT, _CHANGING if self._changes(call) else written(view.new_notes), [call])

    def _changes(self, call: Call) -> bool:
        return call.name != self._tools.names[0] and call != self._tools.bash(CHECK)

    def _summary(self, conversation: str) -> str:
        """Return a faultless summary: the task, every note, and what the text in the prompt has shown."""
        if self._task.goal not in conversation:
            return "The user's task is not shown."
        view = self._view(conversation)
        self._task.next_call(view)
        state = PASSED if PASSED in conversation else _CHANGING * _has_unchecked_change(conversation)
        return f"<summary>The user asked: {self._task.words}\n{written(view.notes)}\n{state}</summary>"

    def _view(self, text: str) -> View:
        lengths = {name: len(lines) for name, lines in self._task.files.items()}
        return View(text.replace(self._task.words, ""), lengths, self._tools, self._folder)


def _has_unchecked_change(conversation: str) -> bool:
    """Return whether a change was made since the last failed check.

    An announcement with no call after it is not a change.
    """
    announced = conversation.rfind(_CHANGING)
    was_made = not conversation.startswith("<|user|>", announced + len(_CHANGING))
    return was_made and announced > conversation.rfind(FAILED)
