"""What a tool call does, read from the shape of its arguments, so that it holds for tools we don't know."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from proxy.history import agents, shell
from proxy.history.files import Access, Verb, normal

FILE_NAME = re.compile(r"[\w-]{1,80}\.[A-Za-z]\w{0,7}\b")
_LONGEST_PATH = 400
_WRITTEN_CALL = re.compile(r"[\w.:-]{1,80}\((.*)\)\s*\Z", re.DOTALL)  # as in read(path="a.py")
_KEYWORD = re.compile(r"(^|, )(\w+)=")
_XML_CALL = re.compile(r"</([\w-]{1,40})>\s*\Z")
_XML_TAG = re.compile(r"<([\w-]{1,40})>")
_PATCH_HEADER = re.compile(
    r"^(?:\*\*\* (?P<new>Add) File: |\*\*\* (?:Update|Delete) File: "
    r"|(?P<null>--- /dev/null\n)?\+\+\+ (?:b/)?)(?P<path>[^\t\n]{1,400})",
    re.MULTILINE,
)
_INNER_COMMAND = re.compile(r"""\b(?:cmd|command)"?:\s*+(["'`])((?:(?!\1)[^\\]|\\.)*+)\1""", re.DOTALL)
_ESCAPE = re.compile(r"""\\([n"'`\\])""")


@dataclass(frozen=True)
class ToolCall:
    """One call. Its arguments and its shell script are each parsed once, when first asked for."""

    tool: str
    """The tool's name. Empty if the agent has no native calls, and the model wrote the call in its reply."""
    text: str

    @property
    def name(self) -> str:
        return self._parsed[0]

    @property
    def arguments(self) -> dict[str, Any]:
        """The parsed arguments. Free-form input is under the key `input`."""
        return self._parsed[1]

    @cached_property
    def _parsed(self) -> tuple[str, dict[str, Any]]:
        text = self.text
        if not self.tool:
            return _written_in_a_reply(text)
        if written := _WRITTEN_CALL.match(text):
            inner = written[1]
            text = inner if inner.startswith("{") else "{" + _KEYWORD.sub(r'\1"\2":', inner) + "}"
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = None
        return self.tool, value if isinstance(value, dict) else {"input": self.text}

    @cached_property
    def script(self) -> str:
        """The shell script that the call runs. An editor tool's `command`, beside a path, is not one."""
        given = self.arguments
        command = next((given[key] for key in agents.COMMAND_KEYS if given.get(key)), "")
        if isinstance(command, list):
            command = shlex.join(map(str, command))
        if command and not (_path_in(given) and str(command).isidentifier()):
            return str(command)
        if agents.SHELL_TOOL.fullmatch(self.name) and not self._program:
            return str(given.get("input", ""))
        return "\n".join(_unescaped(found[2]) for found in _INNER_COMMAND.finditer(self._program))

    @cached_property
    def commands(self) -> list[shell.Command]:
        return shell.commands(self.script) if self.script else []

    @cached_property
    def _program(self) -> str:
        """The call's code if that code calls other tools, as in Codex's `exec`."""
        code = self.arguments.get("input") or self.arguments.get("code")
        return code if isinstance(code, str) and agents.INNER_CALL.search(code) else ""

    @property
    def inner_tools(self) -> list[str]:
        return agents.INNER_CALL.findall(self._program)

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        """What the call does to files."""
        given, folder = self.arguments, self._folder
        found = list(
            shell.accesses(self.commands, self.script, folder) if self.script else self._named_files()
        )
        if isinstance(code := given.get("code"), str) and not found:
            found += shell.written_by_code(code, folder)
        if not any(access.verb is Verb.WRITE for access in found) or "*** Begin Patch" in self.script:
            texts = [_unescaped(self._program)] if self._program else [self.script, *given.values()]
            found += (access for text in texts if isinstance(text, str) for access in _patched(text, folder))
        return tuple(dict.fromkeys(found))

    @property
    def moves(self) -> list[tuple[str, str]]:
        """Each path that the call moves or removes, with its new path or an empty string."""
        return list(shell.moves(self.commands, self._folder))

    @property
    def _folder(self) -> str:
        given = self.arguments
        return next((normal(str(given[key])) for key in agents.FOLDER_KEYS if given.get(key)), "")

    def _named_files(self) -> Iterator[Access]:
        """Yield an access for the file that the arguments name, and for each file in a list among them."""
        given = self.arguments
        lists = (value for key, value in given.items() if agents.FILES_KEY.fullmatch(key))
        items = [item for value in lists if isinstance(value, list) for item in value]
        for each in (given, *(item if isinstance(item, dict) else {"path": item} for item in items)):
            if (path := _path_in(each)) and (access := _access(self.name, each, normal(path))):
                yield access

    @cached_property
    def only_looks(self) -> bool:
        """Whether the call is known to change nothing."""
        if self.script:
            return all(command.only_looks for command in self.commands)
        verbs = {access.verb for access in self.accesses}
        return verbs == {Verb.READ} if verbs else bool(agents.SEARCH_TOOL.search(self.name))

    @property
    def target(self) -> str:
        """What the call acts on: its commands without any here-document, or else its first argument."""
        if "<<" in self.script:
            first, *others = self.script.strip().split("\n")
            return "; ".join([first, *(last for last in others[-1:] if " " in last.strip())])
        values = (value for value in self.arguments.values() if isinstance(value, str | int) and value)
        return self.script.strip().replace("\n", "; ") or str(next(values, "")).strip().partition("\n")[0]


