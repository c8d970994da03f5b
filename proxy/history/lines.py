"""The lines of a file as a tool shows them: perhaps numbered, and perhaps inside a JSON string."""

import re

_MARGIN = re.compile(r" {0,8}(?:L(?=\d))?(\d{1,7})(?:→|\t|: |:$| ?\| ?|#?[a-zA-Z]{2}[|:])")


def separator(text: str) -> str:
    """Return what ends the text's lines: a newline, or the two characters that stand for one in JSON."""
    return "\\n" if text.count("\\n") > 8 * (text.count("\n") + 1) else "\n"


def number(line: str) -> int | None:
    """Return the line number in a line's margin, if it has one."""
    found = _MARGIN.match(line)
    return int(found[1]) if found else None


def contents(text: str) -> set[str]:
    """Return the lines without margins or indentation. If most are numbered, the rest are left out."""
    lines = text.split(separator(text))
    numbered = [line[found.end() :] for line in lines if (found := _MARGIN.match(line))]
    return {line.strip() for line in (numbered if 2 * len(numbered) > len(lines) else lines)} - {""}
