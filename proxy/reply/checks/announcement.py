"""The check for a reply that names its next action and then stops without a call.

The model gets the chance to go on, and only a call is taken from what it writes. A wrong guess therefore
costs one short generation, and never changes the reply.
"""

import re

from proxy.dialects.events import Stop
from proxy.reply.checks.case import Case, Check, Problem, Retry
from proxy.reply.draft import Lead, from_us

_NOTE = from_us(
    "You named a next step, but made no call. If that step is yours to take now, make the call. Otherwise "
    "answer with the word Done."
)
_ACTIONS = (
    "add|adjust|analy[sz]e|apply|begin|build|call|change|check|clean|commit|compare|confirm|continue|correct"
    "|create|debug|delete|dig|do|edit|examine|execute|explore|fetch|find|finish|fix|generate|get|go|grep"
    "|implement|inspect|install|investigate|list|load|locate|look|make|modify|move|open|patch|proceed|pull|read"
    "|refactor|remove|rename|replace|retrieve|review|run|save|scan|search|see|set|start|take|test|trace"
    "|try|update|use|verify|view|work|write"
)
_INTENTION = re.compile(
    r"\b(?:let me|let's|let us|i'll|i will|i'm going to|i am going to|i need to|now to)"
    r"(?: (?:now|first|next|also|then|just|quickly|actually|carefully|double))*"
    rf"[ -](?:re-?)?(?:{_ACTIONS})\b",
    re.IGNORECASE,
)
_WAITS_FOR_THE_USER = re.compile(
    r"\?|\b(?:(?<!for )you|your|once|when|whenever|unless"
    r"|later|tomorrow|next time|from now|future|let me know)\b"
    r"|^\W*if\b|\b(?:and|then|,) i(?:'ll| will)\b",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?:])\s+|\n")
_LOOK_BACK = 400  # characters


def _find(case: Case) -> Problem | None:
    draft = case.draft
    if case.stop is not Stop.DONE or draft.has_calls or draft.has_unknown or draft.needs_call:
        return None
    if not (case.tools.may_call and announces_action(draft.text)):
        return None
    paragraph = "\n\n".removeprefix(draft.text[len(draft.text.rstrip()) :])
    goes_on = Retry("announcement", draft.carried_to_a_call(Lead.NOTHING, paragraph))
    asked = Retry("announcement", draft.asked(case.note(_NOTE), needs_call=True))
    return Problem("announcement", (goes_on, asked))


def announces_action(text: str) -> bool:
    """Return whether the text ends with a colon, or with an English sentence that names a next action."""
    sentence = _SENTENCE_END.split(text[-_LOOK_BACK:].replace("\u2019", "'").strip())[-1]
    if sentence.rstrip("*").endswith((":", "\uff1a")):
        return True
    return bool(_INTENTION.search(sentence)) and not _WAITS_FOR_THE_USER.search(sentence)


CHECK = Check(
    _find,
    problem="announcement",
    description="a reply that named a next step and made no call",
    retries={"announcement": "The model named a step, and was made to take it."},
)
