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
    """What is written for the model after the words that it carries on."""

    NOTHING = auto()
    END_OF_THOUGHT = auto()
    START_OF_CALL = auto()


@dataclass(frozen=True, slots=True)
class Note:
    """A turn that the client never gets, and what the model is told about it."""

    said: Content
    words: str = ""
    """They follow as the user's."""
    results: tuple[str, ...] = ()
    """Or there is one of these for each of its calls."""


def from_us(words: str) -> str:
    return f"{SIGN} {words}]"


class Draft:
    def __init__(self, tool_names: frozenset[str] = frozenset()) -> None:
        self._tool_names = tool_names
        self.gate = MarkupGate(tool_names)
        self.shown: list[Event] = []
        """What the client may see, in order. It is only ever added to."""
        self.notes: tuple[Note, ...] = ()
        self.lead = Lead.NOTHING
        self.is_carried = False
        self.needs_call = False
        """The model has been asked whether it meant a call. Any other answer is not passed on."""
        self.spent = 0
        """The tokens that earlier attempts have written of it, which count against the client's cap."""
        self.has_unknown = False
        self.is_derailed = False
        """The model was to go on with a call and wrote words, or it opened a closed thought again."""
        self.start_of_thought = ""
        """Set where the thought was closed for the model. The server would pass a second one on as text."""
        self.has_met_trigger = False
        """It ends in words after which the server's grammar forces a call. The rest is ignored."""
        self.thinking_size = 0
        self._thinking: list[str] = []
        self._text: list[str] = []
        self._calls: list[tuple[Call, list[str]]] = []
        self._open_calls: dict[object, list[str]] = {}
        self._shows_thinking = True
        self._withheld: list[str] | None = None
        """The text, if it is not to be shown before the checks."""
        self._repeat = ""
        self._awaits_call = False
        self._trigger: re.Pattern[str] | None = None
        self._latest = ""
        """The end of what this attempt has written, while a trigger is looked for."""

    # What it holds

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

    def unseen_text(self, *, with_markup: bool = True) -> str:
        """What the client is still to get. An answer to a note often repeats what it has had already."""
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
        if event.kind is _CALL and not self._awaits_call:
            self._trigger = None  # the grammar is on for a call that begins in this attempt, as it should be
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
        """The model goes on where it stopped. It may be given less of its thinking than the client saw."""
        twin = self.copy()
        twin.is_carried, twin.lead = True, lead or self.lead
        if thinking is not None:
            twin._thinking, twin.thinking_size = [thinking], len(thinking)
        return twin

    def carried_to_a_call(self, lead: Lead, after: str = "") -> "Draft":
        """The model goes on from before any markup, and only a call is taken from what it writes."""
        twin = self.carried(lead=lead)
        twin._text = [self.text.removesuffix(self.gate.held) + after]
        twin.gate, twin._calls, twin._withheld, twin.needs_call = MarkupGate(self._tool_names), [], [], True
        return twin

    def resuming(self, calls: Sequence[Call], repeat: str, trigger: re.Pattern[str] | None) -> "Draft":
        """As the server has been given it: up to the middle of the last of `calls`.

        `repeat` is the end of its words that the server will send again.
        """
        twin = self.copy()
        twin._calls = [(call, [call.arguments]) for call in calls]
        twin._awaits_call, twin._repeat = bool(calls), repeat
        twin._trigger, twin._latest, twin.has_met_trigger = trigger, "", False
        twin.is_derailed = False
        return twin

    def asked(self, note: Note | None = None, *, needs_call: bool = False) -> "Draft":
        """The model answers anew. Its new thinking is about an unseen note, so it is not shown."""
        fresh = Draft(self._tool_names)
        fresh.shown, fresh.notes = self.shown.copy(), (*self.notes, *filter(None, [note]))
        fresh.needs_call, fresh._shows_thinking = needs_call, False
        fresh._withheld = [] if needs_call or self.shown_text.strip() else None
        return fresh

    def restarted(self) -> "Draft":
        """For a client that has seen nothing. All that the model wrote is dropped."""
        fresh = Draft(self._tool_names)
        fresh.notes = self.notes
        return fresh


def _joined(pieces: list[str]) -> str:
    """The pieces are merged in place, so that asking again is cheap."""
    pieces[:] = ["".join(pieces)]
    return pieces[0]
