"""The phase of each request that is under way: at a server, or waiting for one."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from proxy.admission.claim import Claim
from proxy.admission.pool import Pool
from proxy.pipeline.attempt import Attempt
from proxy.status.activity import ActiveRequest
from proxy.status.schema import Phase
from proxy.upstream.model import Model


@dataclass(frozen=True, slots=True)
class RequestState:
    request: ActiveRequest
    phase: Phase
    claim: Claim | None = None
    """The room that the request holds in the server's KV cache."""

    @property
    def is_running(self) -> bool:
        return self.phase in ("summarising", "sent")

    @property
    def model(self) -> Model | None:
        attempt = self.claim and self.claim.owner
        return attempt.model if isinstance(attempt, Attempt) else None


def states_of(requests: Sequence[ActiveRequest], pools: Collection[Pool]) -> list[RequestState]:
    """Give the state of each of `requests`, which must be in order of arrival."""
    attempts = {id(request.journal.reported) for request in requests}
    running = {id(claim.owner): claim for pool in pools for claim in pool.running}
    waiting = {id(claim.owner) for pool in pools for claim in pool.waiting}
    # A running claim that belongs to no client's attempt is that of a summary.
    summaries = {claim.conversation: claim for owner, claim in running.items() if owner not in attempts}
    forwarded: Counter[Pool] = Counter()

    def state_of(request: ActiveRequest) -> RequestState:
        attempt = request.journal.reported
        if attempt and request.journal.is_dry_run:
            # A dry run queues nothing, but the server does once its slots are taken.
            pool = attempt.model.pool
            forwarded[pool] += 1
            return RequestState(request, "queued" if pool.slots and forwarded[pool] > pool.slots else "sent")
        if attempt and id(attempt) in running:
            return RequestState(request, "sent", running[id(attempt)])
        if attempt and id(attempt) in waiting:
            return RequestState(request, "paused" if attempt.is_resumed else "queued")
        if summary := summaries.pop(request.job.conversation.id, None):
            return RequestState(request, "summarising", summary)
        is_down = all(server.health.is_down for server in request.job.route.servers)
        return RequestState(request, "held" if is_down and not request.journal.fallback else "preparing")

    return [state_of(request) for request in requests]
