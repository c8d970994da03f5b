"""Finds the fields of a request that a sentence speaks of.

Upstreams name a field in their own way: `messages.3.assistant.reasoning_content`, `#/stream_options`,
`presencePenalty`, or a path in the request that a gateway translated ours into. Only fields that were really
sent are found, and a field whose name is an everyday word only where it stands as a name.
"""

import re
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from proxy.param_filter.fields import OPAQUE
from proxy.param_filter.paths import EACH, KEY, MAX_DEPTH, Json, Path

_MAX_NODES = 100_000

_NAME = re.compile(r"(?<![\w-])[A-Za-z_][\w-]*+(?:\[\d*\]|[./][\w-]++)*+", re.ASCII)
_LOOKS_LIKE_CODE = re.compile(r"[_.\[/]|[a-z][A-Z]")
_BEFORE_A_NAME = re.compile(
    r"(?:^|[:,(\[{/]|\b(?:param(?:eter)?|field|argument|property|key|option|support|accept|allow|invalid"
    r"|unsupported|the|and|or|both|with|when|if|unless|function|setting|for|of|-)s?) *\Z",
    re.IGNORECASE,
)
_AFTER_A_NAME = re.compile(
    r" *(?:\Z|[:,.=+)\]}]|(?:is|are|not|and|or|must|may|can|cannot|does|should|with|when|for|in|on|to"
    r"|param(?:eter)?s?|field|argument|value|level|mode|enabled|requires?)\b)",
    re.IGNORECASE,
)

# What upstreams call a feature, and the fields that ask for it.
_THINKING = ("reasoning_effort", "reasoning", "thinking", "think", "enable_thinking")
_FEATURES = {
    "think": _THINKING,
    "thinking": _THINKING,
    "reasoning": _THINKING,
    "penalty": ("frequency_penalty", "presence_penalty"),
    "streaming": ("stream",),
}


@dataclass(frozen=True)
class Mention:
    """A field of the request, with the first list index in the error's own path to it."""

    path: Path
    index: int | None = None


class FieldIndex:
    """Every path in one request, by the name that it ends in."""

    def __init__(self, sent: Json) -> None:
        self._sent = sent
        self._by_name: defaultdict[str, list[Path]] = defaultdict(list)
        for path in _paths(sent):
            self._by_name[_fold(path[-1])].append(path)

    def mentions(self, text: str) -> list[Mention]:
        found: list[Mention] = []
        for name in _NAME.finditer(text):
            before, after = text[max(0, name.start() - 16) : name.start()], text[name.end() : name.end() + 16]
            if _LOOKS_LIKE_CODE.search(name[0]) or (before[-1:] in tuple("'\"`") and after[:1] == before[-1]):
                found += self.resolve(name[0])
            elif _BEFORE_A_NAME.search(before) and _AFTER_A_NAME.match(after):
                found += [mention for mention in self.resolve(name[0]) if len(mention.path) == 1]
        return list(dict.fromkeys(found))

    def resolve(self, name: str) -> list[Mention]:
        steps = re.findall(r"[\w-]+", name)
        index = next((int(step) for step in steps if step.isdecimal() and len(step) < 9), None)
        keys = [step for step in steps if not step.isdecimal()]
        if keys[:1] == ["body"]:
            keys = keys[1:]
        if not keys:
            return []
        paths = self._matches(keys, in_list=index is not None)
        if not paths and index is None:
            paths = self._matches(["".join(keys)], in_list=False)
        if not paths and len(keys) == 1:
            paths = [(field,) for field in _FEATURES.get(keys[0].lower(), ()) if field in self._sent]
        return [Mention(path, index) for path in paths]

    def _matches(self, keys: list[str], in_list: bool) -> list[Path]:
        """The path that ends in the last key and has most in common with the others."""
        if keys[0] in self._sent and not OPAQUE.isdisjoint(keys[1:]):
            return [(keys[0],)]
        paths = self._by_name.get(_fold(keys[-1]), [])
        if keys[0] in self._sent:
            paths = [path for path in paths if path[0] == keys[0]]
        elif in_list:
            paths = [path for path in paths if EACH in path]
        if not paths:
            return []
        return [max(paths, key=lambda path: (len(set(keys).intersection(path)), -len(path)))]


def _fold(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()


def _paths(sent: Json) -> list[Path]:
    """Breadth first, so that a long history can't crowd out the top-level fields."""
    paths: dict[Path, None] = {}
    queue: deque[tuple[Path, Any]] = deque([((), sent)])
    room = _MAX_NODES
    while queue and room > 0:
        path, node = queue.popleft()
        if isinstance(node, list):
            children = [((*path, EACH), item) for item in node[:room]]
        else:
            children = [((*path, key), node[key]) for key in list(node)[:room] if KEY.fullmatch(key)]
            paths.update((child, None) for child, _ in children)
        room -= len(children)
        queue.extend(
            (child, value)
            for child, value in children
            if isinstance(value, dict | list)
            and len(child) < MAX_DEPTH
            and not (path and child[-1] in OPAQUE)
        )
    return list(paths)
