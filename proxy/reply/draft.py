"""The reply so far: what the model has written, and how much of that the client may see.

A draft grows by one attempt's events. The next attempt starts from a new draft that is made from it, in one
of two ways. A *carried* draft has the model go on from its own words, which only llama-server can do. An
*asked* draft has it answer anew, after a note.
"""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from enum import Enum, auto

from proxy.dialects.events import Call, Content, Event, EventKind
from proxy.history.markers import SIGN
from proxy.reply.markup import MarkupGate

_THINKING, _TEXT, _CALL, _ARGUMENTS = EventKind.THINKING, EventKind.TEXT, EventKind.CALL, EventKind.ARGUMENTS
_LONGEST_TRIGGER = 40
_BLOCKS = (EventKind.SEALED, EventKind.UNKNOWN)


class Lead(Enum):
    """What the proxy writes after a carried draft, to steer how the model goes on."""

    NOTHING = auto()
    END_OF_THOUGHT = auto()
    START_OF_CALL = auto()


@dataclass(frozen=True, slots=True)
class Note:
    """A turn that the client never gets, and what the model is told about it."""

    said: Content
    words: str = ""
    """The words that follow the turn as a user message."""
    results: tuple[str, ...] = ()
    """A result for each of the turn's calls. A note has either `words` or `results`."""


def from_us(words: str) -> str:
    """Mark words for the model as the proxy's own."""
    return f"{SIGN} {words}]"


