"""The plan for a request's next attempt, which the decide phase gives to the loop."""

from dataclasses import dataclass, field

from proxy.dialects.request import Request
from proxy.pipeline.attempt import Adjustments, Attempt
from proxy.pipeline.check import danger_of
from proxy.reply.checks import Retry
from proxy.reply.draft import Draft
from proxy.upstream.server import Server


@dataclass(frozen=True, slots=True)
class AttemptPlan:
    cause: str = ""
    """Why the request is replayed, for the log and the metrics."""
    adjustments: Adjustments = field(default_factory=Adjustments)
    moves: bool = False
    """The request is placed afresh, on any server but those to `avoid`."""
    avoid: frozenset[Server] = frozenset()
    probes: bool = False
    """The server may have changed, so it is asked for its window first."""
    delay: float = 0
    """The seconds to wait before the attempt."""
    differs_from: Request | None = None
    """The replay is pointless if it would send this request again."""
    least_room: int = 0
    """The replay is pointless if its reply would have less room than this."""
    retry: Retry | None = None
    """The retry to make, if the last reply has failed a check."""
    is_resumed: bool = False
    """The attempt takes up a reply that was interrupted."""
    draft: Draft | None = None
    """The draft that a resumed attempt starts from. With None, it starts where the interrupted one did."""
    otherwise: "AttemptPlan | None" = None
    """The plan to follow instead, if this one turns out to be pointless."""

    def is_met_by(self, attempt: Attempt) -> bool:
        """Whether the attempt can do better than the last, which is known only once it has been shaped."""
        is_same = self.differs_from is not None and attempt.request.body == self.differs_from.body
        is_still_hidden = self.retry and danger_of(self.retry.needs_files_of, attempt.prompt).paths
        return not (is_same or is_still_hidden) and (attempt.room or 0) >= self.least_room
