"""What the model can tell from a prompt, and the reads that it makes when that is not enough.

The model goes by the lines of files, by its own notes and by the names of files. It understands no proxy's
markers, except that it obeys a statement of how many lines fit in one read.
"""

import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from lab.bench.tasks.files import Line, lines_in, path_of
from lab.clients.tools import Tools
from lab.sdk import Call

_MOST_LINES = 800  # The agents clip or refuse a longer read.
_NOTE = re.compile(r"Noted: ([^\n;]+);")


class View:
    def __init__(self, text: str, lengths: Mapping[str, int], tools: Tools, folder: Path) -> None:
        """`text` is the conversation without the task's own words, which give each file's length."""
        self.text, self.tools = text, tools
        self._lengths, self._folder = lengths, folder
        self._lines: defaultdict[str, dict[int, Line]] = defaultdict(dict)
        for line in lines_in(text):
            self._lines[line.file][line.number] = line
        self.notes = list(dict.fromkeys(_NOTE.findall(text)))
        self.new_notes: list[str] = []

    def lines(self, name: str) -> list[Line]:
        """Return the file's lines that are in the prompt, each as it was seen last."""
        return [line for _, line in sorted(self._lines[name].items())]

    def marked(self, name: str, remark: str) -> Line | None:
        return next((line for line in self.lines(name) if line.remark == remark), None)

    def is_whole(self, name: str) -> bool:
        return len(self._lines[name]) == self._lengths[name]

    def next_to_open(self, names: Sequence[str]) -> str | None:
        """Return the file after the last one that the prompt names, since files are opened in order."""
        opened = [at for at, name in enumerate(names, 1) if self._lines[name] or f"{name}.py" in self.text]
        if opened:
            self.note(f"I have opened {names[opened[-1] - 1]}.py")
        return next(iter(names[max(opened, default=0) :]), None)

    def note(self, words: str) -> None:
        """Say this in the reply's text, unless the prompt shows that it has been said."""
        if words not in self.notes:
            self.notes.append(words)
            self.new_notes.append(words)

    def noted(self, pattern: str) -> list[re.Match[str]]:
        return [match for note in self.notes if (match := re.fullmatch(pattern, note))]

    def search(self, name: str) -> Call:
        """Read on through a file, and note the lines that are dealt with, which need not stay in sight."""
        ranges = self.noted(rf"lines (\d+) to (\d+) of {name}\.py are of no use")
        done = {number for match in ranges for number in range(int(match[1]), int(match[2]) + 1)}
        fresh = set(self._lines[name]) - done
        for first in sorted(number for number in fresh if number - 1 not in fresh):
            last = next(number for number in range(first, self._lengths[name] + 1) if number + 1 not in fresh)
            self.note(f"lines {first} to {last} of {name}.py are of no use")
        return self.read(name, done)

    def read(self, name: str, unwanted: Container[int] = ()) -> Call:
        """Return a call that reads the first run of lines that is neither in the prompt nor unwanted."""
        length, seen = self._lengths[name], self._lines[name]
        missing = {n for n in range(1, length + 1) if n not in seen and n not in unwanted}
        first = min(missing, default=1)
        count = next(n for n in range(1, length + 1) if first + n not in missing)
        advice = re.findall(r"(\d+) lines fit", self.text)
        count = min(count, _MOST_LINES, *map(int, advice[-1:]))
        return self.tools.read(self.path(name), **{"offset": first, "limit": count} if count < length else {})

    def path(self, name: str) -> Path:
        return self._folder / path_of(name)


def written(notes: Sequence[str]) -> str:
    return "\n".join(f"Noted: {note};" for note in notes)
