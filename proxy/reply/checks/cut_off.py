"""A reply that met the window, or a cap of ours.

It goes on after a deeper cut. When no cut makes more room, it goes on with less of its thinking, and a
thought that is still open is closed. A call that still doesn't fit is to be made in parts. A server that
can't go on with a reply is asked again, if the client has seen none of the text that was cut off.
"""

from proxy.compactor.overwrites import files_of_draft
from proxy.reply.checks.case import Case, Problem, Retry
from proxy.reply.draft import Lead, from_us
from proxy.reply.runaway import circle_start

_MOST_FOR_THINKING, _MOST_FOR_ACTION = 2, 4  # each doubles the room
_LONG_THOUGHT = 1500  # characters
_IN_PARTS = (
    "Your call to {tool} was not run. It grew too long for your context, and was cut off after {size} "
    "characters. Do the work in parts: make a call of under {part} characters now, and add the rest with "
    "further calls."
)
_ACT_NOW = "Your thinking grew too long for your context. Think only briefly this time, and then act."


def check(case: Case) -> Problem | None:
    if not case.is_cut_off:
        return None
    draft, retries = case.draft, []
    is_thinking, is_in_call = not (draft.has_calls or draft.text), draft.has_calls or bool(draft.gate.tool)
    if not is_in_call and circle_start(draft.text) is not None:
        return Problem("circle", ())
    if case.mends:
        most = _MOST_FOR_THINKING if is_thinking else _MOST_FOR_ACTION
        files = frozenset[str]().union(
            *(files_of_draft(call.name, call.arguments, case.timeline) for call in draft.calls)
        )
        retries.append(Retry("window", draft.carried(), most, needs_room=True, needs_files=files))
    if case.mends and len(draft.thinking) > _LONG_THOUGHT:
        last_third = draft.thinking[-len(draft.thinking) // 3 :].partition(" ")[2]
        retries.append(Retry("long_thought", draft.carried(thinking=last_third, lead=Lead.END_OF_THOUGHT), 2))
    if not case.is_streamed and not draft.is_carried:
        retries.append(Retry("window", draft.restarted(), needs_room=True))
    elif (is_thinking or is_in_call) and not draft.is_carried:
        retries.append(Retry("window", draft.asked(), needs_room=True))
    if case.mends and is_in_call:
        tool, size = _cut_call(case)
        words = _IN_PARTS.format(tool=tool, size=size, part=size // 2)
        retries.append(Retry("in_parts", draft.asked(case.note(from_us(words))), 2))
    elif case.mends and is_thinking:
        retries.append(Retry("long_thought", draft.asked(case.note(from_us(_ACT_NOW)))))
    return Problem("window", tuple(retries))


def _cut_call(case: Case) -> tuple[str, int]:
    draft = case.draft
    if draft.has_calls:
        return draft.calls[-1].name, sum(len(call.arguments) for call in draft.calls)
    return draft.gate.tool, len(draft.gate.held)
