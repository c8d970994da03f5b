"""The check for a reply with no text and no call, after which an agent stops as if its work were done."""

import re

from proxy.dialects.events import Stop
from proxy.reply.checks.case import Case, Check, Problem, Retry
from proxy.reply.draft import Lead, from_us

_NOTE = from_us(
    "Your reply was empty: no answer and no call came of it, and a call inside your thinking is not run. Go "
    "on with the task now, or say that it is done."
)
_CALL_START = re.compile(r"<\|?tool_call>|<function=|\[TOOL_CALLS\]")
_CALL_END = re.compile(r"(?:</tool_call>|<tool_call\|>|</function>|[}\]])\s*$")


def _find(case: Case) -> Problem | None:
    draft = case.draft
    has_ended = case.stop is Stop.DONE or draft.is_derailed
    if not has_ended or draft.has_calls or draft.text.strip():
        return None
    if draft.has_unknown or draft.needs_call:
        return None
    if case.has_stop_sequences and not (case.tools.may_call or draft.thinking.strip()):
        return None  # the client's own stop sequence may have ended the reply at once
    closed = draft.carried(thinking=_before_last_calls(draft.thinking), lead=Lead.END_OF_THOUGHT)
    return Problem("empty", (Retry("empty", closed), Retry("empty", draft.asked(case.note(_NOTE)))))


def _before_last_calls(thinking: str) -> str:
    """Return the thinking without the calls at its end. A model that saw them would think them made."""
    for start in reversed([found.start() for found in _CALL_START.finditer(thinking)]):
        if not (_CALL_END.search(thinking[-40:]) or _CALL_START.fullmatch(thinking[start:].rstrip())):
            break
        thinking = thinking[:start]
    return thinking or "\n"


CHECK = Check(
    _find,
    problem="empty",
    description="an empty reply",
    retries={"empty": "A reply was empty, and the model was made to go on."},
)
