"""The request that has a conversation's own model summarise what is about to be cut."""

from proxy.compactor.cut import Cut
from proxy.dialects.events import Content, Stop
from proxy.dialects.request import Request
from proxy.dialects.toolbox import Toolbox
from proxy.reply.markup import MarkupGate

_PAUSE = "I will pause here."
_QUESTION = (
    "Most of the steps above are about to be removed from your context. Write the notes that you will "
    "need: what you found, what you decided and why, what you changed, what failed, and what is left to do. "
    "Keep paths, names and numbers exact. They replace any earlier notes, so carry over what still matters. "
    "Don't repeat my instructions. Use at most {words} words, and no tool."
)
LEAST_STEPS = 3  # a cut keeps the first step and the newest, so with fewer there is nothing to summarise
LEAST_TOKENS = 64
_MOST_TOKENS = 1024
_SHARE = 0.08  # of the history's room


def cap_for(room: int) -> int:
    return min(max(int(room * _SHARE), LEAST_TOKENS), _MOST_TOKENS)


def summary_request(request: Request, previous: Cut, cap: int) -> Request:
    """The previous turn's prompt, which the server has cached, followed by the question."""
    timeline = request.timeline
    before_newest = request.edited(previous.edits(timeline, end=timeline.indices[timeline.steps[-1].start]))
    return before_newest.with_question(_PAUSE, _QUESTION.format(words=cap // 2), cap)


def with_short_thought(question: Request) -> Request:
    """Keep three quarters of the cap for the notes, since a model's thinking counts against it."""
    return question.thinking_at_most((question.cap or LEAST_TOKENS) // 4)


def notes_in(reply: Content, stop: Stop, request: Request) -> str:
    """The model's notes, less any thinking left in their text.

    A reply with a call gives no notes. Nor does one that was cut off soon after a long thought, since that
    fragment would replace the earlier notes.
    """
    notes = reply.text.rpartition("</think>")[2].strip()
    gate = MarkupGate(frozenset(Toolbox.of(request).schemas))
    gate.feed(notes)
    is_a_fragment = stop is Stop.LIMIT and request.history.weigh(notes) < (request.cap or 0) // 3
    return "" if reply.calls or gate.tool or is_a_fragment else notes
