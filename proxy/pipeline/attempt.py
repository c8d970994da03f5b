"""The values that pass between the phases: a job, its attempts and their results.

Each is frozen, though it may point to state that changes, such as its conversation or its server.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from proxy.budget.calibration import Anchor
from proxy.budget.limits import NO_LIMITS, Limits
from proxy.compactor.memory import Cuts
from proxy.conversation.conversations import Conversation, Conversations
from proxy.dialects.codec import ReplyReport
from proxy.dialects.request import Request
from proxy.errors import Failure
from proxy.param_filter import Rule
from proxy.pipeline.mending import Mending
from proxy.pipeline.prompt import Prompt
from proxy.recovery.diagnosis import Diagnosis, Refusal
from proxy.recovery.lessons import UnconfirmedGuess
from proxy.recovery.repairs import Repair, Search
from proxy.recovery.scope import Scopes
from proxy.reply.checks import Retry, Verdict
from proxy.reply.draft import Draft
from proxy.settings import Settings
from proxy.upstream.account import account_id
from proxy.upstream.link import Answer, Headers
from proxy.upstream.model import Model
from proxy.upstream.route import Route
from proxy.upstream.server import Server


@dataclass(frozen=True)
class Job:
    """A request that the gateway has accepted, or one of our own. It is the same for all its attempts."""

    settings: Settings
    route: Route
    request: Request
    """The request as the client sent it, except that an alias is replaced by the model's name."""
    asked_model: str
    """The model's name as the client gave it."""
    headers: Headers
    """The client's headers, as the route lets the upstream see them."""
    query: str
    account_id: int
    conversation: Conversation
    cuts: Cuts
    only_on: Server | None = None
    """The one server for a request of our own, such as for a summary. Such a request is not cut."""

    @classmethod
    def of(
        cls,
        request: Request,
        settings: Settings,
        route: Route,
        conversations: Conversations,
        cuts: Cuts,
        *,
        agent: str = "",
        client_headers: Sequence[tuple[bytes, bytes]] = (),
        query: str = "",
    ) -> "Job":
        name = route.upstream_name(request.model)
        headers = route.headers(list(client_headers), as_api_key=request.dialect.sends_api_key_header)
        return cls(
            settings=settings,
            route=route,
            request=request if name == request.model else request.for_model(name),
            asked_model=request.model,
            headers=headers,
            query=query,
            account_id=account_id(headers, query),
            conversation=conversations.recognise(request.timeline, agent, route.name, name, time.time()),
            cuts=cuts,
        )

    @property
    def is_aliased(self) -> bool:
        return self.request.model != self.asked_model

    @property
    def is_our_own(self) -> bool:
        return self.only_on is not None

    @cached_property
    def scopes(self) -> Scopes:
        """The groups of requests that this one belongs to. A lesson of one of them applies to it."""
        return Scopes.of(self.request, self.account_id, self.conversation.id)


@dataclass(frozen=True, slots=True)
class Adjustments:
    """The changes that a request's earlier attempts have called for.

    They affect no other request until the commit phase has stored them as lessons.
    """

    rules: tuple[Rule, ...] = ()
    search: Search | None = None
    """The state of the search for the repairs that a refused history needs."""
    left_out: frozenset[Repair] = frozenset()
    """Repairs that leave out an image or a file, on the guess that it made the request too large."""
    stated: Limits = NO_LIMITS
    """Limits that an error has stated. They are kept for all requests like this one."""
    guessed: Limits = NO_LIMITS
    """Limits that we have guessed. They are kept for the conversation once it has needed them twice."""
    once: Limits = NO_LIMITS
    """Limits that hold for this request only."""
    anchor: Anchor | None = None
    """The size that the upstream gave for an earlier attempt's prompt."""
    media_cost: int | None = None
    """The tokens to assume for each image or file that has not been counted."""
    reserve: int = 0
    """The room to keep for the reply, if a cut-off reply has shown that it needs more than usual."""
    is_cap_cautious: bool = False
    """The cap must fit the window even if the prompt's estimate is too low."""
    is_unstreamed: bool = False
    """The server could not give the stream that we asked for, so the request goes unstreamed, as it came."""
    rejections: int = 0
    """How many attempts have been rejected so far."""

    @property
    def has_guessed_size(self) -> bool:
        return bool(self.left_out) or self.guessed != NO_LIMITS

    @property
    def repairs(self) -> frozenset[Repair]:
        return self.left_out | self.search.repairs if self.search else self.left_out


