"""What an agent needs in its prompt at each turn of a recorded transcript. `results` defines each figure.

The needs come from the transcript alone, so every contender meets the same test. A need counts only if the
whole history met it. The patterns find needs in the transcripts that we measure; other agents wrap their
words in other ways.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from lab.bench.compaction.matching import LONG_TEXT_RUNS, Forwarded, runs, squeezed, unescaped
from lab.bench.compaction.transcripts import Transcript, calls_of, text_of
from lab.wire import Json

INJECTED = re.compile(
    r"(?s)<(system-reminder|environment_\w+|local-command-\w+|task-notification|command-\w+"
    r"|recommended_plugins)>.*?</\1>"
    r"|\[Request interrupted[^\]]*\]"
    r"|(?:Base directory for this skill|# AGENTS.md instr|<skill>|<turn_aborted>).*"
)
TOOL_OUTPUT = re.compile(r"\[\w+[^\n]*\] Result:|\[ERROR\]|<returncode>|OBSERVATION:")
TAGGED_WORDS = re.compile(r"(?s)<(task|feedback|answer|user_message)>(.*?)</\1>")
OLD_TEXT_FIELD = re.compile(r"old_?(string|str|text)", re.IGNORECASE)
SEARCH_BLOCK = re.compile(r"(?s)<<<<<<< SEARCH\n(?::start_line:\d+\n-+\n)?(.*?)\n=======")
PATCH = re.compile(r"(?s)\*\*\* Update File: [^\n]*\n(.*?)(?=\n\*\*\* )")
NAME = re.compile(r"[A-Za-z_][\w./-]{4,}\w")
LOOKS_LIKE_CODE = re.compile(r"[_/.\d]|[a-z][A-Z]")

# These four sizes are in characters.
SHORT_REPLY = 200
LONGEST_EARLIER_WORDS = 1000
SHORTEST_EDIT = 20
LONGEST_THREE_STEPS = 16_000
# A reply shares a few runs with its history by chance.
FEWEST_COPIED_RUNS = 5


@dataclass(frozen=True)
class Needs:
    ask: str
    words: list[str]
    referent: str
    plan: list[str]
    recent: list[str]
    edits: list[str]
    copied: frozenset[int]
    names: list[str]
    newest: str

    def met(self, prompt: Forwarded) -> dict[str, list[float]]:
        """Return how much of each need the prompt meets, by the figure that the need counts towards."""
        shares: dict[str, list[float]] = {}
        if self.ask:
            shares["ask"] = [prompt.has_typed(self.ask)]
        if self.words:
            shares["words"] = [sum(map(prompt.has_typed, self.words)) / len(self.words)]
        if self.referent:
            shares["referent"] = [prompt.has_most_of(self.referent)]
        if self.plan:
            shares["plan"] = [all(map(prompt.has_most_of, self.plan))]
        if self.recent:
            shares["recent"] = [all(map(prompt.has_whole, self.recent))]
        if self.edits:
            shares["edit"] = [old in prompt.squeezed for old in self.edits]
        if len(self.copied) >= FEWEST_COPIED_RUNS:
            shares["copy"] = [len(self.copied & prompt.runs) / len(self.copied)]
        return shares


def needs_by_turn(transcript: Transcript, window: int) -> Iterator[Needs]:
    messages, turns = transcript.messages, set(transcript.turns())
    fixed = text_of([m for m in messages if m["role"] == "system"]) + json.dumps(transcript.tools)
    history = _History()
    for index, message in enumerate(messages):
        if index in turns:
            yield Needs(
                ask=history.typed[-1] if history.typed else "",
                words=[words for words in history.typed[:-1] if len(words) <= LONGEST_EARLIER_WORDS],
                referent=history.referent,
                plan=history.plan.open_items(),
                recent=history.recent(),
                edits=[old for old in _old_texts(message) if any(old in text for text in history.squeezed)],
                copied=(runs(text_of(message)) & history.runs) - history.system_runs,
                names=[name for name in _names(message) if name in history.text and name not in fixed],
                newest=_newest(messages[index - 1], window),
            )
        history.read(message)


def typed(message: Json) -> str:
    """Return what a person typed in this message, without what the agent put there."""
    text = text_of(message) if message["role"] == "user" else ""
    if tagged := TAGGED_WORDS.findall(text):
        return str(tagged[-1][1].strip())
    return "" if TOOL_OUTPUT.match(text) else INJECTED.sub("", text).strip()


class _Plan:
    """The agent's open plan. It may be a list that is restated whole, numbered tasks, or an approved text."""

    def __init__(self) -> None:
        self.todos: list[str] = []
        self.tasks: list[str] = []
        self.approved = ""

    def open_items(self) -> list[str]:
        return [item for item in (*self.todos, *self.tasks, self.approved) if item]

    def read_call(self, name: str, arguments: Json) -> None:
        if isinstance(items := arguments.get("todos") or arguments.get("plan"), list):
            is_open = any(item["status"] != "completed" for item in items)
            self.todos = [item.get("content") or item["step"] for item in items] if is_open else []
        elif name == "ExitPlanMode":
            self.approved = arguments.get("plan", "")
        elif name == "TaskCreate":
            self.tasks.append(arguments["subject"])
        elif name == "TaskUpdate" and arguments.get("status") in ("completed", "deleted"):
            number = int(arguments["taskId"])
            if number <= len(self.tasks):
                self.tasks[number - 1] = ""

    def read_reply(self, text: str) -> None:
        if block := re.search(r"(?s)<todos>(.*?)</todos>", text):
            self.todos = re.findall(r"\[.\] (.*)", block[1]) if re.search(r"\[[ -]\]", block[1]) else []


