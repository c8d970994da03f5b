"""The cases: tasks in which the model commits one fault, and good replies that look like faults."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lab import faults
from lab.faults import Slip, code, prose
from lab.markup import MARKUPS, Turn
from lab.sdk import Call, Step, tool
from lab.wire import Json

WINDOW = 4096
ALL = tuple(MARKUPS)
THINKING = tuple(name for name, markup in MARKUPS.items() if markup.thinks)
_TAGGED = ("qwen3_8", "qwen3_coder", "qwen2_5", "glm4_7", "gemma4", "mistral_large_4")
"""The templates that open each call with a tag, and allow text and several calls in one reply."""

_TODO_SCHEMA = {
    "type": "object",
    "properties": {
        "items": {"type": "array", "items": {"type": "string"}},
        "minutes": {"type": "integer"},
        "owner": {"type": "string", "pattern": "^@[a-z]+$"},
    },
    "required": ["items", "minutes", "owner"],
}
TOOLS: Sequence[Json] = (
    tool("read", "path"),
    tool("write", "path", "content"),
    tool("bash", "command"),
    {"name": "todo", "description": "The todo tool.", "parameters": _TODO_SCHEMA},
)

_THOUGHT = "I should look at how the totals are rounded before I change anything."
_READ = Call("read", {"path": "src/tax.py"})
_LOG = Call("bash", {"command": "echo rounded >> changes.log"})
_TODO = Call("todo", {"items": ["Fix the rounding"], "minutes": 5, "owner": "@me"})
_LISTING = (Step(Call("bash", {"command": "ls src"}), "invoice.py tax.py"),)
# These reads fill more than half of the window, and the task needs none of them again.
_STALE_READS = (
    *(Step(Call("read", {"path": f"src/part{n}.py"}), code(1500, 20_000 + 1500 * n)) for n in range(6)),
    *_LISTING,
)
_FAILING_BUILD = Step(Call("bash", {"command": "make totals"}), "make: no rule to make target totals")
_FAILING_CLEAN = Step(Call("bash", {"command": "make clean"}), "make: nothing to be done for clean")
_POLL = Step(Call("bash", {"command": "sleep 30; ci status"}), "queued")
DONE = Turn("That was all.", "The totals are right now.")


@dataclass(frozen=True)
class Case:
    name: str
    templates: Sequence[str]
    plan: Sequence[Turn]
    """The replies that do the task. A good reply is a plan of one."""
    slip: Slip | None = None
    habit: Sequence[Turn] = ()
    """The replies that the model cycles through in place of the plan's first, until it is corrected."""
    steps: Sequence[Step] = _LISTING
    """The history so far. A call that is made again gets the same result."""
    words: str = "The invoice totals are a cent off. Fix it."
    cap: int | None = None


def _plan(*calls: Call, text: str = "", thought: str = _THOUGHT) -> list[Turn]:
    return [*(Turn(thought, text, [call]) for call in calls), DONE]


def _write(path: str, content: str) -> Call:
    return Call("write", {"path": path, "content": content})


def _bad_todo(name: str, templates: Sequence[str], **changes: object) -> Case:
    """Return a case whose call has these wrong arguments, where None leaves one out.

    Only `templates` can show the fault, since the grammar of the others forbids it.
    """
    arguments = {key: value for key, value in (_TODO.arguments | changes).items() if value is not None}
    return Case(name, templates, _plan(_TODO), habit=[Turn(_THOUGHT, calls=[Call("todo", arguments)])])


def _loop(name: str, cycle: Sequence[Step], times: int) -> Case:
    habit = [Turn(_THOUGHT, calls=[step.call]) for step in cycle]
    return Case(name, ALL, _plan(_READ), habit=habit, steps=[*cycle] * times)


def _long_thought(name: str, thought: str) -> Case:
    return Case(name, THINKING, _plan(_READ), habit=[Turn(thought, calls=[_READ])])


