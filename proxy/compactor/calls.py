"""What a tool call was made on. Its arguments are parsed once, when they are first needed."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

FILE_NAME = re.compile(r"[\w-]{1,80}\.[A-Za-z]\w{0,7}\b")
_WRITTEN_CALL = re.compile(r"[\w.:-]{1,80}\((.*)\)\s*\Z", re.DOTALL)  # as in read(path="a.py")
_KEYWORD = re.compile(r"(^|, )(\w+)=")


@dataclass(frozen=True)
class ToolCall:
    tool: str
    """Empty for a command that an agent with no native calls wrote in its reply."""
    text: str

    @cached_property
    def arguments(self) -> dict[str, Any]:
        text = self.text
        if written := _WRITTEN_CALL.match(text):
            inner = written[1]
            text = inner if inner.startswith("{") else "{" + _KEYWORD.sub(r'\1"\2":', inner) + "}"
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = None
        return value if isinstance(value, dict) else {"input": self.text}

    @property
    def is_command(self) -> bool:
        """Whether it runs a shell command. An editor tool has a `command` too, but beside a `path`."""
        if not self.tool:
            return True
        return ("command" in self.arguments or "cmd" in self.arguments) and "path" not in self.arguments

    @cached_property
    def target(self) -> str:
        """A command's first line, or else the first line that names a file."""
        given = self.arguments
        if self.tool and self.is_command:
            return str(given.get("command") or given.get("cmd")).strip()[:300].partition("\n")[0]
        texts = sorted((str(value).strip()[:1500] for value in given.values()), key=lambda text: "\n" in text)
        lines = [line[:300] for text in texts for line in text.split("\n")]
        paths = (line for line in lines if FILE_NAME.search(line) or line.startswith("/"))
        return next(paths, lines[0] if lines else "")

    @property
    def files(self) -> list[str]:
        """The names of the files in its target, without their folders."""
        return FILE_NAME.findall(self.target)
