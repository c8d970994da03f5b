"""What is wrong with a finished draft, and how to try again. Every function here is pure.

A check is a function from a `Case` to a `Problem` or None. To add one, write it in a file of its own and list
it in `CHECKS`. The first problem that is found counts. A model that gives the same reply after each of a
problem's retries is believed, and the client gets that reply.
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
)
from proxy.reply.checks.case import Case, Check, Problem, Retry, Verdict

__all__ = ["Case", "Problem", "Retry", "Verdict", "review"]

OUR_OWN_FAULTS: tuple[Check, ...] = (cut_off.check, overwrite.check)
"""Our cut or our cap has caused these, so they are mended on a provider too."""
CHECKS: tuple[Check, ...] = (
    trigger.check,
    circle.check,
    *OUR_OWN_FAULTS,
    stray_call.check,
    arguments.check,
    loop.check,
    empty.check,
    announcement.check,
)


def review(case: Case) -> Verdict:
    """First the fixes that need no second generation, and then the checks."""
    fixes = []
    for name, fix in (
        {"copies": copies.once_each, "types": arguments.with_types}.items() if case.mends else ()
    ):
        if (calls := fix(case)) != case.calls:
            case = replace(case, calls=calls)
            fixes.append(name)
    if has_ended := case.is_cut_off and "copies" in fixes:
        case = replace(case, stop=Stop.DONE, is_cut_off=False)
    has_stray_copy = case.mends and stray_call.was_also_made(case)
    text = case.draft.unseen_text(with_markup=not has_stray_copy)
    problem = next(filter(None, (check(case) for check in (CHECKS if case.mends else OUR_OWN_FAULTS))), None)
    if refusal := overwrite.refusal(case):
        text, case = (
            f"{text}\n\n{refusal}" if case.draft.shown_text + text else refusal,
            replace(case, calls=()),
        )
    has_words = not case.draft.needs_call and bool(case.draft.text.strip() or case.draft.has_unknown)
    is_an_answer = bool(refusal or case.calls) or (has_words and (case.stop is Stop.DONE or not text))
    return Verdict(
        text, case.calls, is_an_answer, (*fixes, *["stray_call"] * has_stray_copy), problem, has_ended
    )
