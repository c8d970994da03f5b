"""What the steps of a history did: each call with its outcome, and the files that it read or changed.

Tools are known by the words in their names and arguments, since every agent has its own.
"""

import json
import re
from collections import defaultdict, deque
from dataclasses import dataclass
from itertools import pairwise

from proxy.compactor.clip import one_line
from proxy.history.thread import Thread
from proxy.history.view import CALLS, Kind, Part, Role
from proxy.history.voices import answers_command, is_output, is_paste

_ENDS = 1500  # characters at either end of an output in which a failure shows
_LONGEST_TARGET = 200

_PATH_KEY = re.compile(
    r"(?:(?:file|target|absolute|notebook|relative)_?)?(?:path|file|filename|name_of_file)", re.I
)
_CHANGES = re.compile(
    r"write|edit(?!or)|create|replace(?!_(?:based_)?edit)|insert|patch|delete|remove|append", re.I
)
_READS = re.compile(r"read|view|open|\bcat\b", re.I)
_FILE = r"""['"]?([\w./~-]*\w\.[A-Za-z]\w{0,7})\b"""
_PATCHED = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (\S+)", re.M)
_SHELL_CHANGES = re.compile(
    rf"""(?:(?<![\w=>-])>>?\s*|\btee\s+(?:-a\s+)?|\bsed\s+-i\s+(?:'[^']*'|"[^"]*"|\S+)\s+|^create\s+){_FILE}"""
)
_SHELL_READS = re.compile(
    rf"(?:^|&&\s*)(?:cat|head|tail|nl|open|sed\s+-n\s+\S+)\s+(?:-\w+\s+(?:\d+\s+)?)*{_FILE}"
)
_IDLE_KEY = re.compile(r"timeout\w*|yield_time_ms|max_output_tokens|workdir|is_background")
_CHANGE_OF_FOLDER = re.compile(r"^cd \S+ && ")
_SHELL_NOISE = re.compile(r"\s*2>&1|\s*\|.*")
_WRITTEN_ACTION = re.compile(
    r"```\w*\n(?P<fenced>.*?)\n?```|(?P<tagged><(?:function|tool_call|execute).*)", re.S
)
_WRITTEN_ARGUMENT = re.compile(r"<parameter=(\w+)>\n?(.*?)\n?</parameter>", re.S)

_LABEL = re.compile(
    r"\A\s*(?:OBSERVATION:|EXECUTION RESULT[^\n]*|<returncode>0</returncode>\s*<output>)\s*", re.I
)
_REFUSAL = re.compile(
    r"\W{0,3}(?:error|failed|fatal|cannot|could not|no such|no replacement|invalid|ENOENT)\b.*", re.I
)
_EXIT_STATUS = re.compile(
    r"^.{0,40}(?:exit(?:ed with)? (?:code|status)|return ?code)[:> ]{1,3}[1-9].*", re.M | re.I
)
_FAILURES = (  # the most telling first
    re.compile(r"^(?:E\s+)?[\w.]{0,80}(?:Error|Exception)(?:: .*)?$", re.M),
    re.compile(
        r"^(?:\S{1,200} ){0,2}(?:error(?: TS\d+|\[\w+\])?:|ERROR\b|FAILED\b|FAIL\b|fatal:|panic:).*", re.M
    ),
    re.compile(r"^.{0,200}(?:command not found|No such file or directory|Permission denied)$", re.M),
    _EXIT_STATUS,
)


@dataclass(slots=True)
class Deed:
    tool: str
    target: str
    """Its short arguments: a path, a command, a pattern."""
    payload: str
    """Its long arguments: what it wrote."""
    read: list[str]
    changed: list[str]
    added: list[str]
    """The lines that an edit brought in."""
    output: str = ""
    error: str = ""
    is_settled: bool = False
    """A later deed of the same kind did what this one tried, so its error or its reading is out of date."""
    is_repeated: bool = False
    """The very same lines were read again later."""
    mends: bool = False

    @property
    def is_open_error(self) -> bool:
        """A bare exit status doesn't count: that is how `grep` says that it found nothing."""
        return bool(self.error) and not self.is_settled and not _EXIT_STATUS.fullmatch(self.output)

    @property
    def kind(self) -> tuple[str, ...]:
        if self.changed or self.read:
            return ("change", *self.changed) if self.changed else ("read", *self.read)
        return (self.tool, _SHELL_NOISE.sub("", self.target))


@dataclass(frozen=True, slots=True)
class Step:
    number: int
    position: int
    remark: str
    deeds: list[Deed]


def read_steps(thread: Thread, first: int) -> list[Step]:
    """The steps from number `first` on, where the first of all is number 0."""
    bounds = pairwise([*thread.steps[first:], len(thread)])
    steps = [_read_step(thread, number, range(*bound)) for number, bound in enumerate(bounds, first)]
    later: dict[tuple[str, ...], Deed] = {}
    done_later: set[tuple[str, str]] = set()
    for step in reversed(steps):
        for deed in reversed(step.deeds):
            deed.is_repeated = bool(deed.read) and (deed.tool, deed.target) in done_later
            done_later.add((deed.tool, deed.target))
            if again := later.get(deed.kind):
                deed.is_settled = True
                again.mends = again.mends or bool(deed.error and not again.error)
            later[deed.kind] = deed
    return steps


