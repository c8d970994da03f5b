"""The values that pass between the phases. None of them changes once it is made."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from proxy.budget.calibration import Anchor
from proxy.budget.limits import NO_LIMITS, Limits
from proxy.compactor.memory import Cuts
from proxy.conversation.conversations import Conversation, Conversations
from proxy.dialects import MESSAGES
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
    """A request that has been accepted. It does not say whether a client is waiting."""

    settings: Settings
    route: Route
    request: Request
    """As the client sent it, but for an alias."""
    asked_model: str
    """The model's name as the client gave it."""
    headers: Headers
    """As the upstream may see them."""
    query: str
    account_id: int
    conversation: Conversation
    cuts: Cuts
    only_on: Server | None = None
    """Set for a request of our own, such as for a summary. It fits already, and counts as no turn."""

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
        headers = route.headers(list(client_headers), anthropic=request.dialect is MESSAGES)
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
        """Those whose lessons hold for it."""
        return Scopes.of(self.request, self.account_id, self.conversation.id)


@dataclass(frozen=True, slots=True)
class Adjustments:
    """What one request's earlier attempts have shown. Nobody else is affected before the commit."""

    rules: tuple[Rule, ...] = ()
    search: Search | None = None
    """For the repairs that a refused history needs."""
    left_out: frozenset[Repair] = frozenset()
    """Repairs that leave out media for their size. They are guesses."""
    stated: Limits = NO_LIMITS
    """By an error. They are kept for requests like this one."""
    guessed: Limits = NO_LIMITS
    """They are kept for the conversation, once it has needed them twice."""
    once: Limits = NO_LIMITS
    """They are not kept."""
    anchor: Anchor | None = None
    """The size that the upstream gave for an earlier attempt's prompt."""
    media_cost: int | None = None
    """A guess for each image or file that has not been counted."""
    reserve: int = 0
    """Raised, after a reply that was cut off."""
    is_cap_cautious: bool = False
    """The cap is to fit the window even if the estimate is too low."""
    is_unstreamed: bool = False
    """The server could not give the stream that only we wanted, so it is asked as the client asked."""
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
    """One request to one server, and all that is to be said of it."""

    model: Model
    adjustments: Adjustments
    limits: Limits
    prompt: Prompt
    request: Request
    """What is sent: the prompt with its cap, and any suffix."""
    wanted_cap: int | None = None
    """The cap before it was lowered for want of room."""
    room: int | None = None
    """The most that each choice of the reply can have."""
    changes: tuple[str, ...] = ()
    mending: Mending = field(default_factory=Mending)
    retry: Retry | None = None
    """Set if an earlier reply has failed a check."""
    draft: Draft = field(default_factory=Draft)
    """What its reply starts from."""
    is_resumed: bool = False
    """It takes up a reply that was paused, or that its server broke off."""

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
    report: ReplyReport
    answer: Answer
    """Of a stream, its body is only any error event that the client is still to get."""
    is_spoiled: bool = False
    """The stream ended in the upstream's error event."""
    switches: int = 0
    """How often its server had gone from one conversation to another when it was sent."""


@dataclass(frozen=True, slots=True)
class Rejected:
    """An error that the client has not seen."""

    answer: Answer
    diagnosis: Diagnosis | None
    is_event: bool = False
    refusal: Refusal | None = None
    """If it may be about the history."""
    search: Search | None = None
    """Its next step, if there are repairs left to try."""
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
    """No replay can help."""

    failure: Failure


Result = Replied | Rejected | Lost | Unavailable | Failed


@dataclass(frozen=True, slots=True)
class Round:
    """Once through the loop."""

    server: Server
    attempt: Attempt | None
    """None if it ended before there was anything to send."""
    result: Result
    verdict: Verdict | None = None
    """What the checks found, if the model wrote a reply and it was looked at."""
