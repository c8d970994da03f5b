"""The files of rates that the tasks are about.

Each line names its file and its own number, as in `north_0123 = compute(417, ZONE)  # ok`. So the model can
tell which lines it sees, however an agent numbers them and whatever a proxy puts in place of the others.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from random import Random

TOKENS_PER_LINE = 23
"""The tokens that one line takes in the result of a read, including its line number."""
_LINE = re.compile(r"([a-z]+)_(\d{4}) = (compute|evaluate)\((\d+), ZONE\)  # (ok|FIXME|LIMIT)")


@dataclass(frozen=True)
class Line:
    file: str
    number: int
    function: str
    value: int
    remark: str

    def __str__(self) -> str:
        return f"{self.file}_{self.number:04} = {self.function}({self.value}, ZONE)  # {self.remark}"

    def fixed(self) -> "Line":
        return replace(self, value=0, remark="ok")

    def renamed(self) -> "Line":
        return replace(self, function="evaluate")


def lines_in(text: str) -> list[Line]:
    """Return the lines of any file of rates that stand whole in the text."""
    found = _LINE.findall(text)
    return [Line(file, int(number), call, int(value), remark) for file, number, call, value, remark in found]


def text_of(lines: Iterable[Line]) -> str:
    return "".join(f"{line}\n" for line in lines)


def path_of(name: str) -> str:
    return f"src/{name}.py"


def rates(name: str, tokens: float, remark: str = "ok", *, seed: str = "") -> list[Line]:
    """Return a file that takes about `tokens` to read. Its middle line has the remark."""
    random, count = Random(seed or name), int(tokens / TOKENS_PER_LINE)
    return [
        Line(name, number, "compute", random.randrange(100, 1000), remark if number == count // 2 else "ok")
        for number in range(1, count + 1)
    ]
