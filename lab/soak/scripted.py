"""Tasks whose replies are known in advance, for a scripted model, and the check of what a client got."""

import random
import re
from dataclasses import dataclass
from itertools import zip_longest

from lab import sdk
from lab.llama import WORDS
from lab.markup import MARKUPS, Turn

_TOOLS = (sdk.tool("write_file", "path", "content"),)
_TASK = re.compile(r"Task (\d+) in (\d+) words")
_SEPARATORS = (*[" "] * 12, ", ", ".\n", ".\n\n", "\n    ", ' "', " <", " é ", " 語 ", " \\ ")


@dataclass(frozen=True)
class Task:
    number: int
    length: int
    """The length of the reply in words. A word and its separator take about two tokens."""

    def question(self, prompt_words: int) -> sdk.Question:
        filler = " ".join(random.Random(self.number).choices(WORDS, k=prompt_words))
        return sdk.Question(f"Task {self.number} in {self.length} words. {filler}", tools=_TOOLS)

    def turn(self, template: str) -> Turn:
        """Return the task's reply.

        The task's number decides whether most of it is thinking, text or a call, so that each kind gets
        interrupted.
        """
        rng, markup = random.Random(f"reply {self.number}"), MARKUPS[template]
        thought, text, content = (
            _prose(rng, self.length if at == self.number % 3 else 12) for at in range(3)
        )
        if not markup.thinks:
            thought, text = "", f"{thought} {text}"
        if self.number % 3 < 2:
            return Turn(thought, f"{text}.")
        call = sdk.Call("write_file", {"path": f"file{self.number}.txt", "content": content})
        return Turn(thought, "" if markup.answer_opening else f"{text}.", [call])

    def fault_in(self, answer: sdk.Answer, template: str) -> str | None:
        """Describe how the answer differs from the script, or return None.

        The server trims the ends of thinking and text, so those are ignored.
        """
        turn = self.turn(template)
        parts = {
            "thinking": (turn.thought, answer.thinking.strip()),
            "text": (turn.text, answer.text.strip()),
            "calls": (repr(list(turn.calls)), repr(list(answer.calls))),
            "ending": ("calls" if turn.calls else "done", str(answer.ending)),
        }
        for name, (meant, got) in parts.items():
            if meant != got:
                same = next(at for at, (a, b) in enumerate(zip_longest(meant, got)) if a != b)
                near = slice(max(same - 20, 0), same + 30)
                return f"{name} has {got[near]!r} for {meant[near]!r}"
        return None


@dataclass(frozen=True)
class Model:
    """The script for these tasks. It goes on from whatever part of a task's reply the prompt holds."""

    template: str

    def __call__(self, prompt: str) -> str:
        if not (found := _TASK.search(prompt)):
            return ""
        markup = MARKUPS[self.template]
        return markup.go_on(markup.split(prompt)[1], Task(int(found[1]), int(found[2])).turn(self.template))


def _prose(rng: random.Random, length: int) -> str:
    words = [f"{rng.choice(WORDS)}{rng.choice(_SEPARATORS)}" for _ in range(length)]
    return "".join([*words, "end"])
