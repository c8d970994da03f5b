"""The paths and identifiers in a history, and how likely the agent is to need each again.

A model can reword anything but a name. Names that it used itself, and lately, come back most; then those
that it keeps seeing, or that a short answer or a declaration put before it.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from proxy.compactor.deeds import Deed, Step

_WORD = re.compile(r"(?:\.{0,2}/)?[A-Za-z_][\w./-]{2,160}\w", re.ASCII)
_CODE_LIKE = re.compile(r"[_/.\d]|[a-z][A-Z]")
DECLARATION = re.compile(  # after any line number
    r"^[ \t\d:|]{0,40}(?:(?:export|default|async|pub|public|private|protected|static|abstract) ){0,4}"
    r"(?:(?:def|class|function|fn|func|interface|struct|enum|type|trait|impl) \w"
    r"|\w{1,60}\([^()\n]*\)[^;\n(]*\{$).*",
    re.MULTILINE,
)
_MINED_CHARACTERS = 60_000

_HALF_LIFE = 8  # steps
# What one appearance of a name is worth, if saying it or passing it to a tool is worth 1.
_WRITTEN = 0.6
_SEEN = 0.35
_HANDLE = 3.0  # one call returned it and a later call took it, as with an id; this fades slowly
_FOCUS = 30  # names in an output, beyond which each gets less attention


def mined(text: str) -> str:
    half = _MINED_CHARACTERS // 2
    return text if len(text) <= _MINED_CHARACTERS else f"{text[:half]}\n{text[-half:]}"


def names_in(text: str) -> list[str]:
    """In order of first appearance."""
    return [
        word for word in dict.fromkeys(_WORD.findall(text.replace("\\n", " "))) if _CODE_LIKE.search(word)
    ]


def shown_by(text: str) -> set[str]:
    """The names in this text, and the pieces of its paths and dotted names."""
    names = set(names_in(text))
    return names.union(*(_pieces(name) for name in names if "/" in name or "." in name))


def _pieces(name: str) -> list[str]:
    pieces = [name.rpartition("/")[2], name.rpartition("/")[0]] if "/" in name else name.split(".")
    return [piece for piece in pieces if len(piece) > 3 and _CODE_LIKE.search(piece)]


def recency(step: Step, newest: int) -> float:
    return 1 / (1 + (newest - step.number) / _HALF_LIFE)


def interest(steps: Sequence[Step]) -> dict[str, float]:
    """A score for each name in these steps."""
    scores: defaultdict[str, float] = defaultdict(float)

    returned: set[str] = set()

    def credit(text: str, amount: float) -> None:
        whole = set(names_in(text))
        for name in shown_by(text):
            scores[name] += amount if name in whole else amount / 2

    for step in steps:
        fresh = recency(step, steps[-1].number)
        credit(mined(step.remark), fresh)
        for deed in step.deeds:
            credit(deed.target, fresh)
            credit(mined(deed.payload), fresh * _WRITTEN)
            for name in returned.intersection(names_in(deed.target)):
                scores[name] += _HANDLE * math.sqrt(fresh)
            output = mined(deed.output)
            returned.update(names_in(output))
            amount = fresh * _attention(deed, output)
            credit(output, amount)
            for name in names_in("\n".join(DECLARATION.findall(output))):
                scores[name] += 1.5 * amount
    return scores


def _attention(deed: Deed, output: str) -> float:
    """What one name in this output gets: less in a long one, and less in a file that was read again since."""
    amount = _SEEN / math.sqrt(1 + len(names_in(output)) / _FOCUS)
    return amount / 2 if deed.is_settled and deed.read else amount
