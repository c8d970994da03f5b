"""The paths and identifiers in a history, and how likely the agent is to need each again.

A model can reword anything but a name. Names that it used itself, and lately, come back most; then those
that it keeps seeing, or that a short answer or a declaration put before it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from proxy.compactor.deeds import Deed, Step

_WORD = re.compile(r"(?:\.{0,2}/)?[A-Za-z_][\w./-]{2,160}\w", re.ASCII)
_CODE_LIKE = re.compile(r"[_/.\d]|[a-z][A-Z]")
DECLARATION = re.compile(  # after any line number
    r"^[ \t\d:|]{0,40}(?:(?:export|default|async|pub|public|private|protected|static|abstract) ){0,4}"
    r"(?:(?:def|class|function|fn|func|interface|struct|enum|type|trait|impl) \w|\w{1,60}\([^()\n]*\)[^;\n(]*\{$).*",
    re.MULTILINE,
)
_MINED_CHARACTERS = 60_000

P = dict(
    age=8,
    power=1.0,
    used=1.0,
    wrote=0.6,
    seen=0.25,
    focus=30,
    declared=1.5,
    stale=0.5,
    piece=0.5,
    worked=1.0,
    tail=0.1,
    note=0.66,
    records=0.42,
    page=0.07,
    fresh=0.14,
    words=0.4,
    step=0.3,
    remark=0.25,
    quote=1.3,
    mentions=30,
    horizon=6,
    files=0.25,
)


def mined(text: str) -> str:
    half = _MINED_CHARACTERS // 2
    return text if len(text) <= _MINED_CHARACTERS else f"{text[:half]}\n{text[-half:]}"


def names_in(text: str) -> list[str]:
    """In order of first appearance."""
    return [word for word in dict.fromkeys(_WORD.findall(text)) if _CODE_LIKE.search(word)]


def shown_by(text: str) -> set[str]:
    """The names that a reader of this text knows: those in it, and the pieces of its paths and dotted names."""
    names = set(names_in(text))
    return names.union(*(_pieces(name) for name in names if "/" in name or "." in name))


def _pieces(name: str) -> list[str]:
    pieces = [name.rpartition("/")[2], name.rpartition("/")[0]] if "/" in name else name.split(".")
    return [piece for piece in pieces if len(piece) > 3 and _CODE_LIKE.search(piece)]


def recency(step: Step, newest: int) -> float:
    return float((1 + (newest - step.number) / P["age"]) ** -P["power"])


def interest(steps: Sequence[Step]) -> dict[str, float]:
    """A score for each name in these steps."""
    scores: defaultdict[str, float] = defaultdict(float)
    edited = {path for step in steps for deed in step.deeds for path in deed.changed}

    def credit(text: str, amount: float) -> None:
        whole = set(names_in(text))
        for name in shown_by(text):
            scores[name] += amount if name in whole else amount * P["piece"]

    for step in steps:
        fresh = recency(step, steps[-1].number)
        credit(mined(step.remark), fresh * P["used"])
        for deed in step.deeds:
            credit(deed.target, fresh * P["used"])
            credit(mined(deed.payload), fresh * P["wrote"])
            output = mined(deed.output)
            amount = fresh * _attention(deed, output, edited)
            credit(output, amount)
            for name in names_in("\n".join(DECLARATION.findall(output))):
                scores[name] += amount * P["declared"]
    return scores


def _attention(deed: Deed, output: str, edited: set[str]) -> float:
    """What one name in this output gets: less in a long one, and less if the file has been read again since."""
    amount = P["seen"] * (1 + len(names_in(output)) / P["focus"]) ** -0.5
    if edited.intersection(deed.read):
        amount *= P["worked"]
    return float(amount * P["stale"] if deed.is_settled and deed.read else amount)
