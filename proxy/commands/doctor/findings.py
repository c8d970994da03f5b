"""What a check says, and the report that is made of it."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

from proxy.names import printable

_WIDTH = 100
_INDENT = " " * 8
_NAMES_SHOWN = 6


class Level(Enum):
    OK = "ok"
    NOTE = "note"
    """The setup works, but may not be what the user wants."""
    FIX = "FIX"
    """Agents will fail until this is changed."""


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    fact: str
    advice: str = ""


def ok(fact: str) -> Finding:
    return Finding(Level.OK, fact)


def note(fact: str, advice: str = "") -> Finding:
    return Finding(Level.NOTE, fact, advice)


def fix(fact: str, advice: str) -> Finding:
    return Finding(Level.FIX, fact, advice)


def in_words(names: Iterable[str], most: int = _NAMES_SHOWN) -> str:
    """Join names, as in "a, b and c" or "a, b and 40 more"."""
    *first, last = names
    if len(first) >= most:
        first, last = first[: most - 1], f"{len(first) + 2 - most} more"
    return f"{', '.join(first)} and {last}" if first else last


def report(sections: Mapping[str, list[Finding]]) -> str:
    lines, to_fix = [], 0
    for title, findings in sections.items():
        lines.append(title)
        for finding in findings:
            lines += _wrapped(finding.fact, f"  {finding.level.value:6}") + _wrapped(finding.advice, _INDENT)
            to_fix += finding.level is Level.FIX
        lines.append("")
    lines.append(f"{to_fix} thing{'s' if to_fix > 1 else ''} to fix." if to_fix else "Nothing to fix.")
    return "\n".join(lines)


def _wrapped(text: str, opening: str) -> list[str]:
    # Names of models come from the upstream, and may hold control codes.
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=opening,
        subsequent_indent=_INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
