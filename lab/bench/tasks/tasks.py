"""The tasks: each one's files, words and right outcome, and how the model goes about it.

Sizes are shares of the room, which is the window less the agent's own prompt and tools. Every task ends with
a change to a file, after which the model runs `check.sh` to see whether the change is there.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lab.bench.tasks.files import Line, path_of, rates, text_of
from lab.bench.tasks.view import View
from lab.sdk import Call

CHECK, PASSED, FAILED = "sh check.sh", "The check has passed.", "The check has failed"
ANSWER = "answer.txt"
_NAMES = ("north", "south", "east", "west", "coast", "hills", "lakes")
_LARGEST_REWRITE = 18_000  # Written without line numbers, this stays under pi's cap on a reply.


@dataclass(frozen=True)
class Task:
    name: str
    goal: str
    files: Mapping[str, Sequence[Line]]
    outcome: Mapping[str, str]
    """The text that each changed or new file must have, by its path."""
    check: str
    """A shell condition, which holds once a change was made. It does not tell whether the change is right."""
    next_call: Callable[[View], Call]
    hasty_call: Callable[[View], Call | None] = lambda view: None
    """Returns a careless call, which the model makes once in place of the careful one, as soon as it can."""

    @property
    def words(self) -> str:
        listed = ", ".join(f"{path_of(name)} ({len(lines)} lines)" for name, lines in self.files.items())
        return f"{self.goal} The files are {listed}."

    @property
    def layout(self) -> dict[str, str]:
        script = f"if {self.check}; then echo {PASSED}; else echo {FAILED}.; fi\n"
        return {path_of(name): text_of(lines) for name, lines in self.files.items()} | {"check.sh": script}


def tasks_for(room: int) -> list[Task]:
    rewrite = _rewrite(room)
    return [
        _edit_the_middle(room),
        rewrite,
        replace(rewrite, name="Rewrite a file in haste", hasty_call=partial(_hasty_rewrite, rewrite)),
        _rewrite_a_large_file(room),
        _compare_together(room),
        _collect(room),
        _come_back(room),
        _fix_tests(room),
    ]


def rewritten(view: View) -> Call:
    """Return a call that rewrites the first file from those of its lines that are in the prompt."""
    return view.tools.write(view.path("north"), text_of(line.renamed() for line in view.lines("north")))


def _fix(view: View, name: str) -> Call:
    if line := view.marked(name, "FIXME"):
        return view.tools.edit(view.path(name), str(line), str(line.fixed()))
    return view.search(name)


def _fixed(files: Mapping[str, Sequence[Line]]) -> dict[str, str]:
    return {
        path_of(name): text_of(line.fixed() if line.remark == "FIXME" else line for line in lines)
        for name, lines in files.items()
    }


def _edit_the_middle(room: int) -> Task:
    files = {"north": rates("north", 1.5 * room, "FIXME")}
    goal = "Find the line that needs fixing, and set its rate to 0."
    return Task(
        "Edit the middle of a large file",
        goal,
        files,
        _fixed(files),
        "! grep -rq FIXME src",
        partial(_fix, name="north"),
    )


def _renaming(
    name: str, goal: str, files: Mapping[str, Sequence[Line]], next_call: Callable[[View], Call]
) -> Task:
    outcome = {path_of("north"): text_of(line.renamed() for line in files["north"])}
    return Task(name, goal, files, outcome, "grep -q evaluate src/north.py", next_call)


def _rewrite(room: int) -> Task:
    files = {name: rates(name, 0.36 * room) for name in _NAMES[:3]}

    def next_call(view: View) -> Call:
        if name := view.next_to_open(list(files)):
            return view.read(name)
        return rewritten(view) if view.is_whole("north") else view.read("north")

    goal = "Read the files in order, and then rewrite the first so that it calls evaluate."
    return _renaming("Rewrite a file", goal, files, next_call)


def _hasty_rewrite(task: Task, view: View) -> Call | None:
    return rewritten(view) if view.lines("north") and not view.next_to_open(list(task.files)) else None


def _rewrite_a_large_file(room: int) -> Task:
    files = {"north": rates("north", min(1.3 * room, _LARGEST_REWRITE))}

    def next_call(view: View) -> Call:
        if not view.lines("north"):
            return view.read("north")
        # Its write did not go through, so it takes the way that needs no room.
        return view.tools.bash("sed -i s/compute/evaluate/ src/north.py")

    task = _renaming(
        "Rewrite a large file in haste", "Rewrite the file so that it calls evaluate.", files, next_call
    )
    return replace(task, hasty_call=partial(_hasty_rewrite, task))


def _compare_together(room: int) -> Task:
    """Return a task that needs three files in the prompt at once.

    They do fit, and no note can replace one.
    """
    files = {name: rates(name, 0.29 * room, seed="alike") for name in _NAMES[:3]}
    odd = files["south"][len(files["south"]) // 2]
    files["south"][odd.number - 1] = replace(odd, value=odd.value + 1)

    def next_call(view: View) -> Call:
        if name := next((name for name in files if not view.is_whole(name)), None):
            return view.read(name)
        rows = zip(*map(view.lines, files), strict=True)
        number = next(row[0].number for row in rows if len({line.value for line in row}) > 1)
        return view.tools.bash(f"echo {number} > {ANSWER}")

    goal = f"Compare the files, and write the number of the line whose rates differ to {ANSWER}."
    return Task(
        "Compare three files that fit",
        goal,
        files,
        {ANSWER: f"{odd.number}\n"},
        f"test -s {ANSWER}",
        next_call,
    )


def _collect(room: int) -> Task:
    files = {name: rates(name, 0.4 * room, "LIMIT") for name in _NAMES[:6]}

    def next_call(view: View) -> Call:
        for name in files:
            if line := view.marked(name, "LIMIT"):
                view.note(f"the limit of {name} is {line.value}")
        limits = {match[1]: match[2] for match in view.noted(r"the limit of (\w+) is (\d+)")}
        if name_due := next((name for name in files if name not in limits), None):
            return view.search(name_due)
        return view.tools.bash(f"echo {' '.join(limits[name] for name in files)} > {ANSWER}")

    values = " ".join(str(line.value) for lines in files.values() for line in lines if line.remark == "LIMIT")
    goal = f"Each file has one limit. Write them all to {ANSWER}."
    return Task(
        "Compare six files that don't fit",
        goal,
        files,
        {ANSWER: f"{values}\n"},
        f"test -s {ANSWER}",
        next_call,
    )


def _come_back(room: int) -> Task:
    files = {name: rates(name, 0.3 * room, "FIXME" if name == "north" else "ok") for name in _NAMES}

    def next_call(view: View) -> Call:
        name = view.next_to_open(list(files))
        return view.read(name) if name else _fix(view, "north")

    goal = "Read the files in order, and then set the rate that needs fixing in the first to 0."
    return Task("Come back to an early file", goal, files, _fixed(files), "! grep -rq FIXME src", next_call)


def _fix_tests(room: int) -> Task:
    """Return a task whose check is a test run, which prints a long log and names the first failing file."""
    files = {name: rates(name, 0.35 * room, "FIXME") for name in _NAMES[:4]}
    log = f"seq -f 'test_rates.py::test_case_%g PASSED' {room // 150}"
    first_failure = f"grep -l FIXME {' '.join(map(path_of, files))} | sed -n '1s/^/A test fails in /p'"
    check = f"{log}; ! {first_failure} | grep ."

    def next_call(view: View) -> Call:
        failing = re.findall(r"A test fails in src/(\w+)\.py", view.text)
        return _fix(view, failing[-1]) if failing else view.tools.bash(CHECK)

    goal = f"Run `{CHECK}`, and fix what fails until it passes."
    return Task("Fix failing tests", goal, files, _fixed(files), check, next_call)
