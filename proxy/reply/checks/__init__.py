"""The checks that find what is wrong with a finished draft, and say how to try again. All are pure.

To add a check, write a file that defines a `Check`, and list it in `CHECKS`. `unparsed.py` is an example.
The first problem that is found counts. If the model gives the same reply after each of a problem's retries,
the client gets that reply.
"""

from dataclasses import replace

from proxy.dialects.events import Stop
from proxy.reply.checks import (
    announcement,
    arguments,
    circle,
    copies,
    cut_off,
    empty,
    loop,
    overwrite,
    stray_call,
    trigger,
    unparsed,
)
from proxy.reply.checks.case import Case, Problem, Retry, Verdict

__all__ = [
    "DESCRIPTIONS",
    "PROBLEM_DESCRIPTIONS",
    "PROBLEM_OF",
    "Case",
    "Problem",
    "Retry",
    "Verdict",
    "review",
]

FIXES = (copies.FIX, arguments.FIX)
CHECKS = (
    trigger.CHECK,
    circle.CHECK,
    cut_off.CHECK,
    overwrite.CHECK,
    unparsed.CHECK,
    stray_call.CHECK,
    arguments.CHECK,
    loop.CHECK,
    empty.CHECK,
    announcement.CHECK,
)

DESCRIPTIONS = {
    **{name: sentence for check in CHECKS for name, sentence in check.retries.items()},
    **{fix.name: fix.description for fix in FIXES},
}
"""The report's sentence for each retry and each fix, by the name that follows `mend:` in the log."""
PROBLEM_DESCRIPTIONS = {check.problem: check.description for check in CHECKS}
"""The report's words for a reply that kept a problem, by the name that follows `unmended=` in the log."""
PROBLEM_OF = {name: check.problem for check in CHECKS for name in check.retries}
"""The name of the problem that each retry is meant to mend. A fix has none."""


def review(case: Case) -> Verdict:
    """Apply the fixes to a draft, run the checks on it, and return what the client would get."""
    case, fixes = _fixed(case)
    has_ended = case.is_cut_off and copies.FIX.name in fixes
    if has_ended:
        case = replace(case, stop=Stop.DONE, is_cut_off=False)
    has_stray_copy = case.mends and stray_call.was_also_made(case)
    if has_stray_copy:
        fixes.append(stray_call.CHECK.problem)

    problems = (check.run(case) for check in CHECKS if case.mends or check.is_our_fault)
    problem = next(filter(None, problems), None)
    text, calls = case.draft.unseen_text(with_markup=not has_stray_copy), case.calls
    if refusal := overwrite.refusal(case):
        text = f"{text}\n\n{refusal}" if case.draft.shown_text + text else refusal
        calls = ()
    is_an_answer = bool(refusal or calls) or _answers_in_words(case, text)
    return Verdict(text, calls, is_an_answer, tuple(fixes), problem, has_ended)


def _fixed(case: Case) -> tuple[Case, list[str]]:
    """Return the case with its calls fixed, and the names of the fixes that changed them."""
    names = []
    for fix in FIXES if case.mends else ():
        if (calls := fix.apply(case)) != case.calls:
            case = replace(case, calls=calls)
            names.append(fix.name)
    return case, names


def _answers_in_words(case: Case, unseen_text: str) -> bool:
    draft = case.draft
    has_words = not draft.needs_call and bool(draft.text.strip() or draft.has_unknown)
    return has_words and (case.stop is Stop.DONE or not unseen_text)
