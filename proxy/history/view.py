"""The neutral view of a history, and the edits that can be made through it.

An entry stands for one element of the request's history array. It holds facts and no text, so that it can be
remembered from one request to the next. Its text is in its parts, which are read only when someone asks.
"""

from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property

from proxy.history.fingerprint import Fingerprint, prefix_marks


class Role(Enum):
    SYSTEM = auto()
    USER = auto()
    ASSISTANT = auto()
    TOOL = auto()  # carries results, and perhaps the user's words after them
    STATE = auto()  # said by nobody: it sets the tools or the configuration, or stands for earlier messages


class Kind(Enum):
    TEXT = auto()
    REASONING = auto()
    CALL = auto()  # its text is JSON
    FREEFORM_CALL = auto()
    RESULT = auto()
    MEDIA = auto()
    SEALED = auto()  # encrypted or unknown: it stays or goes with its step
    SIGNED = auto()  # reasoning whose signature may hold only while all before it is unchanged
    STATE = auto()  # it sets something for the rest of the conversation, so it is never cut
    SUMMARY = auto()  # the provider's own compaction: the provider ignores all before it


CALLS = (Kind.CALL, Kind.FREEFORM_CALL)
UNCOUNTED_MEDIUM = 85
"""The weight of an image or a file until a count shows what it costs. It is OpenAI's at low detail."""
_PREAMBLE = (Role.SYSTEM, Role.STATE)


@dataclass(frozen=True, slots=True)
class Part:
    kind: Kind
    text: str
    path: tuple[str | int, ...] | None = None
    """Where the text, or a MEDIA or SIGNED block, is in the entry's JSON. A part without a path stays."""
    call_id: str = ""
    tool: str = ""
    failed: bool = False
    continues: bool = False
    """Whether the part continues the result in the part before it."""


@dataclass(frozen=True, slots=True)
class Entry:
    role: Role
    digest: int
    """A hash that is equal for entries that say the same, however the client has serialised them."""
    weight: int
    """The estimated tokens, before calibration."""
    unsure: int
    """The part of the weight that the server may not count at all: reasoning, media, sealed blocks."""
    media: tuple[int, ...]
    """The hash of each MEDIA part's text."""
    kinds: frozenset[Kind]
    is_summary: bool
    """Whether the entry holds the provider's own compaction."""
    has_files: bool
    """Whether the entry begins like a message of files that are attached for editing."""
    is_acknowledgement: bool
    calls: tuple[str, ...]
    """The ids of the calls that the entry makes."""
    results: tuple[str, ...]
    """The ids of the calls that the entry answers."""
    broken_arguments: bool
    """Whether one of the calls has arguments that are not valid JSON."""
    broken_text: bool
    """Whether a text holds half of a surrogate pair."""


@dataclass(frozen=True)
class History:
    tools: Entry
    system: Sequence[Entry]
    """A system prompt that the dialect keeps outside the history array."""
    entries: Sequence[Entry]
    parts: Callable[[int], Sequence[Part]]
    weigh: Callable[[str], int]
    split_turns: bool
    """Whether one turn of the assistant's is spread over several entries."""
    media_weight: Callable[[int], int] = lambda _: UNCOUNTED_MEDIUM
    """Gives the weight of an image or a file, from its hash in `media`."""
    system_texts: Sequence[str] = ()
    """The text of each entry of `system`."""

    @cached_property
    def start(self) -> int:
        """The index of the first entry after the system prompt."""
        others = (index for index, entry in enumerate(self.entries) if entry.role not in _PREAMBLE)
        return next(others, len(self.entries))

    @cached_property
    def has_tools(self) -> bool:
        return bool(self.tools.kinds)

    @cached_property
    def fixed(self) -> tuple[Entry, ...]:
        """The tools and the system prompt."""
        return (self.tools, *self.system, *self.entries[: self.start])

    @cached_property
    def fixed_weight(self) -> int:
        return sum(entry.weight for entry in self.fixed)

    @cached_property
    def everything(self) -> tuple[Entry, ...]:
        return (self.tools, *self.system, *self.entries)

    @cached_property
    def weight(self) -> int:
        return sum([entry.weight for entry in self.everything])

    @cached_property
    def unsure_weight(self) -> int:
        return sum([entry.unsure for entry in self.entries])

    @cached_property
    def media(self) -> list[int]:
        return [medium for entry in self.entries if entry.media for medium in entry.media]

    @cached_property
    def attachments(self) -> list[int]:
        """The indices of the last two messages of attached files, and of their acknowledgements.

        An agent has at most two such pairs: one for the files to edit, and one for the files to read.
        """
        entries = self.entries
        found = [
            index
            for index, entry in enumerate(entries[:-2])
            if entry.has_files
            and entries[index + 1].is_acknowledgement
            and not entries[index + 1].calls
            and entries[index + 2].role is Role.USER
        ]
        return [index + half for index in found[-2:] for half in (0, 1)]

    @cached_property
    def pinned(self) -> set[int]:
        """The indices of the entries after the system prompt that belong to no step, and are never cut."""
        entries, state = self.entries, Role.STATE  # looking up an Enum's member for each entry is slow
        after_system = enumerate(entries[self.start :], self.start)
        return {*[index for index, entry in after_system if entry.role is state], *self.attachments}

    @cached_property
    def fingerprint(self) -> Fingerprint:
        messages = self.entries[self.start :]
        turns: list[int] = []
        assistant, role_before, pinned = Role.ASSISTANT, None, self.pinned
        for index, entry in enumerate(messages, self.start):
            if index in pinned:
                continue
            if entry.role is assistant:  # one turn may have several entries
                turns.append(hash((turns.pop(), entry.digest)) if role_before is assistant else entry.digest)
            role_before = entry.role
        return Fingerprint(
            tools=self.tools.digest,
            has_tools=self.has_tools,
            system=tuple(entry.digest for entry in self.fixed[1:]),
            messages=array("q", [entry.digest for entry in messages]),
            turn_marks=prefix_marks(turns),
        )

    def weighing_media(self, media_weight: Callable[[int], int]) -> "History":
        """Return this history with other weights for its images and files."""

        def reweighed(entry: Entry) -> Entry:
            more = sum(media_weight(medium) - self.media_weight(medium) for medium in entry.media)
            return replace(entry, weight=entry.weight + more, unsure=entry.unsure + more)

        entries = [reweighed(entry) if entry.media else entry for entry in self.entries]
        return replace(self, entries=entries, media_weight=media_weight)

    def text(self, index: int) -> str:
        return "\n".join(part.text for part in self.parts(index) if part.kind is Kind.TEXT)


@dataclass(frozen=True, slots=True)
class Change:
    """Keep an entry, with new texts for some of its parts, less some results, or with words added.

    A text for a MEDIA part takes the medium's place, and any text for a SIGNED part removes that part.
    None removes a call, whose result must go too.
    """

    index: int
    texts: Mapping[int, str | None] = field(default_factory=dict)
    without_results: frozenset[str] = frozenset()
    suffix: str = ""


@dataclass(frozen=True, slots=True)
class NewMessage:
    """Add a user message."""

    text: str


@dataclass(frozen=True, slots=True)
class NewResult:
    """Add a result for a call that the entry at `caller` made."""

    caller: int
    call_id: str
    text: str


Edit = int | Change | NewMessage | NewResult
"""A history is edited by listing what it is to hold. An index keeps that entry as it is."""
