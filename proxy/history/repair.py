"""Repairs to an incoming history. Each says what happened, and none invents a result.

Every function returns the edits to make, or None if the history needs none.
"""

from proxy.history import arguments
from proxy.history.markers import NO_CALL, NO_RESULT
from proxy.history.view import Change, Edit, History, Kind, NewMessage, NewResult, Role


def repair_arguments(history: History) -> list[Edit] | None:
    """Replace tool arguments that are empty or cut off, which llama-server refuses for ever after."""
    broken = [index for index, entry in enumerate(history.entries) if entry.broken_arguments]
    if not broken:
        return None
    edits: list[Edit] = list(range(len(history.entries)))
    for index in broken:
        texts = {
            number: arguments.mended(part.text)
            for number, part in enumerate(history.parts(index))
            if part.kind is Kind.CALL and not arguments.is_whole(arguments.canonical(part.text))
        }
        edits[index] = Change(index, texts)
    return edits


def pair_calls(history: History) -> list[Edit] | None:
    """Give each call a result, and turn each result that has no call into marked text."""
    entries = history.entries
    if entries[-1].results and not any(entry.role is Role.ASSISTANT for entry in entries):
        return None  # no turn of the model's was damaged: the client asks it to go on from nothing
    edits: list[Edit] = []
    open_calls: list[tuple[str, int]] = []
    strays: list[str] = []

    def close_step() -> None:
        edits.extend(NewResult(caller, call_id, NO_RESULT) for call_id, caller in open_calls)
        if strays:
            _add_words(edits, history, "\n".join([NO_CALL, *strays]))
        open_calls.clear()
        strays.clear()

    for index, entry in enumerate(entries):
        same_turn = entry.role is Role.ASSISTANT and entries[index - 1].role is Role.ASSISTANT
        if entry.role not in (Role.TOOL, Role.STATE) and not (same_turn and history.split_turns):
            close_step()
        answered = {call_id for call_id in entry.results if _answer(open_calls, call_id)}
        unasked = frozenset(entry.results) - answered
        if unasked:
            parts = history.parts(index)
            strays += (part.text for part in parts if part.kind is Kind.RESULT and part.call_id in unasked)
        edits.append(Change(index, without_results=unasked) if unasked else index)
        open_calls += ((call_id, index) for call_id in entry.calls)
    close_step()
    return None if all(isinstance(edit, int) for edit in edits) else edits


def _answer(open_calls: list[tuple[str, int]], call_id: str) -> bool:
    for number, (open_id, _) in enumerate(open_calls):
        if open_id == call_id:
            del open_calls[number]
            return True
    return False


def _add_words(edits: list[Edit], history: History, text: str) -> None:
    """Add the text as a user message, or to one just before, since strict templates refuse two in a row."""
    last = len(edits) - 1
    while last >= 0 and isinstance(edit := edits[last], Change) and edit.without_results:
        last -= 1
    if last >= 0 and isinstance(index := edits[last], int) and history.entries[index].role is Role.USER:
        edits[last] = Change(index, suffix=text)
    else:
        edits.append(NewMessage(text))
