"""Finds the fields of a request that a sentence speaks of.

Upstreams name a field in their own way: `messages.3.assistant.reasoning_content`, `#/stream_options`,
`presencePenalty`, "reasoning effort", or a path in the request that a gateway translated ours into. Only
fields that were really sent are found. An everyday word, such as `user`, counts only where it is used as a
name.
"""

import re
from collections import defaultdict, deque
from dataclasses import dataclass
from itertools import islice
from typing import Any

from proxy.param_filter.fields import OPAQUE
from proxy.param_filter.paths import EACH, KEY, MAX_DEPTH, Json, Path, holders

_MAX_NODES = 100_000
_MAX_PATHS_PER_NAME = 32

_NAME = re.compile(r"(?<![\w-])[A-Za-z_][\w-]*+(?:\[\d*\]|[./][\w-]++)*+", re.ASCII)
_LOOKS_LIKE_CODE = re.compile(r"[_.\[/]|[a-z][A-Z]")
_QUOTED_WORD = re.compile(r"""['"`]([a-z]{1,16})['"`]""")
_NOUN = r"(?:param(?:eter)?s?|fields?|arguments?|propert(?:y|ies)|keys?|options?|settings?)"
_CALLED_A_FIELD = re.compile(rf"\b{_NOUN}:? \0|\0(?: {_NOUN}\b|=)|(['\"`])\0\1", re.IGNORECASE)
_STANDS_ALONE = re.compile(
    r"(?:^|[-+:,(\[{/]|\b(?:supports?|supported|accept|allow|invalid|unsupported|the|and|or|both|with|when"
    r"|if|unless|for|of|in|because|requires|request|using|function|adaptive|extended)) *\0"
    r" *(?:\Z|[-+:;,.=()\]}]|(?:is|are|not|and|or|must|may|can|cannot|does|should|with|when|for|in|on|to"
    r"|from|only|value|level|budget|mode|enabled|requires|isn)\b)",
    re.IGNORECASE,
)

# What upstreams call a feature, and the fields that ask for it.
_THINKING: list[Path] = [
    ("reasoning_effort",),
    ("reasoning",),
    ("thinking",),
    ("think",),
    ("enable_thinking",),
]
_FEATURES: dict[str, list[Path]] = {
    **dict.fromkeys(("think", "thinking", "reasoning", "thinkinglevel", "thinkingconfig"), _THINKING),
    "reasoningeffort": [("output_config", "effort")],
    "penalty": [("frequency_penalty",), ("presence_penalty",)],
    "streaming": [("stream",)],
}


@dataclass(frozen=True)
class Mention:
    """A field of the request. `index` is the first list index in the error's own path to the field."""

    path: Path
    index: int | None = None


class FieldIndex:
    """An index of every path in one request, by its last key and by the word that it holds."""

    def __init__(self, sent: Json) -> None:
        self._sent = sent
        self._by_word: dict[str, Path] = {}
        self._by_name: defaultdict[str, list[Path]] = defaultdict(list)
        for path in _paths(sent):
            self._by_name[_fold(path[-1])].append(path)
            if len(path) <= 2 and isinstance(value := next(holders(sent, path))[path[-1]], str):
                self._by_word.setdefault(value, _owner_of_type(path))
            if len(path) == 2:  # `reasoning.effort` also goes by `reasoningEffort`
                self._by_name[_fold("".join(path))].append(path)

    def mentions(self, text: str) -> list[Mention]:
        """Return the fields that the text names."""
        text = self._with_names_joined(text)
        found: list[Mention] = []
        for name in _NAME.finditer(text):
            context = (
                f"{text[max(0, name.start() - 16) : name.start()]}\0{text[name.end() : name.end() + 16]}"
            )
            if _LOOKS_LIKE_CODE.search(name[0]) or _CALLED_A_FIELD.search(context):
                found += self.resolve(name[0])
            elif _STANDS_ALONE.search(context):
                top_level = [path for path in self._by_name.get(_fold(name[0]), []) if len(path) == 1]
                found += [Mention(path) for path in top_level[:1]] or self._feature(name[0])
        return list(dict.fromkeys(found))

    def holding(self, text: str) -> list[Mention]:
        """Return the fields whose values the text quotes, for an error that names no field."""
        return [Mention(self._by_word[word]) for word in _QUOTED_WORD.findall(text) if word in self._by_word]

    def resolve(self, name: str) -> list[Mention]:
        """Return the field that a name or a path stands for, or several if it names a feature."""
        steps = re.findall(r"[\w-]+", name)
        index = next((int(step) for step in steps if step.isdecimal() and len(step) < 9), None)
        keys = [step for step in steps if not step.isdecimal()]
        # Whatever comes before a field of the request is the upstream's own wrapping, such as `body`.
        keys = keys[next((at for at, key in enumerate(keys[:2]) if key in self._sent), 0) :]
        if not keys:
            return []
        if path := self._best_match(keys, in_list=index is not None):
            return [Mention(_owner_of_type(path), index)]
        return self._feature(keys[-1]) if index is None else []

    def _best_match(self, keys: list[str], in_list: bool) -> Path | None:
        """Return the path that ends in the last key, and shares the most of the other keys."""
        root, leaf = keys[0], keys[-1]
        paths = self._by_name.get(_fold(leaf), [])
        if root in self._sent:
            value = self._sent[root]
            is_its_type = isinstance(value, dict) and leaf in ("type", value.get("type"))
            if is_its_type or not OPAQUE.isdisjoint(keys[1:]):
                return (root,) if KEY.fullmatch(root) else None
            paths = [path for path in paths if path[0] == root]
        elif in_list:
            paths = [path for path in paths if EACH in path]
        elif not paths:
            paths = self._by_name.get(_fold("".join(keys)), [])
        shared = set(keys).intersection
        return max(
            paths[:_MAX_PATHS_PER_NAME], key=lambda path: (len(shared(path)), -len(path)), default=None
        )

    def _feature(self, name: str) -> list[Mention]:
        return [Mention(path) for path in _FEATURES.get(_fold(name), ()) if any(holders(self._sent, path))]

    def _with_names_joined(self, text: str) -> str:
        """Write words that spell a field, such as "parallel tool calls", with underscores."""
        words = text.split(" ")
        for length in (3, 2):
            for at in range(len(words) - length, -1, -1):
                name = "_".join(words[at : at + length])
                folded = _fold(name.strip(".,:;'\"`"))
                if (folded in self._by_name or folded in _FEATURES) and all(words[at : at + length]):
                    words[at : at + length] = [name]
        return " ".join(words)


def _owner_of_type(path: Path) -> Path:
    """Return an object's path for that of its `type`. `thinking` is no use without its type, so both go."""
    return path[:1] if path[1:] == ("type",) else path


def _fold(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()


def _paths(sent: Json) -> list[Path]:
    """Return the request's paths breadth first, so that a long history can't crowd out other fields."""
    paths: dict[Path, None] = {}
    queue: deque[tuple[Path, Any]] = deque([((), sent)])
    room = _MAX_NODES
    while queue and room > 0:
        path, node = queue.popleft()
        if isinstance(node, list):
            children = [((*path, EACH), item) for item in node[: room // 8]]
        else:
            children = [((*path, key), node[key]) for key in islice(node, room) if KEY.fullmatch(key)]
            paths.update((child, None) for child, _ in children)
        room -= len(children)
        for child, value in children:
            is_opaque = path and child[-1] in OPAQUE
            if isinstance(value, dict | list) and len(child) < MAX_DEPTH and not is_opaque:
                queue.append((child, value))
    return list(paths)
