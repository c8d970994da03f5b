"""Words that llama-server takes for the start of a call, because it doesn't know that the reply has begun.

From such a trigger on, its grammar would force a call's markup into the text or the file. So the draft stops
there, and goes on in a further request, which has the trigger in its prompt.
"""

from proxy.reply.checks.case import Case, Problem, Retry


def check(case: Case) -> Problem | None:
    if not case.draft.has_met_trigger:
        return None
    return Problem("window", (Retry("trigger", case.draft.carried(), most=6),))
