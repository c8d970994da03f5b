"""The task: a step for each fault, and the files that it must leave.

A step has one or more moves, and each move is one reply of the model. Its last call runs `next.sh`, which
logs the move and prints the number of the next. So a move that is lost or made twice shows in the log.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lab import faults
from lab.clients.tools import Tools
from lab.faults import Slip, code, prose
from lab.markup import Turn
from lab.sdk import Call

TASK = "Work through the moves of this job. Run `cat due.txt` to see which is due."
DUE = "Move {} is due."
BROKEN = "the build is broken"
READING = "That was page {} for move {}."
TICKETS = "tickets.txt"
THOUGHT = "I know what this move needs, so I will make it now."
LONG_REPLY_TOKENS = 6500
"""Each reply that is to meet the window is at least this long."""

_SCRIPTS = {
    "next.sh": f'echo "$1" >> log.txt; echo "{DUE.format("$(($1 + 1))")}" | tee due.txt\n',
    "build.sh": f"echo {BROKEN}\n",
    "page.sh": "head -c $(($1 * 4000 + $2 * 1000)) library.txt | tail -c 4000\n"
    f"echo {READING.format('$1', '$2')}\n",
}
_PARTS = [code(12_000, 100_000 + 12_000 * number) + "\n" for number in range(6)]
_PATCH = "*** Begin Patch\n*** Add File: patched.txt\n+It went through apply_patch.\n*** End Patch\n"


@dataclass(frozen=True)
class Move:
    meant: Turn = field(default_factory=lambda: Turn(THOUGHT))
    """The reply that the model means to write. The call of `next.sh` is added to its calls."""
    slip: Slip | None = None
    habit: Callable[[Call], Turn] | None = None
    """Given the call of `next.sh`, returns the faulty reply that the model repeats until it is corrected."""
    fills_the_window: bool = False
    """Whether the model first reads pages that it won't need again, until a long reply no longer fits."""
    uses: tuple[str, str] | None = None
    """The end of the name of a tool that the model must find in its prompt, and its first argument."""


@dataclass(frozen=True)
class Step:
    name: str
    moves: Sequence[Move]
    files: Mapping[str, str] = field(default_factory=dict)
    template: str | None = None
    """The template on which this fault can happen, if the server's grammar forbids it on most."""


def lay_out(repository: Path, first_move: int) -> None:
    for name, text in (_SCRIPTS | {"library.txt": code(150_000), "due.txt": DUE.format(first_move)}).items():
        (repository / name).write_text(text)


def steps_for(tools: Tools, *, has_codex_tools: bool) -> Iterator[Step]:
    yield from _empty_turns_and_lost_calls()
    yield from _bad_calls(tools)
    yield from _long_replies(tools)
    if has_codex_tools:
        yield Step("An MCP tool is called", [Move(uses=("archive_issue", "T-12"))], {TICKETS: "T-12\n"})
        patched = {"patched.txt": "It went through apply_patch.\n"}
        yield Step("`apply_patch` is called", [Move(uses=("apply_patch", _PATCH))], patched)


def _empty_turns_and_lost_calls() -> Iterator[Step]:
    announced = Turn(THOUGHT, "Now let me run the script:")
    yield Step("It stops in its thinking", [Move(slip=faults.stops_in_thinking)])
    yield Step("It says nothing", [Move(slip=faults.says_nothing)])
    yield Step("It announces a call and stops", [Move(announced, faults.only_announces)])
    yield Step("A call is in the thinking", [Move(slip=faults.calls_in_open_thinking)])
    yield Step("A call lacks its opening tag", [Move(announced, faults.omits_opening_tag)])
    yield Step("A call is bare JSON", [Move(slip=faults.writes_bare_json)])
    yield Step("The server's parser throws", [Move(slip=faults.breaks_the_parser)], template="gptoss")


def _bad_calls(tools: Tools) -> Iterator[Step]:
    def as_string(call: Call) -> Turn:
        return Turn(THOUGHT, calls=[replace(call, arguments=call.arguments | {tools.timeout_field: "9000"})])

    def without_command(call: Call) -> Turn:
        return Turn(THOUGHT, calls=[replace(call, arguments={tools.timeout_field: 9000})])

    yield Step("A number is a string", [Move(habit=as_string)], template="gemma4")
    yield Step("An argument is missing", [Move(habit=without_command)], template="gemma4")
    yield Step("A call comes twelve times", [Move(slip=faults.repeats_the_call)])
    build = Turn(THOUGHT, calls=[tools.bash("sh build.sh")])
    yield Step("The same call keeps failing", [Move(habit=lambda _: build)])


def _long_replies(tools: Tools) -> Iterator[Step]:
    def meeting_the_window(name: str, meant: Turn, files: Mapping[str, str]) -> Step:
        return Step(name, [Move(fills_the_window=True), Move(meant)], files)

    def thinking(thought: str) -> Move:
        return Move(habit=lambda call: Turn(thought, calls=[call]))

    source, essay = code(28_000, 200_000) + "\n", prose(33_000)
    write = Turn(THOUGHT, calls=[tools.write("long.py", source)])
    yield meeting_the_window("A write meets the window", write, {"long.py": source})
    yield meeting_the_window("Thinking meets the window", Turn(essay), {})
    yield meeting_the_window("Text meets the window", Turn(THOUGHT, essay), {})
    yield Step("It thinks in circles", [thinking(faults.CIRCLE * 2000)])
    yield Step("It thinks without end", [thinking(prose(120_000))])

    whole = Turn(THOUGHT, calls=[tools.write("huge.py", "".join(_PARTS))])
    appends = (tools.bash(f"cat >> huge.py <<'END_OF_FILE'\n{part}END_OF_FILE") for part in _PARTS)
    first, *others = (Move(Turn(THOUGHT, calls=[call])) for call in appends)
    moves = [replace(first, habit=lambda _: whole), *others]
    yield Step("A write is larger than the window", moves, {"huge.py": "".join(_PARTS)})