def _read_step(thread: Thread, number: int, positions: range) -> Step:
    history = thread.history
    remark = ""
    deeds: list[Deed] = []
    waiting: defaultdict[str, deque[Deed]] = defaultdict(deque)
    for position in positions:
        index = thread.indices[position]
        if is_output(history, index) or answers_command(history, index):
            remark, deed = _written_deed(remark)
            deeds.append(_with_outcome(deed, history.text(index), failed=False))
            continue
        if is_paste(history.entries[index]):
            deeds.append(_with_outcome(_deed("The user pasted text", {}), history.text(index), failed=False))
        parts = history.parts(index)
        outputs: defaultdict[str, list[Part]] = defaultdict(list)
        for part in parts:
            if part.kind in CALLS:
                deeds.append(_called_deed(part))
                waiting[part.call_id].append(deeds[-1])
            elif part.kind is Kind.RESULT:
                outputs[part.call_id].append(part)
            elif part.kind is Kind.TEXT and history.entries[index].role is Role.ASSISTANT:
                remark += part.text + "\n"
        for call_id, pieces in outputs.items():
            if waiting[call_id]:
                output = "\n".join(piece.text for piece in pieces)
                _with_outcome(waiting[call_id].popleft(), output, failed=pieces[0].failed)
    return Step(number, positions.start, remark.strip(), deeds)


def _called_deed(call: Part) -> Deed:
    try:
        arguments = json.loads(call.text)
    except (ValueError, RecursionError):
        arguments = call.text
    named = arguments if isinstance(arguments, dict) else {"input": arguments}
    spelled = {key: value if isinstance(value, str) else _spelled(value) for key, value in named.items()}
    return _deed(call.tool, spelled)


def _spelled(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\\n", "\n")


def _written_deed(remark: str) -> tuple[str, Deed]:
    """Split the text of an agent without native calls into what it said and what it ran."""
    actions = list(_WRITTEN_ACTION.finditer(remark))
    if not actions:
        return remark, _deed("ran", {})
    action = actions[-1]
    text = action["fenced"] or action["tagged"] or ""
    arguments = dict(_WRITTEN_ARGUMENT.findall(text[: 40 * _ENDS]))
    return remark[: action.start()], _deed("ran", arguments or {"command": text})


def _deed(tool: str, arguments: dict[str, str]) -> Deed:
    command = arguments.get("command") or arguments.get("cmd") or ""
    paths = [value for key, value in arguments.items() if _PATH_KEY.fullmatch(key) and len(value) < 300]
    verb = command if paths and command.isidentifier() else tool
    first_line = command.strip().partition("\n")[0][:_ENDS]
    changed = paths if _CHANGES.search(verb) else _SHELL_CHANGES.findall(first_line)
    changed = changed or [path for value in arguments.values() for path in _PATCHED.findall(value)]
    read = [] if changed else paths if _READS.search(verb) else _SHELL_READS.findall(first_line)

    line = _CHANGE_OF_FOLDER.sub("", first_line)
    shown = [one_line(line, _LONGEST_TARGET) + (" ..." if "\n" in command.strip() else "")] if line else []
    payload = [command] if command.strip() != line else []
    for key, value in arguments.items():
        if value in paths:
            shown.append(value)
        elif value is command or _IDLE_KEY.fullmatch(key):
            continue
        elif len(value) <= 80 and "\n" not in value and not changed:
            shown.append(f"{key}={value}")
        else:
            payload.append(value)
    return Deed(tool, " ".join(shown), "\n".join(payload), read, changed, _added(arguments))


def _added(arguments: dict[str, str]) -> list[str]:
    old, new = (
        [
            line.strip()
            for key, value in arguments.items()
            if key.lower().startswith(age)
            for line in value.split("\n")
        ]
        for age in ("old", "new")
    )
    known = set(old)
    return [line for line in new if len(line) > 8 and line not in known]


def _with_outcome(deed: Deed, output: str, *, failed: bool) -> Deed:
    deed.output = _LABEL.sub("", output, 1).replace("\r", "").strip()
    head = deed.output[:_ENDS]
    ends = deed.output if len(deed.output) <= 2 * _ENDS else f"{head}\n{deed.output[-_ENDS:]}"
    # A file that was read or changed may speak of errors without being one.
    signs = () if deed.read or deed.changed else _FAILURES
    if found := next(
        (found for sign in signs if (found := sign.search(ends)) and "Broken pipe" not in found[0]), None
    ):
        deed.error = found[0]
    elif failed or _REFUSAL.match(head):
        lines = head.split("\n")
        deed.error = " ".join(lines[:3]) if len(lines[0]) < 12 else lines[0]
        deed.error = deed.error or "(no message)"
    return deed
