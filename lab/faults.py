"""The ways in which a model's reply goes wrong, and a scripted model that commits them.

A slip is a matter of chance: the model makes it once, and any further attempt comes out as it was meant.
A habit is not: the model keeps to it until its prompt says something new after the last result. Neither
depends on the wording of a note, or on whether a reply is continued or asked for again, so the model favours
no proxy's way of mending.
"""

import json
import re
import sysconfig
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

from lab.markup import Markup, Turn, after

Slip = Callable[[Markup, Turn], str]
"""A function that returns the raw text that the model writes in place of the turn that it meant."""

CIRCLE = "Wait, I should check the tax first. But the discount comes before the tax. "
_PHRASE = re.compile(r"(?:[A-Za-z']+[,.:]? ){3}[A-Za-z]+")


def stops_in_thinking(markup: Markup, meant: Turn) -> str:
    return markup.thought_opening + meant.thought


def says_nothing(markup: Markup, meant: Turn) -> str:
    return markup.write(Turn(meant.thought))


def only_announces(markup: Markup, meant: Turn) -> str:
    return markup.write(replace(meant, calls=()))


def calls_in_open_thinking(markup: Markup, meant: Turn) -> str:
    return f"{markup.thought_opening}{meant.thought}\n\n{markup.call(meant.calls[0])}"


def calls_in_closed_thinking(markup: Markup, meant: Turn) -> str:
    return markup.write(Turn(f"{meant.thought}\n\n{markup.call(meant.calls[0])}"))


def omits_opening_tag(markup: Markup, meant: Turn) -> str:
    return markup.write(meant).replace(markup.call_opening, "")


def writes_bare_json(markup: Markup, meant: Turn) -> str:
    (call,) = meant.calls
    return markup.write(Turn(meant.thought, json.dumps({"name": call.name, "arguments": call.arguments})))


def breaks_the_parser(markup: Markup, meant: Turn) -> str:
    """Misspell the call in a way that gets a 500 from the server on the Llama 3.1 and gpt-oss templates."""
    written = markup.write(meant)
    if markup.answer_opening:
        return written.replace("<|channel|>commentary to=", "<|channel|>call ")
    return written.replace('{"name": ', '{"type": "function", "name": ')


def repeats_the_call(markup: Markup, meant: Turn) -> str:
    return markup.write(replace(meant, calls=list(meant.calls) * 12))


def slipping(markup: Markup, begun: str, slip: Slip, meant: Turn) -> str:
    """Return the slip's text, without the part `begun` that the prompt already holds."""
    rest = after(begun, slip(markup, meant))
    return markup.go_on(begun, meant) if rest is None else rest


def is_told_something(prompt: str, results: Iterable[str], own_words: str) -> bool:
    """Return whether the prompt has a phrase after the last result that the model did not write itself."""
    end = max((prompt.rfind(result) + len(result) for result in results if result in prompt), default=0)
    return any(phrase not in own_words for phrase in _PHRASE.findall(prompt, end))


def code(size: int, start: int = 0) -> str:
    """Return about `size` characters of real code from Python's standard library, in whole lines."""
    lines = _library()[start : start + size].splitlines()[1:-1]
    return "\n".join(lines).strip()


def prose(size: int) -> str:
    """Return about `size` characters of Python's manual, in which no paragraph is repeated."""
    return _manual()[:size].rpartition(". ")[0] + "."


@cache
def _library() -> str:
    folder = Path(sysconfig.get_path("stdlib"))
    return "".join(
        (folder / f"{name}.py").read_text() for name in ("argparse", "tarfile", "inspect", "zipfile")
    )


@cache
def _manual() -> str:
    paragraphs = dict.fromkeys(" ".join(topics.values()).split("\n\n"))
    plain = (each for each in paragraphs if len(each) > 250 and each[0] != " " and ">>>" not in each)
    return " ".join(" ".join(plain).split())
