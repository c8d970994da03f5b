"""Which files a shell script reads and writes, as far as its text shows. Nothing is run or expanded."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from proxy.history.files import Access, Verb, normal

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*+|\\\n)
      | (?P<operator>[\d&]?>>|[\d&]?>[|&]?|<<<|<<-?|<|\|\||&&|[|;&()\n])
      | (?P<word>(?:[^\s'"\\|;&()<>]++|\\.|'[^']*+'|"(?:[^"\\]++|\\.)*+")++)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*+)'|"((?:[^"\\]++|\\.)*+)"|\\(.)""", re.DOTALL)
_MOST_TOKENS = 4000
_PREFIX = re.compile(r"\w+=.*|sudo|env|time|command|then|else|do|\{", re.DOTALL)
_SHELLS = frozenset({"sh", "bash", "zsh", "dash"})
_PRINTERS = frozenset({"echo", "printf"})
_WHOLE_READERS = frozenset({"cat", "nl", "bat", "less", "more", "type", "Get-Content"})
_PART_READERS = frozenset({"head", "tail", "sed"})
_LOOKERS = frozenset({"cd", "pwd", "ls", "tree", "find", "fd", "grep", "rg", "wc", "sort", "uniq", "which"})
_HARMLESS = _LOOKERS | _WHOLE_READERS | _PART_READERS | _PRINTERS
_GIT_LOOKERS = frozenset({"status", "diff", "log", "show", "blame", "grep"})
_RANGE = re.compile(r"(\d+),[\d$+]+p|\+(\d+)")
_OPENED_TO_WRITE = re.compile(
    r"""open\(\s*['"]([^'"\n]{1,300})['"],\s*(?:mode=)?['"]w | Path\(['"]([^'"\n]{1,300})['"]\)\.write_text
      | writeFile(?:Sync)?\(\s*['"]([^'"\n]{1,300})['"]""",
    re.VERBOSE,
)
_READS_A_FILE = re.compile(r"\.read(?:_text|lines)?\(|readFile|\.load\(|\bin open\(")


@dataclass
class Command:
    """One program of a script, with its arguments unquoted."""

    words: list[str] = field(default_factory=list)
    redirects: list[tuple[str, str]] = field(default_factory=list)
    is_piped: bool = False
    """Whether the output goes to the next command."""

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""

    @property
    def operands(self) -> list[str]:
        return [word for word in self.words[1:] if word and not word.startswith("-")]

    @property
    def outputs(self) -> list[tuple[str, bool]]:
        """The files that get the output, each with whether the output is appended."""
        found = [(path, ">>" in sign) for sign, path in self.redirects if re.fullmatch(r"[1&]?>[>|]?", sign)]
        if self.program == "tee":
            found += [(path, "-a" in self.words or "--append" in self.words) for path in self.operands]
        return [(path, appends) for path, appends in found if not path.startswith("/dev/")]

    @property
    def edits_in_place(self) -> bool:
        flags = (re.match(r"-[a-zA-Z]{0,3}i|--in-place", word) for word in self.words)
        return self.program in ("sed", "perl") and any(flags)

    @property
    def only_looks(self) -> bool:
        """Whether the command is known to change nothing."""
        if self.outputs or self.edits_in_place or {"-delete", "-exec"} & set(self.words):
            return False
        if self.program == "git":
            return not _GIT_LOOKERS.isdisjoint(self.words[1:2])
        return self.program in _HARMLESS


def commands(script: str) -> list[Command]:
    """Parse a script into its commands, with those of an inner `bash -c` in its place."""
    found: list[Command] = []
    for command in _split(script):
        is_shell = command.program in _SHELLS and len(command.words) > 2 and command.words[1].endswith("c")
        found += _split(command.words[2]) if is_shell else [command]
    return found