class Draft:
    def __init__(self, tool_names: frozenset[str] = frozenset()) -> None:
        self._tool_names = tool_names
        self.gate = MarkupGate(tool_names)
        self.shown: list[Event] = []
        """The events that the client may see, in order. The list only ever grows."""
        self.notes: tuple[Note, ...] = ()
        self.lead = Lead.NOTHING
        self.is_carried = False
        self.needs_call = False
        """Whether only a call is taken from the model. Any words that it answers with are dropped."""
        self.spent = 0
        """The tokens that earlier attempts have written, which count against the client's cap."""
        self.has_unknown = False
        self.is_derailed = False
        """Whether the model wrote words where it was to continue a call, or reopened a closed thought."""
        self.start_of_thought = ""
        """The tag that would reopen a thought which the proxy closed. The server would send it as text."""
        self.has_met_trigger = False
        """Whether the draft ends in a trigger (see `checks/trigger.py`). Later events are ignored."""
        self.thinking_size = 0
        self._thinking: list[str] = []
        self._text: list[str] = []
        self._calls: list[tuple[Call, list[str]]] = []
        self._open_calls: dict[object, list[str]] = {}
        self._shows_thinking = True
        self._withheld: list[str] | None = None
        """The text that waits for the checks, or None if text is shown as it comes."""
        self._repeat = ""
        """The words that the server will send again at the start of this attempt."""
        self._awaits_call = False
        """Whether the server is to continue the last call, and has not yet sent its name again."""
        self._trigger: re.Pattern[str] | None = None
        self._latest = ""
        """The end of what this attempt has written, while a trigger is looked for."""

    # What the draft holds

    @property
    def thinking(self) -> str:
        return _joined(self._thinking)

    @property
    def text(self) -> str:
        return _joined(self._text)

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    @property
    def call_count(self) -> int:
        return len(self._calls)

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(replace(call, arguments=_joined(pieces)) for call, pieces in self._calls)

    @property
    def shown_text(self) -> str:
        return "".join([event.text for event in self.shown if event.kind is _TEXT])

    @property
    def shown_thinking(self) -> str:
        return "".join([event.text for event in self.shown if event.kind is _THINKING])

    def content(self, thinking: str, text: str, calls: tuple[Call, ...]) -> Content:
        """Return these words and calls together with the draft's sealed and unknown blocks."""
        return Content(thinking, text, calls, tuple(event.block for event in self.shown if event.block))

    def unseen_text(self, *, with_markup: bool = True) -> str:
        """Return the text that the client has yet to get, less any repeat of what it has had."""
        held = self.gate.held if with_markup else ""
        if self._withheld is None:
            return held
        seen, text = self.shown_text.strip(), ("".join(self._withheld) + held).strip()
        if self.needs_call or text in seen:
            return ""
        return text.removeprefix(seen) if text.startswith(seen) else f"\n\n{text}"

    # Growing

    def add(self, event: Event) -> None:
        kind = event.kind
        if self._trigger:
            if self.has_met_trigger:
                return
            event = self._up_to_trigger(event, self._trigger)
        if kind is _ARGUMENTS:
            self._open_calls.get(event.key, []).append(event.text)
        elif kind is _THINKING or kind is _TEXT:
            self._add_words(event)
        elif kind is _CALL and event.call and not self.is_derailed:
            if not self._awaits_call:
                self._calls.append((event.call, []))
            self.is_derailed |= self._calls[-1][0].name != event.call.name
            self._open_calls[event.key], self._awaits_call = self._calls[-1][1], False
        elif kind in _BLOCKS:
            self.has_unknown |= kind is EventKind.UNKNOWN
            if self._shows_thinking and event.block:
                self.shown.append(event)

    def _up_to_trigger(self, event: Event, trigger: re.Pattern[str]) -> Event:
        """Return the event without any text that follows a trigger."""
        if event.kind is _CALL and not self._awaits_call:
            self._trigger = None  # a call that begins in this attempt is rightly held to the grammar
        latest = self._latest + event.text
        if found := trigger.search(latest):
            self.has_met_trigger = True
            return event._replace(text=latest[len(self._latest) : found.end()])
        self._latest = latest if len(latest) <= _LONGEST_TRIGGER else f"-{latest[-_LONGEST_TRIGGER:]}"
        return event

    def _add_words(self, event: Event) -> None:
        reopens = self.start_of_thought and event.text.lstrip().startswith(self.start_of_thought)
        if self._awaits_call or self.is_derailed or (reopens and not self.text):
            self.is_derailed = True
            return
        if self._repeat:
            event, self._repeat = event._replace(text=event.text.removeprefix(self._repeat)), ""
        if event.kind is _THINKING:
            self._thinking.append(event.text)
            self.thinking_size += len(event.text)
            if self._shows_thinking:
                self.shown.append(event)
            return
        self._text.append(event.text)
        if (text := self.gate.feed(event.text)) and self._withheld is not None:
            self._withheld.append(text)
        elif text:
            self.shown.append(event if text is event.text else Event(_TEXT, text))

    # The next attempt's draft

    def copy(self) -> "Draft":
        twin = copy(self)
        twin.gate, twin.shown, twin._open_calls = self.gate.copy(), self.shown.copy(), {}
        twin._thinking, twin._text = [self.thinking], [self.text]
        twin._calls = [(call, [_joined(pieces)]) for call, pieces in self._calls]
        twin._withheld = None if self._withheld is None else self._withheld.copy()
        return twin

    def carried(self, *, thinking: str | None = None, lead: Lead | None = None) -> "Draft":
        """Return a draft that the model continues. `thinking` replaces the thinking that it is given."""
        twin = self.copy()
        twin.is_carried, twin.lead = True, lead or self.lead
        if thinking is not None:
            twin._thinking, twin.thinking_size = [thinking], len(thinking)
        return twin

    def carried_to_a_call(self, lead: Lead, after: str = "") -> "Draft":
        """Return a draft that the model continues from before any markup. Only a call is taken from it."""
        twin = self.carried(lead=lead)
        twin._text = [self.text.removesuffix(self.gate.held) + after]
        twin.gate, twin._calls, twin._withheld, twin.needs_call = MarkupGate(self._tool_names), [], [], True
        return twin

    def resuming(self, calls: Sequence[Call], repeat: str, trigger: re.Pattern[str] | None) -> "Draft":
        """Return this draft as the server was given it, which ends in the middle of the last of `calls`.

        `repeat` is the end of the draft's words, which the server will send again.
        """
        twin = self.copy()
        twin._calls = [(call, [call.arguments]) for call in calls]
        twin._awaits_call, twin._repeat = bool(calls), repeat
        twin._trigger, twin._latest, twin.has_met_trigger = trigger, "", False
        twin.is_derailed = False
        return twin

    def asked(self, note: Note | None = None, *, needs_call: bool = False) -> "Draft":
        """Return a draft for a new answer. Its thinking is hidden, since the client never saw the note."""
        fresh = Draft(self._tool_names)
        fresh.shown, fresh.notes = self.shown.copy(), (*self.notes, *filter(None, [note]))
        fresh.needs_call, fresh._shows_thinking = needs_call, False
        fresh._withheld = [] if needs_call or self.shown_text.strip() else None
        return fresh

    def restarted(self) -> "Draft":
        """Return an empty draft with the same notes, for a client that has seen nothing."""
        fresh = Draft(self._tool_names)
        fresh.notes = self.notes
        return fresh


def _joined(pieces: list[str]) -> str:
    """Join the pieces. The list is merged in place, so that the next call is cheap."""
    pieces[:] = ["".join(pieces)]
    return pieces[0]
