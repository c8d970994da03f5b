"""The types of the JSON under `/elbowroom/`. The routes return them, and `elbowroom report` reads them.

docs/status.md publishes the field names, so a field may be added but not renamed. Sizes are in tokens, times
are Unix seconds, and None means unknown. Names of agents, models and tools are text that a client chose.
Only `RecordedTurn` holds prompt text.
"""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Annotated, Literal

from pydantic import PlainSerializer

from proxy.dialects.codec import Prefill
from proxy.recording.entry import Reply
from proxy.recording.turn import Difference

Seconds = Annotated[float, PlainSerializer(lambda seconds: round(seconds, 1), return_type=float)]
Phase = Literal["held", "preparing", "summarising", "queued", "paused", "sent"]
WindowSource = Literal["configured", "discovered", "learned"]


@dataclass
class Health:
    status: Literal["ok"] = "ok"


# report.json and report/ID.json


class EventKind(StrEnum):
    FAILED = auto()
    UNMENDED = auto()
    HUNG_UP = auto()
    HELD = auto()
    QUEUED = auto()
    PAUSED = auto()
    RESUMED = auto()
    FALLBACK = auto()
    MOVED = auto()
    CUT = auto()
    READ_AGAIN = auto()
    UNFIT = auto()
    DROPPED = auto()
    CONTINUED = auto()
    MENDED = auto()
    LOOP = auto()
    WRITE_STOPPED = auto()
    # These two kinds only ever describe how a conversation ended.
    ANSWERED = auto()
    CALLED = auto()
    # These two kinds belong to no conversation.
    OUTAGE = auto()
    REFUSED = auto()


@dataclass(kw_only=True)
class Event:
    """Something that happened `count` times between `time` and `last_time`."""

    kind: EventKind
    is_trouble: bool
    time: Seconds
    last_time: Seconds
    turn: int | None
    count: int
    seconds: Seconds | None
    """The total length of a wait or an outage."""
    text: str


def without_restated(events: list[Event], ending: Event) -> list[Event]:
    """Leave out the last of a conversation's events if its ending reports the same trouble."""
    if events and ending.is_trouble:
        last = events[-1]
        if (last.kind, last.turn, last.count) == (ending.kind, ending.turn, ending.count):
            return events[:-1]
    return events


@dataclass
class Trouble(Event):
    """An event in the list of all trouble. An outage has no agent, and a refusal has no conversation."""

    agent: str | None
    conversation: int | None


@dataclass
class ConversationReport:
    id: int
    agent: str
    model: str
    route: str
    server: str | None
    one_shot: bool
    is_running: bool
    began: Seconds
    last_seen: Seconds
    turn_count: int
    ending: Event | None
    """How the last request ended. It is None while a request is under way."""
    advice: str | None
    totals: dict[EventKind, int]
    summary: str
    """The totals in words, such as "1 cut, 2 continued replies"."""
    is_complete: bool
    """False if the day had more events than are kept."""
    events: list[Event]


@dataclass
class Report:
    time: Seconds
    trouble: list[Trouble]
    conversations: list[ConversationReport]


# cuts/ID.json


@dataclass
class Cut:
    id: str
    time: Seconds
    turn: int
    first_used: int | None
    """The first turn that was answered with this cut."""
    before: int | None
    after: int
    shortened_tools: int
    summary: bool
    whole: int
    shortened: int
    gone: int


@dataclass
class MessageGroup:
    """How many messages with this role and these tools stayed whole, were shortened or are gone."""

    role: str
    tools: tuple[str, ...] | None
    """None stands for all the tools that are too rare to list."""
    whole: int
    shortened: int
    gone: int


@dataclass
class MessageRow:
    """One message, or `count` messages in a row. A row of several messages has no role."""

    number: int
    tokens: int
    fate: str | None
    count: int = 1
    role: str | None = None
    tools: tuple[str, ...] = ()
    reason: str | None = None


@dataclass
class CutWithMap(Cut):
    groups: list[MessageGroup]
    messages: list[MessageRow]


# status.json


@dataclass
class Advice:
    cause: str
    text: str


@dataclass
class Server:
    url: str
    health: Literal["up", "down", "unknown"]
    fault: str | None
    since: Seconds | None
    last_known: Seconds | None
    advice: list[Advice]


@dataclass
class EstimateError:
    samples: int
    median: float | None = None
    worst: float | None = None


@dataclass
class Model:
    name: str
    server: str
    window: int | None
    window_source: WindowSource | None
    may_have_changed: bool
    """Whether the window was discovered before the server's last outage."""
    reply_limit: int | None
    slots: int | None
    kv_cache: Literal["shared", "split"] | None
    is_kv_cache_proved: bool
    """False while `kv_cache` is only a guess from the number of slots, or from a test that can be wrong."""
    capacity: int | None
    claimed: int
    estimate_error: EstimateError
    rules: list[str]
    repairs: list[str]


@dataclass
class Upstream:
    route: str
    url: str
    servers: list[Server]
    running: int
    waiting: int
    models: list[Model]


@dataclass
class Failure:
    status: int | None
    error: str
    cause: str
    time: Seconds
    count: int


@dataclass
class Refusal(Failure):
    """The failure of a request that got no conversation."""

    agent: str


@dataclass
class Request:
    phase: Phase
    seconds: int
    waited: int
    """The part of `seconds` that was spent in waits which are over."""
    prefill: Prefill | None


@dataclass
class CacheMiss:
    cause: str
    tokens: int
    text: str


@dataclass
class Turn:
    time: Seconds
    server: str
    prompt: int
    cached: int | None
    compacted: bool
    misses: list[CacheMiss]


@dataclass
class ListedCut(Cut):
    in_force: bool
    """Whether the last answered turn had this cut."""


@dataclass
class Fallback:
    route: str
    model: str


@dataclass
class Conversation:
    id: int
    agent: str
    route: str
    model: str
    server: str | None
    fallback: Fallback | None
    one_shot: bool
    state: Literal["running", "waiting", "idle"]
    request: Request | None
    advice: str | None
    seconds_ago: int
    window: int | None
    trigger: int | None
    reserve: int | None
    prompt: int | None
    fixed: int | None
    history: int | None
    turn_count: int
    turns: list[Turn]
    cut_count: int
    cuts: list[ListedCut]
    failure: Failure | None
    ending: Event | None
    revision: int
    """A number that grows with each event, so that the page knows when to fetch the events again."""


@dataclass
class Status:
    time: Seconds
    started: float
    dry_run: bool
    upstreams: list[Upstream]
    refusals: list[Refusal]
    conversations_known: int
    conversations: list[Conversation]
    trouble: list[Trouble]
    recording: bool


# turns/ID/TURN.json


@dataclass
class RecordedMessage(MessageRow):
    files: list[str] = field(default_factory=list)
    """The paths of the files whose text the message holds."""
    begins: str = ""


@dataclass
class FileFate:
    path: str
    fate: str


@dataclass
class PromptMessage:
    role: str
    text: str


@dataclass
class RecordedTurn:
    """The last attempt of a turn's last request. Its fields are None or empty if nothing was forwarded."""

    turn: int
    time: float
    error: str | None
    reply: Reply
    server: str | None
    retry: str | None
    changes: list[str] | None
    window: int | None
    tokens: int | None
    requests: int
    attempts: int
    difference: Difference | None
    files: list[FileFate]
    messages: list[RecordedMessage]
    tools: str
    prompt: list[PromptMessage]
    command: str
    """The `elbowroom explain` command that shows the same turn."""