def accesses(parsed: list[Command], script: str, folder: str) -> Iterator[Access]:
    """Yield what a script, whose commands are `parsed`, does to files.

    A redirect is a WRITE only if the text stands in the script, since a cut can't damage a program's output.
    """
    pipeline: list[Command] = []
    written: set[str] = set()
    for command in parsed:
        pipeline.append(command)
        names_paths = command.program in ("cd", "mv", "cp") or command.edits_in_place
        paths = [normal(operand, folder) for operand in command.operands if names_paths]
        is_literal = any(
            each.program in _PRINTERS or any(sign.startswith("<<") for sign, _ in each.redirects)
            for each in pipeline
        )
        for path, appends in command.outputs:
            if is_literal and not appends:
                written.add(normal(path, folder))
            yield Access(Verb.WRITE if is_literal and not appends else Verb.EDIT, normal(path, folder))
        if command.program == "cd" and paths:
            folder = paths[0]
        elif command.program in ("mv", "cp") and len(paths) == 2:
            yield Access(Verb.WRITE if paths[0] in written else Verb.EDIT, paths[1])
        elif command.edits_in_place:
            yield from (Access(Verb.EDIT, path) for path in paths[1:])
        if not command.is_piped:
            yield from _reads(pipeline, folder)
            pipeline = []
    if not written:  # otherwise any code in the script is the text of a file
        yield from written_by_code(script, folder)


def moves(parsed: list[Command], folder: str) -> Iterator[tuple[str, str]]:
    """Yield each path that a script first of all moves or removes, with its new path or an empty string."""
    for command in parsed:
        if command.program == "git" and "--cached" not in command.words:
            command = Command(command.words[1:])
        paths = [normal(operand, folder) for operand in command.operands]
        if command.program == "cd" and paths:
            folder = paths[0]
        elif command.program == "rm":
            yield from ((path, "") for path in paths)
        elif command.program == "mv" and len(paths) == 2:
            name = paths[0].rpartition("/")[2]
            is_folder = "." in name and "." not in paths[1].rpartition("/")[2]
            yield paths[0], f"{paths[1]}/{name}" if is_folder else paths[1]
        elif command.program != "mkdir":
            return  # what follows may not have run


def written_by_code(code: str, folder: str) -> Iterator[Access]:
    """Yield the files that Python or JavaScript opens for writing. Code that also reads makes an edit."""
    verb = Verb.EDIT if _READS_A_FILE.search(code) else Verb.WRITE
    for found in _OPENED_TO_WRITE.finditer(code):
        yield Access(verb, normal(found[found.lastindex or 0], folder))


def _reads(pipeline: list[Command], folder: str) -> Iterator[Access]:
    if not all(each.program in _WHOLE_READERS | _PART_READERS and each.only_looks for each in pipeline):
        return
    first = pipeline[0]
    paths = [word for word in first.operands[first.program == "sed" :] if not word.lstrip("+").isdecimal()]
    span = [word for each in pipeline if each.program in _PART_READERS for word in each.words]
    starts = [int((found[1] or found[2])[:9]) for found in map(_RANGE.fullmatch, span) if found]
    first_line = starts[0] if starts else None if {"tail", "sed"} & set(span) else 1
    for path in paths:
        yield Access(Verb.READ, normal(path, folder), " ".join(w for w in span if w not in paths), first_line)


def _split(script: str) -> Iterator[Command]:
    command, sign, position = Command(), "", 0
    heredocs: list[str] = []
    for _ in range(_MOST_TOKENS):
        if not (token := _TOKEN.search(script, position)):
            break
        position = token.end()
        if token["word"]:
            word = _QUOTED.sub(lambda found: found[found.lastindex or 0], token["word"])
            if sign:
                command.redirects.append((sign, word))
                heredocs += [word] * (sign in ("<<", "<<-"))
            elif command.words or not _PREFIX.fullmatch(word):
                command.words.append(word)
            sign = ""
        elif "<" in (operator := token["operator"] or "") or ">" in operator:
            sign = operator
        elif operator:
            command.is_piped = operator == "|"
            if command.words or command.redirects:
                yield command
            command, sign = Command(), ""
            while operator == "\n" and heredocs:
                end = re.compile(rf"^\t*{re.escape(heredocs.pop(0))}$", re.MULTILINE).search(script, position)
                position = end.end() if end else len(script)
    if command.words or command.redirects:
        yield command
