"""Whether a request that is queueing should go to another server of its route.

Nobody knows how long the wait will be. So a conversation moves once its waits add up to the time that a free
server would take to read its prompt. Only the waits during which a server was free count. The other server
must have at least two conversations fewer at work, so each move evens the load and none calls for a move
back.
"""

from dataclasses import dataclass, field
from time import monotonic

from proxy.admission.claim import Claim
from proxy.pipeline.attempt import Job
from proxy.pipeline.attempt_plan import AttemptPlan
from proxy.pipeline.place.placement import window_of
from proxy.upstream.server import Server

_UNMEASURED_SPEED = 300  # tokens read in a second, as on a laptop


@dataclass
class Move:
    job: Job
    home: Server
    _target: Server | None = None
    _since: float = field(default_factory=monotonic)

    @property
    def is_possible(self) -> bool:
        return len(self.job.route.servers) > 1 and not self.job.is_our_own

    def is_due(self, claim: Claim) -> bool:
        """Whether the request should move now. The queue asks this every so often while the claim waits."""
        conversation, now = self.job.conversation, monotonic()
        free = [server for server in self.job.route.servers if self._is_free(server, claim, now)]
        self._target = min(free, key=lambda server: self._prefill(server, claim), default=None)
        if self._target:
            conversation.needless_wait, self._since = conversation.needless_wait + now - self._since, now
        if self._target is None or conversation.needless_wait < self._prefill(self._target, claim):
            return False
        self._target.load.note(conversation.id, True, now)  # before another request takes it for free
        return True

    def plan(self, plan: AttemptPlan) -> AttemptPlan:
        """The plan for the move. The adjustments stay behind, since they answered another server's errors."""
        others = frozenset(self.job.route.servers) - {self._target}
        return AttemptPlan(plan.cause, moves=True, avoid=others, retry=plan.retry, otherwise=plan.otherwise)

    def _is_free(self, server: Server, claim: Claim, now: float) -> bool:
        job, model = self.job, server.models.get(self.job.request.model)
        if server is self.home or not server.health.is_up or job.conversation.id in server.failures:
            return False
        if model is None or not model.pool.is_limited:
            # A server that loads models on demand may have to stop another model for this one.
            has_room = not server.load.running and not (model is None and server.kind.loads_on_demand)
        else:
            has_room = model.pool.has_room_for(claim)
        return (
            has_room
            and server.load.at_work(now) + 2 <= self.home.load.at_work(now)
            and window_of(job, job.route, server) >= window_of(job, job.route, self.home)
        )

    def _prefill(self, server: Server, claim: Claim) -> float:
        """The seconds of prefill that the move would add. A first turn has to be read wherever it goes."""
        if not (self.job.conversation.turn_count or claim.resumes_from):
            return 0
        models = (each.models.get(self.job.request.model) for each in (server, self.home))
        speeds = (model.reading.per_second for model in models if model)
        return claim.prompt / next(filter(None, speeds), _UNMEASURED_SPEED)
