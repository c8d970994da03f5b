"""Reads the fuzzer's bytes as a series of choices. Once they run out, the first option is always chosen."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, TypeVar

T = TypeVar("T")

_TEXTS = (
    *("word", "", " ", "\n", "\r\n", "\0", "\ud83d", "\ude00", "😀", "\u2028", "漢字", "²", "\x1b[31m"),
    *('"', "\\", "{", "}", "[", "```", "```bash\nls\n```", "<|im_end|>", "</think>", "Ok.", "0", "-1"),
    *("src/app.py", "Traceback (most recent call last):\n", "ValueError: no\n", "Exit code: 1\n"),
    *("Never change the tests. ", "<returncode>0</returncode>", "data:image/png;base64,AAAA"),
)
_SCALARS: tuple[Any, ...] = (
    None,
    True,
    False,
    0,
    1,
    -1,
    17,
    4096,
    0.5,
    -0.0,
    1e308,
    2**63,
    10**40,
    "",
    "17",
    [],
    {},
)
_KEYS = (
    *("type", "role", "content", "text", "id", "name", "arguments", "input", "output", "function", "error"),
    *("tool_calls", "function_call", "call_id", "tool_use_id", "usage", "message", "delta", "code", "n"),
    *("thinking", "budget_tokens", "stream", "stream_options", "max_tokens", "n_predict", "functions"),
    *("previous_response_id", "reasoning_content", "cache_control", "signature", "encrypted_content"),
)
_NAMES = (
    *(
        "user",
        "assistant",
        "tool",
        "system",
        "developer",
        "function",
        "message",
        "text",
        "image_url",
        "custom",
    ),
    *("tool_use", "tool_result", "thinking", "reasoning", "function_call", "function_call_output"),
    *("custom_tool_call", "custom_tool_call_output", "computer_call_output", "item_reference", "error"),
)


class Draw:
    def __init__(self, data: bytes) -> None:
        self._bytes = iter(data)

    def below(self, limit: int) -> int:
        number = next(self._bytes, 0)
        return (number if limit <= 256 else number << 8 | next(self._bytes, 0)) % limit

    def one_in(self, times: int) -> bool:
        return self.below(times) == times - 1

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def raw(self, most: int) -> bytes:
        return bytes(self.below(256) for _ in range(self.below(most + 1)))

    def text(self) -> str:
        if self.one_in(8):
            return self.raw(12).decode(errors="replace")
        return "".join(self.pick(_TEXTS) for _ in range(1 + self.below(3)))

    def value(self, depth: int = 2) -> Any:
        """Return any JSON value. Keys and names that the APIs use are the most likely."""
        match self.below(5 if depth else 3):
            case 0:
                return deepcopy(self.pick(_SCALARS))
            case 1:
                return self.pick(_NAMES)
            case 2:
                return self.text()
            case 3:
                return [self.value(depth - 1) for _ in range(self.below(3))]
            case _:
                return {self.pick(_KEYS): self.value(depth - 1) for _ in range(self.below(4))}

    def damage(self, tree: Any) -> None:
        """Replace, add or remove one value, anywhere in the tree."""
        holder = self.pick(_containers(tree))
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        if keys and not self.one_in(3):
            key = self.pick(keys)
            if self.one_in(3):
                del holder[key]
            else:
                holder[key] = self.value()
        elif isinstance(holder, dict):
            holder[self.pick(_KEYS)] = self.value()
        else:
            holder.insert(self.below(len(holder) + 1), self.value())

    def pieces(self, data: bytes) -> list[bytes]:
        """Split the data at random places, as a network might deliver it."""
        if self.one_in(8):
            return [data[at : at + 1] for at in range(len(data))]
        cuts = sorted({0, len(data), *(self.below(len(data) + 1) for _ in range(self.below(12)))})
        return [data[cuts[at - 1] : cuts[at]] for at in range(1, len(cuts))]


def _containers(tree: Any) -> list[Any]:
    found = [tree]
    for node in found:
        children = node.values() if isinstance(node, dict) else node
        found += (child for child in children if isinstance(child, dict | list))
    return found
