"""The check for thinking that goes in circles. The thought is closed after its first round."""

from proxy.dialects.events import Stop
from proxy.reply.checks.case import Case, Check, Problem, Retry
from proxy.reply.draft import Lead, from_us
from proxy.reply.runaway import circle_start

_NOTE = from_us("Your thinking went in circles. Choose the best option that you have, and act on it now.")


def _find(case: Case) -> Problem | None:
    draft = case.draft
    if draft.has_calls or draft.text or (case.stop is Stop.LIMIT and not case.is_cut_off):
        return None
    if (start := circle_start(draft.thinking)) is None:
        return None
    closed = draft.carried(thinking=draft.thinking[:start], lead=Lead.END_OF_THOUGHT)
    return Problem("circle", (Retry("circle", closed), Retry("circle", draft.asked(case.note(_NOTE)))))


CHECK = Check(
    _find,
    problem="circle",
    description="a reply that went in circles",
    retries={"circle": "A thought went in circles, and was ended."},
)
