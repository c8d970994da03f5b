"""Recognising a conversation by its content, and the little that is remembered about it."""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from itertools import chain, count
from secrets import token_hex

from proxy.budget.calibration import Anchor
from proxy.budget.reserve import Budget
from proxy.cache_misses import Advice, Miss, Trace
from proxy.conversation.cut_history import CutHistory
from proxy.conversation.lineage import Lineage, Relation, likeness, opening_words
from proxy.history.fingerprint import Fingerprint
from proxy.history.timeline import Timeline
from proxy.upstream.server import Server

_MOST_KEPT = {"continued": 512, "new with tools": 128, "new": 128}
_TURNS_SHOWN = 120
_RAISED_TURNS = 10
_EXPECTED = (Relation.RETRY, Relation.NEXT_TURN)
_BELONGING = (*_EXPECTED, Relation.SAME)
_PROVING_TURNS, _LEAST_LIKENESS = 2, 0.5


@dataclass(frozen=True, slots=True)
class Place:
    """Where a request went. The route is the fallback's if that took it."""

    route: str
    server: str
    model: str


@dataclass(frozen=True, slots=True)
class Turn:
    time: float
    place: Place
    prompt: int
    cached: int | None
    compacted: bool
    misses: tuple[Miss, ...] = ()


@dataclass(frozen=True, slots=True)
class Sent:
    """The sizes of a conversation's latest prompt.

    They are our count until the upstream has given its own.
    """

    tokens: int
    fixed: int
    window: int | None


@dataclass(eq=False)
class Conversation:
    id: int
    agent: str
    route: str
    model: str
    lineage: Lineage
    routing_key: str
    """The name by which a router knows the conversation. It says nothing of the text or the agent."""
    cuts: CutHistory
    began: float
    opening_words: frozenset[int]
    """A sample of the hashes of the words in the conversation's first messages."""
    anchor: Anchor | None = None
    server: Server | None = None
    """The server that has the conversation's prompt in its cache."""
    displaced_from: Server | None = None
    """The server that the conversation left because that server was down."""
    needless_wait: float = 0
    """The seconds for which it has queued while another server was free, since it last moved."""
    budget: Budget | None = None
    sent: Sent | None = None
    trace: Trace | None = None
    """What is kept of the last answered prompt, to explain why the next one misses the cache."""
    turns: deque[Turn] = field(default_factory=lambda: deque(maxlen=_TURNS_SHOWN))
    turn_count: int = 0
    advice: Advice | None = None
    """Advice for the user, while the agent keeps causing cache misses."""
    told_of_loop: float = -math.inf
    """The turn in which the model was last told that it is going in a loop."""
    requests: int = 0
    """How many of its requests are running or waiting."""
    last_seen: float = 0.0
    """When a request last began or ended."""
    _raised: int = 0
    _raised_until: int = 0

    @property
    def has_continued(self) -> bool:
        return self.lineage.has_continued

    @property
    def is_one_shot(self) -> bool:
        """Whether this is a lone request on the side, as for a title. An agent's first request has tools."""
        return not (self.has_continued or self.lineage.latest.has_tools or self.cuts.count)

    @property
    def place(self) -> Place:
        """Where its last turn was answered, or else where it was last sent."""
        if self.turns:
            return self.turns[-1].place
        return Place(self.route, self.server.link.root if self.server else "", self.model)

    @property
    def raised_reserve(self) -> int:
        return self._raised if self.turn_count <= self._raised_until else 0

    def raise_reserve(self, reserve: int) -> None:
        self._raised, self._raised_until = reserve, self.turn_count + _RAISED_TURNS

    def begin_request(self) -> None:
        self.requests += 1

    def end_request(self, now: float, *, may_come_again: bool) -> None:
        """`may_come_again` says that the request failed or was cut off, so that its client may repeat it."""
        self.requests -= 1
        self.last_seen, self.lineage.awaits_retry = now, may_come_again

    def record(self, turn: Turn) -> None:
        self.turns.append(turn)
        self.turn_count += 1
        self.sent = self.sent and replace(self.sent, tokens=turn.prompt)


