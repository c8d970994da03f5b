"""The task, and the reply that a model doing it would give.

The task is a chain of files, each of which ends by naming the next. A reply depends only on the prompt
in hand, so a client gets on only while its task and its newest result reach the model.
"""

import json
import re
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab.sdk import Call
from lab.wire import Json

DONE = "I have read every part, and nothing needs to change."
_TASK = "Review this code without editing it. It comes in parts, and each part says where to go on."
_END = "That was the last part."
_PART_PATH = re.compile(r"(?<![^\s\"])/[^\s\"\\]+/part-\d+\.txt")
# A part is smaller than the size at which any of the clients clips a result.
_PART_CHARACTERS = 7000
_SUMMARY_REQUEST = re.compile(
    r"CONTEXT CHECKPOINT COMPACTION|<state_snapshot>|create a detailed summary of the conversation"
)


@dataclass(frozen=True)
class Reply:
    text: str
    call: Call | None = None


def source_parts(tokens: int, count: Callable[[str], int]) -> list[str]:
    """Return parts of Python's standard library that add up to at least `tokens`."""
    parts: list[str] = []
    for part in split(_library_source(), _PART_CHARACTERS):
        parts.append(part)
        tokens -= count(part)
        if tokens <= 0:
            break
    return parts


def _library_source() -> Iterator[str]:
    for module in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        yield module.read_text(encoding="ascii", errors="ignore")


def split(texts: Iterable[str], characters: int) -> Iterator[str]:
    """Yield the lines of these texts again, in parts of at most `characters`."""
    part = ""
    for text in texts:
        for line in text.splitlines(keepends=True):
            if len(part) + len(line) > characters:
                yield part
                part = ""
            part += line
    yield part


def write(parts: Sequence[str], folder: Path) -> list[Path]:
    paths = [folder / f"part-{number:03}.txt" for number in range(1, len(parts) + 1)]
    endings = [*map(_go_on_to, paths[1:]), _END]
    for path, part, ending in zip(paths, parts, endings, strict=True):
        path.write_text(f"{part}\n{ending}\n")
    return paths


def prompt(paths: Sequence[Path]) -> str:
    return f"{_TASK} {_go_on_to(paths[0])}"


def typed_session(paths: Sequence[Path]) -> str:
    """Return what aider's user types for the same task, since aider runs no commands by itself."""
    steps = (f"/run cat {path.name}\nWhat do you make of that part?" for path in paths)
    return "\n".join([_TASK, *steps, "/exit", ""])


def _go_on_to(path: Path | str) -> str:
    return f"Go on to {path}"


def is_side_request(prompt: str) -> bool:
    """Return whether a Qwen, GLM, Gemma or gpt-oss prompt asks for a title or a summary."""
    has_tools = any(opening in prompt for opening in ("<tools>", "<|tool>", "namespace functions"))
    return not has_tools or bool(_SUMMARY_REQUEST.search(prompt))


def reply_to(request: Json) -> Reply:
    history = request.get("messages") or request.get("input") or []
    text = json.dumps(history)
    if _TASK not in text:
        return Reply("I do not know what the task is.")
    path = max(_PART_PATH.findall(text), default=None)
    tools = {tool.get("name"): tool for tool in (t.get("function", t) for t in request.get("tools") or [])}
    if _SUMMARY_REQUEST.search(json.dumps(history[-1:])):
        return _summary(path, text)
    if _END in text:
        return Reply(DONE, _submit(tools))
    if path and (call := _read(tools, path)):
        return Reply("Nothing needs to change so far. I will read the next part.", call)
    return _summary(path, text)


def _summary(path: str | None, history: str) -> Reply:
    """Return a summary from which a client that compacts by itself can carry on.

    It also serves as a title.
    """
    place = _END if _END in history else _go_on_to(path) if path else ""
    summary = f"The user asked: {_TASK} Nothing needs to change so far. {place}"
    return Reply(f"<state_snapshot>{summary} </state_snapshot>" if "<state_snapshot>" in history else summary)


def _read(tools: dict[str, Json], path: str) -> Call | None:
    """Return a call that reads `path` with one of the client's tools, or None if no tool can."""
    for name in ("read", "Read", "read_file"):
        if tool := tools.get(name):
            fields = (tool.get("parameters") or tool["input_schema"])["properties"]
            return Call(name, {next(field for field in fields if "path" in field.lower()): path})
    for name, field in (("exec_command", "cmd"), ("bash", "command")):
        if name in tools:
            return Call(name, {field: f"cat {path}"})
    return None


def _submit(tools: dict[str, Json]) -> Call | None:
    """Return the command that ends mini-swe-agent's run, or None for a client that ends on a reply."""
    if list(tools) == ["bash"]:
        return Call("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})
    return None
