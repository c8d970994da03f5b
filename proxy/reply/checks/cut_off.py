"""The check for a reply that met the window, or a cap that the proxy set.

The reply goes on after a deeper cut. When no cut makes more room, it goes on with less of its thinking, and a
thought that is still open is closed. If a call still doesn't fit, the model is told to make it in parts. A
server that can't continue a reply is asked again, if the client has seen none of the text that was cut off.
"""

from proxy.compactor.overwrites import files_of_draft
from proxy.reply.checks.case import Case, Check, Problem, Retry
from proxy.reply.draft import Lead, from_us
from proxy.reply.runaway import circle_start

_MOST_FOR_THINKING, _MOST_FOR_ACTION = 2, 4  # deeper cuts, each of which doubles the reply's room
_LONG_THOUGHT = 1500  # characters
_IN_PARTS = (
    "Your call to {tool} was not run. It grew too long for your context, and was cut off after {size} "
    "characters. Do the work in parts: make a call of under {part} characters now, and add the rest with "
    "further calls."
)
_ACT_NOW = "Your thinking grew too long for your context. Think only briefly this time, and then act."


def _find(case: Case) -> Problem | None:
    if not case.is_cut_off:
        return None
    draft, retries = case.draft, []
    is_thinking = not (draft.has_calls or draft.text)
    is_in_call = draft.has_calls or bool(draft.gate.tool)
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
        closed = draft.carried(thinking=last_third, lead=Lead.END_OF_THOUGHT)
        retries.append(Retry("long_thought", closed, most=2))
    if not case.is_streamed and not draft.is_carried:
        retries.append(Retry("window", draft.restarted(), needs_room=True))
    elif (is_thinking or is_in_call) and not draft.is_carried:
        retries.append(Retry("window", draft.asked(), needs_room=True))
    if case.mends and is_in_call:
        tool, size = _cut_call(case)
        words = _IN_PARTS.format(tool=tool, size=size, part=size // 2)
        retries.append(Retry("in_parts", draft.asked(case.note(from_us(words))), most=2))
    elif case.mends and is_thinking:
        retries.append(Retry("long_thought", draft.asked(case.note(from_us(_ACT_NOW)))))
    return Problem("window", tuple(retries))


def _cut_call(case: Case) -> tuple[str, int]:
    """Return the tool whose call was cut off, and how many characters of calls the model had written."""
    draft = case.draft
    if draft.has_calls:
        return draft.calls[-1].name, sum(len(call.arguments) for call in draft.calls)
    return draft.gate.tool, len(draft.gate.held)


CHECK = Check(
    _find,
    problem="window",
    description="a reply that was cut off for want of room",
    retries={
        "window": "A reply met the window, and was taken up after a cut.",
        "long_thought": "A thought grew too long, and was ended.",
        "in_parts": "A call did not fit, and the model was told to do it in parts.",
    },
    is_our_fault=True,
)
