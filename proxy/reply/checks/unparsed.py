"""The check for a reply on which the server's parser failed. The model is told so, and answers again."""

from proxy.reply.checks.case import Case, Check, Problem, Retry
from proxy.reply.draft import from_us

_NOTE = from_us(
    "Your reply could not be read, and no call in it was run. Give it again. Write any call in the exact "
    "format that your instructions give, and nothing after it."
)


def _find(case: Case) -> Problem | None:
    if not case.is_unparsed:
        return None
    return Problem("unparsed", (Retry("unparsed", case.draft.asked(case.note(_NOTE)), most=2),))


CHECK = Check(
    _find,
    problem="unparsed",
    description="a reply that the server could not parse",
    retries={"unparsed": "The server could not parse a reply, so it was asked again."},
)
