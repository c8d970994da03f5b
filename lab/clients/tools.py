"""Each coding agent's tools for files and commands, and the arguments that let it use them unattended."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from lab.sdk import Call
from lab.wire import Json


@dataclass(frozen=True)
class Tools:
    shell: str = "bash"
    command_field: str = "command"
    timeout_field: str = "timeout"
    path_field: str | None = None
    """The argument that names a file. It is None if the agent has only a shell for files."""
    names: tuple[str, str, str] = ("read", "write", "edit")
    replacement: Callable[[str, str], Json] = lambda old, new: {"oldString": old, "newString": new}
    writes_content_first: bool = False
    """Whether `write` lists its content before its path. The server's grammar enforces that order."""
    permissions: tuple[str, ...] = ()
    """The command-line arguments that let the agent change files and run commands without asking."""

    def bash(self, command: str) -> Call:
        return Call(self.shell, {self.command_field: command})

    def read(self, path: Path | str, **lines: int) -> Call:
        """Return a call that reads a file. `lines` may hold an `offset`, counted from 1, and a `limit`."""
        return Call(self.names[0], {self.path_field: str(path), **lines})

    def write(self, path: Path | str, content: str) -> Call:
        """Return a call that writes a file. The content must end with a newline."""
        if self.path_field is None:
            return self.bash(f"cat > {path} <<'END_OF_FILE'\n{content}END_OF_FILE")
        fields = [(self.path_field, str(path)), ("content", content)]
        return Call(self.names[1], dict(reversed(fields) if self.writes_content_first else fields))

    def edit(self, path: Path | str, old: str, new: str) -> Call:
        return Call(self.names[2], {self.path_field: str(path), **self.replacement(old, new)})


TOOLS: Mapping[str, Tools] = {
    "pi": Tools(
        path_field="path", replacement=lambda old, new: {"edits": [{"oldText": old, "newText": new}]}
    ),
    "opencode": Tools(path_field="filePath", writes_content_first=True),
    "claude-code": Tools(
        "Bash",
        path_field="file_path",
        names=("Read", "Write", "Edit"),
        replacement=lambda old, new: {"old_string": old, "new_string": new},
        permissions=("--permission-mode", "acceptEdits", "--allowedTools", "Bash,Skill"),
    ),
    "codex": Tools("exec_command", "cmd", "yield_time_ms", permissions=("--sandbox", "workspace-write")),
}
