"""The check for a call that would damage a file whose text a cut hides. No client gets such a call."""

from proxy.history import markers
from proxy.reply.checks.case import Case, Check, Problem, Retry
from proxy.reply.draft import from_us


def _find(case: Case) -> Problem | None:
    if not case.danger:
        return None
    draft, paths = case.draft, case.danger.paths
    if not paths:
        asked = draft.asked(case.note(markers.COPIED_MARKER))
        return Problem("overwrite", (Retry("overwrite", asked, most=2),))
    with_text = draft.asked(case.note(markers.text_is_back(paths)))
    restored = Retry("text_back", with_text, needs_files=paths, needs_files_of=case.calls)
    refused = Retry("overwrite", draft.asked(case.note(markers.text_does_not_fit(paths))), most=2)
    return Problem("overwrite", (restored, refused))


def refusal(case: Case) -> str:
    """Return the text that the client gets in place of dangerous calls, or "" if the calls are safe."""
    if not case.danger:
        return ""
    files = ", ".join(sorted(case.danger.paths)) or "a file"
    return from_us(
        f"A call was stopped, and nothing was changed. It would have damaged {files}, because a part of the "
        "text does not fit the model's context. The change has to be made with small edits."
    )


CHECK = Check(
    _find,
    problem="overwrite",
    description="a write that would have damaged a file, and so was not run",
    retries={
        "text_back": (
            "A write over a file that a cut had hidden was stopped, and the model got the text back."
        ),
        "overwrite": "A write that would have damaged a file was stopped.",
    },
    is_our_fault=True,
)