@dataclass(frozen=True, slots=True)
class Attempt:
    """One request to one server, with the facts that the later phases need about it."""

    model: Model
    adjustments: Adjustments
    limits: Limits
    prompt: Prompt
    request: Request
    """What is sent: the prompt with its cap, and any suffix."""
    wanted_cap: int | None = None
    """The reply's cap before it was lowered for want of room."""
    room: int | None = None
    """The most tokens that each choice of the reply can have."""
    changes: tuple[str, ...] = ()
    mending: Mending = field(default_factory=Mending)
    retry: Retry | None = None
    """The retry that this attempt makes, if an earlier reply has failed a check."""
    draft: Draft = field(default_factory=Draft)
    """The draft that this attempt's reply starts from."""
    carried_tokens: int = 0
    """The server's count of a draft that the attempt carries on."""
    is_resumed: bool = False
    """This attempt takes up a reply that was paused, or that its server broke off."""

    @property
    def can_pause(self) -> bool:
        """A reply that had to be begun again is not stopped twice, since it might never get further."""
        return self.may_be_interrupted and (self.draft.is_carried or not self.is_resumed)

    @property
    def may_be_interrupted(self) -> bool:
        return self.request.streams and (self.mending.can_resume or self.mending.can_restart)

    @property
    def has_suffix(self) -> bool:
        return self.draft.is_carried or bool(self.draft.notes)

    @property
    def has_our_cut_or_cap(self) -> bool:
        return bool(self.prompt.cut or self.has_our_cap)

    @property
    def has_our_cap(self) -> bool:
        return self.request.cap is not None and self.request.cap != self.wanted_cap


@dataclass(frozen=True, slots=True)
class Replied:
    """The model wrote a reply."""

    report: ReplyReport
    answer: Answer
    """The upstream's answer. For a stream, the body holds only an error event that the client is owed."""
    ends_in_error: bool = False
    """The stream ended in the upstream's error event."""
    switches: int = 0
    """How often the server had changed conversations when this request was sent, to explain cache misses."""


@dataclass(frozen=True, slots=True)
class Rejected:
    """The upstream answered with an error, and the client has not seen it."""

    answer: Answer
    diagnosis: Diagnosis | None
    is_event: bool = False
    refusal: Refusal | None = None
    """What the error says about the history, if it may be about that."""
    search: Search | None = None
    """The next step in the search for repairs, if any are left to try."""
    earlier_guess: UnconfirmedGuess = field(default_factory=UnconfirmedGuess)
    """The guess after which the conversation's last request was answered."""


@dataclass(frozen=True, slots=True)
class Lost:
    """The connection or the stream ended, and the reply can be asked for again or taken up where it broke."""

    is_our_stream: bool = False
    """What came in place of a stream that the client had not asked for was unreadable."""


@dataclass(frozen=True, slots=True)
class Unavailable:
    """The server can't be reached, or is still loading."""

    failure: Failure


@dataclass(frozen=True, slots=True)
class Failed:
    """The attempt ended in an error that no replay can cure."""

    failure: Failure


Result = Replied | Rejected | Lost | Unavailable | Failed


@dataclass(frozen=True, slots=True)
class Round:
    """One pass through the loop: an attempt and what came of it."""

    server: Server
    attempt: Attempt | None
    """None if the round ended before there was anything to send."""
    result: Result
    verdict: Verdict | None = None
    """What the checks found, if the model wrote a reply and it was looked at."""
