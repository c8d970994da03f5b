"""The scripted model of the faulty task. It learns from its prompt which move is due, and makes it."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from lab import faults
from lab.clients.faulty.steps import BROKEN, DUE, LONG_REPLY_TOKENS, READING, TASK, THOUGHT, Move
from lab.clients.task import is_side_request
from lab.clients.tools import Tools
from lab.markup import Markup, Turn
from lab.sdk import Call

_MOST_PAGES = 20
# Past these bounds the model gives up on a move, as a user would stop an agent that goes round and round.
_MOST_REPLIES = 25
_MOST_LONG_REPLIES = 5
_LONG_CHARACTERS = 20_000


class Model:
    """The script. Besides its prompt, it knows only which slips it has made and how often it has tried."""

    def __init__(
        self, moves: Sequence[Move], tools: Tools, markup: Markup, window: int, count: Callable[[str], int]
    ) -> None:
        self._moves = moves
        self._tools = tools
        self._markup = markup
        self._window = window
        self._count = count
        self._sizes: list[list[int]] = [[] for _ in moves]
        self.committed: set[int] = set()
        """The numbers of the moves in which the model has committed its fault."""

    def __call__(self, prompt: str) -> str:
        markup = self._markup
        conversation, begun = markup.split(prompt)
        if is_side_request(conversation):
            return markup.go_on(begun, Turn(THOUGHT, f"<summary>The user asked: {TASK}</summary>"))
        number = max(map(int, re.findall(DUE.format(r"(\d+)"), conversation)), default=None)
        if number is None:
            return markup.go_on(begun, Turn(THOUGHT, calls=[self._tools.bash("cat due.txt")]))
        if number == len(self._moves):
            return markup.go_on(begun, Turn(THOUGHT, "The job is done."))
        sizes = self._sizes[number]
        if len(sizes) > _MOST_REPLIES or sum(size > _LONG_CHARACTERS for size in sizes) > _MOST_LONG_REPLIES:
            return markup.go_on(begun, Turn(THOUGHT, "I give up."))
        reply = self._make(number, conversation, begun)
        sizes.append(len(reply))
        return reply

    def _make(self, number: int, conversation: str, begun: str) -> str:
        move, markup = self._moves[number], self._markup
        last_call = self._tools.bash(f"sh next.sh {number}")
        meant = replace(move.meant, calls=[*move.meant.calls, last_call])
        if move.slip and number not in self.committed:
            self.committed.add(number)
            return faults.slipping(markup, begun, move.slip, meant)
        if move.habit:
            habit = move.habit(last_call)
            results, own_words = (DUE.format(number), BROKEN), markup.write(habit) + markup.write(meant)
            if not faults.is_told_something(conversation + begun, results, own_words):
                self.committed.add(number)
                return markup.go_on(begun, habit)
        if move.fills_the_window and (page := self._next_page(number, conversation)):
            meant = Turn(THOUGHT, calls=[self._tools.bash(f"sh page.sh {page} {number}")])
        if move.uses:
            call = _call_of(*move.uses, conversation)
            meant = Turn(THOUGHT, calls=[call, last_call]) if call else Turn(THOUGHT, "I have no such tool.")
        return markup.go_on(begun, meant)

    def _next_page(self, number: int, conversation: str) -> int | None:
        """Return the next page to read, or None once a long reply no longer fits the window."""
        page = max(map(int, re.findall(READING.format(r"(\d+)", number), conversation)), default=0)
        is_full = self._count(conversation) + LONG_REPLY_TOKENS * 0.9 > self._window
        return None if is_full or page == _MOST_PAGES else page + 1


def _call_of(name_ending: str, argument: str, conversation: str) -> Call | None:
    """Return a call of the tool whose name has this ending.

    The prompt declares each tool in a line of JSON.
    """
    for line in conversation.splitlines():
        if line.startswith('{"') and re.search(rf'"name": "[^"]*{name_ending}"', line):
            declared = json.loads(line)
            function = declared.get("function", declared)
            return Call(function["name"], {function["parameters"]["required"][0]: argument})
    return None