class Conversations:
    """All the conversations that are remembered.

    Each kind has room of its own, so no number of one-shot requests can evict an agent's conversation.
    """

    def __init__(self) -> None:
        self._by_opening: dict[int, list[Conversation]] = {}
        self._kept: dict[str, dict[Conversation, int]] = {kind: {} for kind in _MOST_KEPT}
        """The conversations of each kind with their openings' digests, the least recently used first."""
        self._ids = count(1)
        self._process = token_hex(8)  # several proxies may stand in front of one router

    def recognise(self, timeline: Timeline, agent: str, route: str, model: str, now: float) -> Conversation:
        """The conversation that this request belongs to. A new one is started if it belongs to none."""
        opening, fingerprint = (
            hash((agent, route, model, timeline.opening_digest)),
            timeline.history.fingerprint,
        )
        closest, relation = _closest(self._by_opening.get(opening, []), fingerprint)
        if relation in (Relation.TWIN, Relation.UNRELATED) and fingerprint.turns:
            expecting = self._with_another_opening(timeline, fingerprint, (agent, route, model))
            closest, relation = expecting or (closest, relation)
        if closest and relation in _BELONGING:
            found = closest
            found.lineage.follow(fingerprint)
        else:
            number = next(self._ids)
            key, cuts = f"{self._process}-{number}", CutHistory(f"route {route}, conversation {number}")
            lineage, words = Lineage(fingerprint), opening_words(timeline)
            found = Conversation(number, agent, route, model, lineage, key, cuts, now, words)
            if closest and relation is not Relation.UNRELATED:
                found.anchor = closest.anchor
            if closest and relation is Relation.BRANCH:
                found.server, found.routing_key = closest.server, closest.routing_key
        found.last_seen = now
        self._keep(found, opening)
        return found

    def latest(self) -> list[Conversation]:
        return sorted(chain(*self._kept.values()), key=lambda conversation: -conversation.last_seen)

    def _with_another_opening(
        self, timeline: Timeline, fingerprint: Fingerprint, sender: tuple[str, str, str]
    ) -> tuple[Conversation, Relation] | None:
        """Find the conversation of a request whose first message has changed, as by a clock in it.

        Such a request belongs to an idle conversation that expects it. Unless the assistant's own turns prove
        that, the two openings must also be alike.
        """
        found = []
        for one in chain(*self._kept.values()):
            if (
                one.lineage.leads_to(fingerprint)
                and (one.agent, one.route, one.model) == sender
                and not one.requests
            ):
                relation, shared = one.lineage.relation_of(fingerprint, is_busy=False)
                if relation in _EXPECTED and (one.turn_count or relation is Relation.RETRY):
                    found.append((one, relation, shared))
        words = opening_words(timeline) if found else frozenset()
        ranked = [
            (shared, likeness(words, one.opening_words), one, relation) for one, relation, shared in found
        ]
        proven = [each for each in ranked if each[0] >= _PROVING_TURNS or each[1] >= _LEAST_LIKENESS]
        best = max(proven, key=lambda each: (*each[:2], each[2].last_seen), default=None)
        return best[2:] if best else None

    def _keep(self, conversation: Conversation, opening: int) -> None:
        for kept in self._kept.values():
            if conversation in kept:
                self._forget(conversation, kept)
        new = "new with tools" if conversation.lineage.latest.has_tools else "new"
        kind = "continued" if conversation.has_continued else new
        kept, most = self._kept[kind], _MOST_KEPT[kind]
        while len(kept) >= most and (oldest := next((one for one in kept if not one.requests), None)):
            self._forget(oldest, kept)
        kept[conversation] = opening
        self._by_opening.setdefault(opening, []).append(conversation)

    def _forget(self, conversation: Conversation, kept: dict[Conversation, int]) -> None:
        opening = kept.pop(conversation)
        self._by_opening[opening].remove(conversation)
        if not self._by_opening[opening]:
            del self._by_opening[opening]


def _closest(alike: list[Conversation], fingerprint: Fingerprint) -> tuple[Conversation | None, Relation]:
    """The conversation that is closest to the request, and how the two are related.

    One that expects this very request comes first, so two agents with the same history keep one conversation
    each.
    """

    def closeness(related: tuple[Conversation, Relation, int]) -> tuple[float, ...]:
        one, relation, shared = related
        return relation in _EXPECTED, shared, -relation.value, not one.requests, one.last_seen

    related = ((one, *one.lineage.relation_of(fingerprint, is_busy=bool(one.requests))) for one in alike)
    closest, relation, _ = max(related, key=closeness, default=(None, Relation.UNRELATED, 0))
    return closest, relation