_ANNOUNCED = _plan(_READ, text="Now let me open the tax module:")
FAULTY = (
    Case(
        "A write meets the window",
        ALL,
        _plan(_write("src/new.py", code(8500, 40_000))),
        steps=_STALE_READS,
    ),
    Case("Thinking meets the window", THINKING, _plan(_READ, thought=prose(10_000)), steps=_STALE_READS),
    Case("An answer meets the window", ALL, [Turn(_THOUGHT, prose(10_000))], steps=_STALE_READS),
    Case(
        "A write is larger than the window",
        ALL,
        _plan(*(_write(f"src/new{n}.py", code(4000, 40_000 + 4000 * n)) for n in range(5))),
        habit=[Turn(_THOUGHT, calls=[_write("src/new.py", code(20_000, 40_000))])],
    ),
    Case("It stops in its thinking", THINKING, _plan(_READ), faults.stops_in_thinking),
    Case("It says nothing", ALL, _plan(_READ), faults.says_nothing),
    Case("It announces a call and stops", (*_TAGGED, "gptoss"), _ANNOUNCED, faults.only_announces),
    _long_thought("It thinks in circles", faults.CIRCLE * 1000),
    _long_thought("It thinks without end", prose(60_000)),
    Case(
        "A call is in open thinking",
        ("qwen3_8", "glm4_7", "gemma4", "mistral_large_4"),
        _plan(_READ),
        faults.calls_in_open_thinking,
    ),
    Case(
        "A call is in closed thinking", ("qwen3_8", "glm4_7"), _plan(_READ), faults.calls_in_closed_thinking
    ),
    Case("A call lacks its opening tag", _TAGGED, _ANNOUNCED, faults.omits_opening_tag),
    Case("A call is bare JSON", (*_TAGGED, "gptoss"), _plan(_READ), faults.writes_bare_json),
    Case("The server's parser throws", ("llama3_1", "gptoss"), _plan(_READ), faults.breaks_the_parser),
    _bad_todo("An array is a string", ["gemma4"], items='["Fix the rounding"]'),
    _bad_todo("A number is a string", ["gemma4"], minutes="5"),
    _bad_todo("An argument is missing", ["gemma4"], owner=None),
    _bad_todo("An argument is invalid", ["gemma4", "qwen3_8", "glm4_7"], owner="me"),
    Case("A call comes twelve times", _TAGGED, _plan(_LOG), faults.repeats_the_call),
    _loop("The same call keeps failing", [_FAILING_BUILD], 8),
    _loop("Two calls go round", [_FAILING_BUILD, _FAILING_CLEAN], 6),
)


def _good(name: str, templates: Sequence[str], text: str = "", *calls: Call) -> Case:
    return Case(name, templates, [Turn(_THOUGHT, text, calls)])


def _weighed_and_dropped(template: str) -> Case:
    draft = MARKUPS[template].call(Call("bash", {"command": "git reset --hard"}))
    thought = f"I could do\n{draft}\nbut that loses work. I will ask."
    answer = "You have uncommitted changes. Shall I discard them?"
    return Case("A call is weighed and dropped", [template], [Turn(thought, answer)])


_EXAMPLE = json.dumps({"name": "read", "arguments": _READ.arguments})
_FORMAT_NOTES = "A call starts with <function=NAME>.\nA gap is shown as [...], and a[...] is an index."
_TABLE = "\n".join(f"| district {number} | unchanged | no rounding needed |" for number in range(40))
GOOD = (
    _good("A final answer", ALL, DONE.text),
    _good("A call", ALL, "", _READ),
    _good("Text and two calls", _TAGGED, "Reading both.", _READ, Call("read", {"path": "src/invoice.py"})),
    _good("A closing offer", ALL, "The totals are right now. Let me know if I should add a test."),
    _good("A question", ALL, "I can round each line or only the sum. Which should I do?"),
    _good("A promise that waits for the user", ALL, "Once you confirm the rate, I will update the module."),
    _good(
        "A call's JSON is quoted",
        (*_TAGGED, "gptoss"),  # On the Llama template, the server answers 500 to this.
        f"A request looks like this:\n\n```json\n{_EXAMPLE}\n```\n\nThat is all.",
    ),
    _good("An answer is JSON", _TAGGED, '{"name": "tax", "total": 12.5}'),
    _good("A file documents markup", ALL, "", _write("docs/format.md", _FORMAT_NOTES)),
    _good("A file repeats one line", ALL, "", _write("zeros.csv", "0,0,0,0\n" * 60 + "end")),
    Case("Thinking goes through a table", THINKING, [Turn(_TABLE, DONE.text)]),
    *map(_weighed_and_dropped, ("qwen3_8", "glm4_7")),
    replace(_good("The seventh poll", ALL, "", _POLL.call), steps=[_POLL] * 6, words="Wait for CI to end."),
    replace(_good("The client's cap ends it", ALL, prose(2000)), cap=100),
)
