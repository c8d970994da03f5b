"""Shortening bulk to its head, a marker and its tail. The user's words and attached files are not bulk."""

import json
from collections.abc import Iterable
from typing import Any

from proxy.history.thread import Thread
from proxy.history.view import Change, History, Kind, Part, Role
from proxy.history.voices import is_output

LEAST_WEIGHT = 60
_MARKER_WEIGHT = 30
_NEWEST_SHARE = 0.7


def clipped(text: str, characters: int) -> str:
    if len(text) <= characters + 100:  # the marker would eat the saving
        return text
    head, tail = text[: characters // 2], text[len(text) - characters // 2 :]
    # Whole lines, unless that would cost much.
    head = head[: head.rfind("\n", int(len(head) * 0.8)) + 1] or head
    tail = tail[tail.find("\n", 0, int(len(tail) * 0.2)) + 1 :]
    gone = len(text) - len(head) - len(tail)
    return f"{head}\n[... {gone} characters were cut here to fit the context window ...]\n{tail}"


def one_line(text: str, length: int) -> str:
    """Quoted text is kept to one line, so that it can't pass for another line of the note."""
    text = " ".join(text[: 4 * length].split())
    return text if len(text) <= length else f"{text[:length].rpartition(' ')[0] or text[:length]} ..."


def shortened(history: History, index: int, characters: int) -> Change:
    texts = {
        number: (_clipped_arguments if part.kind is Kind.CALL else clipped)(part.text, characters)
        for number, part in _bulk(history, index)
        if len(part.text) > characters
    }
    return Change(index, texts)


def clips_to_save(thread: Thread, start: int, excess: int) -> tuple[dict[int, int], int]:
    """Clips from `start` on that save `excess` weight, or as much as they can, and what they save.

    The largest parts are brought down to one level. The last entry is what the model is about to answer, so
    it is spared if the others can bear the cost.
    """
    history = thread.history
    sizes = [
        (position, history.weigh(part.text), len(part.text))
        for position in range(start, len(thread))
        for _, part in _bulk(history, thread.indices[position])
    ]
    others = [size for size in sizes if size[0] != len(thread) - 1]
    kept = sum(weight for _, weight, _ in sizes) - excess
    if thread.entries[-1].weight <= _NEWEST_SHARE * kept and _saving(others, LEAST_WEIGHT) >= excess:
        sizes = others
    level = _level(sizes, excess)
    clips: dict[int, int] = {}
    for position, weight, length in sizes:
        if weight > level + _MARKER_WEIGHT:
            clips[position] = min(length * level // weight, clips.get(position, length))
    return clips, _saving(sizes, level)


def _saving(sizes: Iterable[tuple[int, int, int]], level: int) -> int:
    return sum(max(weight - level - _MARKER_WEIGHT, 0) for _, weight, _ in sizes)


def _level(sizes: list[tuple[int, int, int]], excess: int) -> int:
    """The highest level that saves enough."""
    low, high = LEAST_WEIGHT, max((weight for _, weight, _ in sizes), default=0)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if _saving(sizes, middle) >= excess else (low, middle - 1)
    return low


def _bulk(history: History, index: int) -> list[tuple[int, Part]]:
    speaks = history.entries[index].role is not Role.ASSISTANT and not is_output(history, index)
    return [
        (number, part)
        for number, part in enumerate(history.parts(index))
        if part.path is not None and not (speaks and part.kind is Kind.TEXT)
    ]


def _clipped_arguments(text: str, characters: int) -> str:
    """Still JSON, and still in the tool's own shape if the bulk is in its top-level strings."""
    arguments: Any = json.loads(text)
    if isinstance(arguments, dict):
        long = [
            key for key, value in arguments.items() if isinstance(value, str) and len(value) > characters // 4
        ]
        arguments |= {key: clipped(arguments[key], characters // len(long)) for key in long}
        if len(shorter := json.dumps(arguments, ensure_ascii=False)) < 1.25 * characters + 400:
            return shorter
    return json.dumps({"shortened_arguments": clipped(text, characters)}, ensure_ascii=False)