def _path_in(given: dict[str, Any]) -> str:
    values = (value for key, value in given.items() if agents.PATH_KEY.fullmatch(key))
    paths = (value for value in values if isinstance(value, str) and len(value) < _LONGEST_PATH)
    return next((path for path in paths if "\n" not in path), "")


def _access(tool: str, given: dict[str, Any], path: str) -> Access | None:
    """Guess what a tool does to the file that it names. In doubt, a call with a text replaces the file."""
    used = {key: value for key, value in given.items() if value not in (None, "", False, [], -1)}
    action = " ".join(str(used[key]) for key in agents.ACTION_KEYS if key in used)
    has_text = any(agents.CONTENT_KEY.fullmatch(key) and isinstance(given[key], str) for key in given)
    has_text = has_text or any(isinstance(value, str) and "\n" in value for value in used.values())
    lines = {key: value for key, value in used.items() if agents.RANGE_KEY.fullmatch(key)}
    if agents.SEARCH_TOOL.search(tool) and not has_text and not any(map(agents.NEW_KEY.match, given)):
        return None
    if any(map(agents.EDIT_KEY.fullmatch, used)) or agents.EDIT_ACTION.search(action or tool):
        return Access(Verb.EDIT, path)
    if has_text:
        return Access(Verb.EDIT if lines else Verb.WRITE, path)
    if any(map(agents.NEW_KEY.match, given)):
        return Access(Verb.EDIT, path)
    if any(map(agents.QUERY_KEY.fullmatch, used)):
        return None
    starts = (re.search(r"\d{1,9}", str(lines[key])) for key in lines if agents.START_KEY.search(key))
    first_line = next((int(found[0]) for found in starts if found), None if "tail" in lines else 1)
    is_whole = first_line == 1 and all(agents.START_KEY.search(key) and lines[key] == 1 for key in lines)
    return Access(Verb.READ, path, "" if is_whole else str(sorted(map(str, lines.items()))), first_line)


def _patched(text: str, folder: str) -> Iterator[Access]:
    if "*** Begin Patch" in text or "\n@@" in text or text.startswith("*** "):
        for found in _PATCH_HEADER.finditer(text):
            if found["path"] != "/dev/null":
                verb = Verb.WRITE if found["new"] or found["null"] else Verb.EDIT
                yield Access(verb, normal(found["path"], folder))


def _unescaped(code: str) -> str:
    return _ESCAPE.sub(lambda found: "\n" if found[1] == "n" else found[1], code)


def _written_in_a_reply(text: str) -> tuple[str, dict[str, Any]]:
    """Parse the call that ends a reply: an XML element with a child for each argument, or a fenced block."""
    if (closing := _XML_CALL.search(text[-100:])) and (start := text.find(f"<{closing[1]}>")) >= 0:
        given, position = {}, start + 1
        while (tag := _XML_TAG.search(text, position)) and (end := text.find(f"</{tag[1]}>", tag.end())) > 0:
            given[tag[1]], position = text[tag.end() : end].strip(), end
        return closing[1], given
    if text.count("```") > 1:
        language, _, body = text.rsplit("```", 2)[1].partition("\n")
        return language.strip()[:40] or "sh", {"input": body.strip()}
    return "", {"input": text.strip().rpartition("\n")[2]}
