"""How far a reply may be mended. That depends on who runs the model and on what the client asked for."""

from dataclasses import dataclass, field
from enum import Enum, auto

from proxy.dialects.plain_tools import ClientForms
from proxy.dialects.request import Request
from proxy.dialects.toolbox import Toolbox
from proxy.settings import RouteSettings
from proxy.upstream.model import Model

_SHORT_CAP = 512  # a reply that the client caps so low has no time to go in circles


class Extent(Enum):
    NOTHING = auto()
    OVERWRITES = auto()  # only a call that would overwrite text which our cut hides is stopped
    OUR_OWN_FAULTS = auto()  # a generation costs money, so only what our cut or cap caused is asked again
    EVERYTHING = auto()


@dataclass(frozen=True, slots=True)
class Mending:
    extent: Extent = Extent.NOTHING
    can_continue: bool = False
    """A reply that fails a check can be continued from its middle."""
    tools: Toolbox = field(default_factory=lambda: Toolbox({}))
    """The tools as the model knows them, against which its calls are checked."""
    forms: ClientForms = field(default_factory=ClientForms)
    can_resume: bool = False
    """An interrupted reply can be taken up where it stopped. That costs no second generation."""
    can_restart: bool = False
    """An interrupted reply can't be taken up, but can be begun again, since the client has seen none of it.
    """

    @classmethod
    def of(cls, request: Request, forms: ClientForms, route: RouteSettings, model: Model) -> "Mending":
        if request.choices > 1 or request.is_hosted or request.wants_no_reply:
            return cls(forms=forms)
        if request.wants_the_servers_own_reply:
            return cls(Extent.OVERWRITES, forms=forms)
        mends = model.traits.is_free if route.mend_replies is None else route.mend_replies
        is_stoppable = model.traits.can_stop_and_continue and not request.is_begun_by_client
        can_resume = is_stoppable and not request.has_answer_format
        is_shared = model.pool.cache.may_be_shared
        can_restart = is_stoppable and is_shared and not (can_resume or request.streams)
        if not mends or request.is_begun_by_client:
            # An unstreamed request becomes a stream only if it may have to be paused for other requests.
            can_resume &= request.streams or is_shared
            return cls(Extent.OUR_OWN_FAULTS, forms=forms, can_resume=can_resume, can_restart=can_restart)
        return cls(
            Extent.EVERYTHING,
            can_continue=can_resume,
            tools=Toolbox.of(request),
            forms=forms,
            can_resume=can_resume,
            can_restart=can_restart,
        )

    def needs_stream(self, request: Request, wanted_cap: int | None) -> bool:
        """Whether to ask the server for a stream although the client did not.

        Only a stream can be paused, shows in time that the model goes in circles, and keeps a call that is
        cut in half.
        """
        if request.wants_thinking_as_text:
            return False  # the server's stream would lack the thought's opening tag
        is_short = request.cap is not None and request.cap == wanted_cap and request.cap <= _SHORT_CAP
        return (self.can_resume or self.can_restart) and not (request.streams or is_short)
