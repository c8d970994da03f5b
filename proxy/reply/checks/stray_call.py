"""The check for a call that the server's parser missed, and so left in the text. It is never run as it is.

A call that lacks only its opening tag was meant, so the model writes it again after that tag. Any other may
be an example, so the model is asked whether it meant the call.
"""

import re

from proxy.dialects.events import Stop
from proxy.reply.checks.case import Case, Check, Problem, Retry
from proxy.reply.draft import Lead, from_us

_WAS_IT_MEANT = from_us(
    "Your reply ends with a call that is written as plain text, so it was not run. If you meant to run it, "
    "make the call now, in the exact format that your instructions give. If it was only an example, answer "
    "with the word Done."
)
_NO_TOOLS = from_us("No tool may be used in this turn, so your call was not run. Answer in words.")
_WORD = re.compile(r"\w+")
_ESCAPE = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[nrtbf])")


def _find(case: Case) -> Problem | None:
    draft = case.draft
    if case.stop is not Stop.DONE or not draft.gate.holds_call:
        return None
    if case.tools.is_forbidden:
        return Problem("stray_call", (Retry("stray_call", draft.asked(case.note(_NO_TOOLS))),))
    retries = []
    if draft.gate.lacks_opening_tag:
        retries.append(Retry("stray_call", draft.carried_to_a_call(Lead.START_OF_CALL)))
    elif case.calls:
        return None
    retries.append(Retry("stray_call", draft.asked(case.note(_WAS_IT_MEANT), needs_call=True)))
    return Problem("stray_call", tuple(retries))


def was_also_made(case: Case) -> bool:
    """Return whether the model wrote a call out as text, and then made the same call properly.

    The text may be in any markup, so it counts as the same call if it has each word of the arguments.
    """
    gate = case.draft.gate
    if not gate.holds_call or gate.lacks_opening_tag:
        return False
    written = _words(gate.held)
    same_tool = (call for call in case.calls if call.name == gate.tool)
    return any(written >= _words(call.arguments) for call in same_tool)


def _words(text: str) -> set[str]:
    """Return the words of a text. Escapes are skipped, so that a text and its JSON have the same words."""
    return set(_WORD.findall(_ESCAPE.sub(" ", text)))


CHECK = Check(
    _find,
    problem="stray_call",
    description="a call that was written as plain text, and so was not run",
    retries={"stray_call": "A call was written as plain text, and was put right."},
)
