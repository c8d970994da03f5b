"""A call that would damage a file, because our cut hides a part of its text. It never reaches the client."""

from proxy.history import markers
from proxy.reply.checks.case import Case, Problem, Retry
from proxy.reply.draft import from_us


def check(case: Case) -> Problem | None:
    if not case.danger:
        return None
    draft, paths = case.draft, case.danger.paths
    if not paths:
        return Problem("overwrite", (Retry("overwrite", draft.asked(case.note(markers.COPIED_MARKER)), 2),))
    with_text = draft.asked(case.note(markers.text_is_back(paths)))
    restored = Retry("text_back", with_text, needs_files=paths, needs_files_of=case.calls)
    refused = Retry("overwrite", draft.asked(case.note(markers.text_does_not_fit(paths))), 2)
    return Problem("overwrite", (restored, refused))


def refusal(case: Case) -> str:
    """What the client gets in place of the calls, if the model insists on them."""
    if not case.danger:
        return ""
    files = ", ".join(sorted(case.danger.paths)) or "a file"
    return from_us(
        f"A call was stopped, and nothing was changed. It would have damaged {files}, because a part of the "
        "text does not fit the model's context. The change has to be made with small edits."
    )
