"""Knowing a conversation again by its content, and the little that is remembered about it."""

from collections import deque
from dataclasses import dataclass, field
from itertools import count
from secrets import token_hex

from proxy.budget.calibration import Anchor
from proxy.budget.reserve import Budget
from proxy.history.thread import Thread
from proxy.lru import LRU
from proxy.misses import Miss, Trace
from proxy.pipeline.cut_history import CutHistory
from proxy.pipeline.prefill import PrefillWatch
from proxy.upstream.server import Server

_CONVERSATIONS = 512
_TIPS = 16384
_TURNS_SHOWN = 120
_RAISED_TURNS = 10


@dataclass(frozen=True, slots=True)
class Turn:
    prompt: int
    cached: int | None
    compacted: bool
    misses: tuple[Miss, ...] = ()


@dataclass(eq=False)
class Conversation:
    id: int
    agent: str
    route: str
    model: str
    tip: int
    first_tip: int
    routing_key: str
    """What a router in front of many servers knows it by. It says nothing of the text or the agent."""
    cuts: CutHistory
    anchor: Anchor | None = None
    server: Server | None = None
    """The one that has its cache, where there is a choice."""
    displaced_from: Server | None = None
    """The one that it left because that was down."""
    budget: Budget | None = None
    trace: Trace | None = None
    """Of its last answered prompt, to tell why the next one misses the cache."""
    prefill: PrefillWatch | None = None
    """While a request of its own is at a llama-server."""
    turns: deque[Turn] = field(default_factory=lambda: deque(maxlen=_TURNS_SHOWN))
    turn_count: int = 0
    last_seen: float = 0.0
    _raised: int = 0
    _raised_until: int = 0

    @property
    def has_continued(self) -> bool:
        return self.tip != self.first_tip

    @property
    def raised_reserve(self) -> int:
        return self._raised if self.turn_count <= self._raised_until else 0

    def raise_reserve(self, reserve: int) -> None:
        self._raised, self._raised_until = reserve, self.turn_count + _RAISED_TURNS

    def record(self, turn: Turn) -> None:
        self.turns.append(turn)
        self.turn_count += 1


class Conversations:
    """Each request leaves a tip: the mark of its history up to the assistant's last word.

    A request continues the conversation whose latest tip it holds. If it holds only an older one, it is a
    branch, or another agent that began the same way, and becomes a conversation of its own.
    """

    def __init__(self) -> None:
        self._by_id: LRU[int, Conversation] = LRU(_CONVERSATIONS)
        self._tips: LRU[int, int] = LRU(_TIPS)
        self._ids = count(1)
        self._process = token_hex(8)  # several proxies may stand in front of one router

    def recognise(self, thread: Thread, agent: str, route: str, model: str, now: float) -> Conversation:
        seed = hash((agent, route, model, thread.history.tools.digest, thread.opening_digest))
        tip = seed ^ thread.marks[thread.settled]
        held = (seed ^ thread.marks[position] for position in range(thread.settled, -1, -1))
        known = next((mark for mark in held if mark in self._tips), None)
        found = None if known is None else self._by_id.get(self._tips[known])
        if found is None or found.tip != known:
            parent, number = found, next(self._ids)
            cuts = CutHistory(f"route {route}, conversation {number}")
            found = Conversation(number, agent, route, model, tip, tip, f"{self._process}-{number}", cuts)
            if parent:
                found.anchor = parent.anchor
                if known != parent.first_tip:  # they share more than an opening, and so a cache
                    found.server, found.routing_key = parent.server, parent.routing_key
            self._by_id[found.id] = found
        found.tip, found.last_seen = tip, now
        self._tips[tip] = found.id
        return found

    def latest(self) -> list[Conversation]:
        return sorted(self._by_id.values(), key=lambda conversation: -conversation.last_seen)