class _History:
    """What the messages so far have established."""

    def __init__(self) -> None:
        self.typed: list[str] = []
        self.referent = ""
        self.plan = _Plan()
        self.text = ""
        self.squeezed: list[str] = []
        self.runs: set[int] = set()
        self.system_runs: set[int] = set()
        self._last_reply = ""
        self._steps: deque[list[str]] = deque(maxlen=3)

    def recent(self) -> list[str]:
        """Return the messages of the two steps before the newest, unless the three are too large to keep."""
        is_small = sum(len(text) for step in self._steps for text in step) < LONGEST_THREE_STEPS
        return [*self._steps[0], *self._steps[1]] if len(self._steps) == 3 and is_small else []

    def read(self, message: Json) -> None:
        text = text_of(message)
        self.text += text + "\n"
        self.squeezed.append(squeezed(text))
        (self.system_runs if message["role"] == "system" else self.runs).update(runs(text))
        if message["role"] == "assistant":
            self._steps.append([])
        if self._steps and message["role"] != "system" and not typed(message):
            self._steps[-1].append(text)
        if words := typed(message):
            self.typed.append(words)
            leans_on_reply = len(words) <= SHORT_REPLY and len(runs(self._last_reply)) >= LONG_TEXT_RUNS
            self.referent = self._last_reply if leans_on_reply else ""
            self.plan.approved = ""
        self._last_reply = text_of(message.get("content")) if message["role"] == "assistant" else ""
        for name, arguments in calls_of(message):
            self.plan.read_call(name, arguments)
        self.plan.read_reply(self._last_reply)


def _old_texts(reply: Json) -> list[str]:
    """Return the squeezed texts that the reply's edits replace, from arguments, search blocks and patches."""
    edits = [part for _, arguments in calls_of(reply) for part in [arguments, *arguments.get("edits", [])]]
    fields = [field for edit in edits if isinstance(edit, dict) for field in edit.items()]
    found = [value for key, value in fields if OLD_TEXT_FIELD.fullmatch(key) and isinstance(value, str)]
    text = text_of(reply)
    found += SEARCH_BLOCK.findall(text)
    for patch in PATCH.findall(unescaped(text)):
        for hunk in re.split(r"(?m)^@@.*", patch):
            found.append("\n".join(line[1:] for line in hunk.split("\n") if line[:1] in (" ", "-")))
    return [old for old in map(squeezed, found) if len(old) >= SHORTEST_EDIT]


def _names(reply: Json) -> list[str]:
    return sorted({name for name in NAME.findall(text_of(reply)) if LOOKS_LIKE_CODE.search(name)})


def _newest(message: Json, window: int) -> str:
    """Return the message, or only its end if it is over a quarter of the window at 3 characters a token."""
    text = text_of(message.get("content")).strip()
    return text if len(text) < window * 0.75 else text[-200:]
