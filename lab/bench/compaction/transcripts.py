"""Recorded conversations, and the rewrites that make them stand for other kinds of agent.

`command.py` describes a transcript's format, and the sources of those behind the published figures.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from lab.cache import LabError
from lab.wire import Json

# Plain words only: a path or an identifier here would take names out of the recall score.
HOUSE_RULES = (
    "Read a file before you edit it, and keep each change as small as the task allows. "
    "Run the tests after every change; if one fails, find the cause before you go on. "
    "Do not guess at a path, a flag or a name: look it up. "
    "When you are done, say what you changed and what you did not check.\n"
)


@dataclass(frozen=True)
class Transcript:
    name: str
    messages: list[Json]
    tools: list[Json]

    def turns(self) -> list[int]:
        """Return the index at which each reply starts. The messages before it are that turn's request."""
        replies = [message["role"] == "assistant" for message in self.messages]
        return [index for index in range(1, len(replies)) if replies[index] and not replies[index - 1]]


def find(folder: Path, patterns: Sequence[str]) -> list[str]:
    """Return the relative paths of the transcripts in the subfolders that match, or of all of them."""
    paths: set[Path] = set()
    for glob in [f"{pattern}/**/*.json" for pattern in patterns] or ["**/*.json"]:
        if not (matches := set(folder.glob(glob))):
            raise LabError(f"no transcript matches {folder / glob}")
        paths |= matches
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def read(folder: Path, name: str) -> Transcript:
    try:
        recorded = json.loads((folder / name).read_bytes())
        if {"user", "assistant"} <= {message["role"] for message in recorded["messages"]}:
            return Transcript(name, recorded["messages"], recorded.get("tools") or [])
    except (ValueError, KeyError, TypeError):
        pass
    raise LabError(f"{folder / name} is no transcript: it needs `messages` from a user and an assistant")


def text_of(value: Any) -> str:
    """Return every string in a message, with the arguments of calls decoded."""
    if isinstance(value, dict):
        if isinstance(value.get("arguments"), str):
            value = value | {"arguments": _decoded(value["arguments"])}
        value = [item for key, item in value.items() if key not in ("id", "tool_call_id", "role", "type")]
    if isinstance(value, list):
        return "\n".join(filter(None, map(text_of, value)))
    return value if isinstance(value, str) else ""


def calls_of(message: Json) -> Iterator[tuple[str, Json]]:
    """Yield the name and arguments of each well-formed tool call."""
    for call in message.get("tool_calls") or []:
        if isinstance(arguments := _decoded(call["function"]["arguments"]), dict):
            yield call["function"]["name"], arguments


def with_longer_system_prompt(transcript: Transcript, tokens: int, count: Callable[[str], int]) -> Transcript:
    added = HOUSE_RULES * round(tokens / count(HOUSE_RULES))
    first, *rest = transcript.messages
    if first["role"] == "system":
        added = f"{text_of(first)}\n\n{added}"
    else:
        rest.insert(0, first)
    return replace(transcript, messages=[{"role": "system", "content": added}, *rest])


def with_output_as_user(transcript: Transcript) -> Transcript:
    """Rewrite the transcript so that calls are fenced text, and their output comes from the user."""
    messages: list[Json] = []
    for role, run in groupby(transcript.messages, key=lambda message: message["role"]):
        if role == "tool":
            output = "\n\n".join(text_of(result.get("content")) for result in run)
            messages.append({"role": "user", "content": output})
        else:
            messages += map(_with_fenced_calls, run)
    return replace(transcript, messages=messages, tools=[])


def _with_fenced_calls(message: Json) -> Json:
    if not message.get("tool_calls"):
        return message
    parts = [text_of(message.get("content")), *(_fenced(call["function"]) for call in message["tool_calls"])]
    kept = {key: value for key, value in message.items() if key != "tool_calls"}
    return kept | {"content": "\n\n".join(filter(None, parts))}


def _fenced(function: Json) -> str:
    arguments = _decoded(function["arguments"])
    if isinstance(arguments, dict):
        labelled = len(arguments) > 1
        arguments = "\n".join(
            f"{key}: {value}" if labelled else str(value) for key, value in arguments.items()
        )
    return f"```{function['name']}\n{arguments}\n```"


def _decoded(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments
