"""The check for a continued reply that holds a *trigger*: words that llama-server takes for a call's start.

The server does not know that a continued reply is already inside its text or a call. After a trigger, its
grammar would force a call's markup into that text. The draft therefore stops at the trigger, and goes on in
a further request whose prompt ends with it.
"""

from proxy.reply.checks import cut_off
from proxy.reply.checks.case import Case, Check, Problem, Retry

_MOST_TRIGGERS = 64  # a file of tests for a parser of calls may hold many


def _find(case: Case) -> Problem | None:
    if not case.draft.has_met_trigger:
        return None
    return Problem("window", (Retry("trigger", case.draft.carried(), most=_MOST_TRIGGERS, is_progress=True),))


# To the user this is one more step of a reply that was cut off.
CHECK = Check(
    _find,
    problem="window",
    description=cut_off.CHECK.description,
    retries={"trigger": cut_off.CHECK.retries["window"]},
)
