"""Where each request that is under way stands: at a server, or still waiting for one."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from proxy.admission.claim import Claim
from proxy.admission.pool import Pool
from proxy.pipeline.attempt import Attempt
from proxy.status.activity import Underway
from proxy.upstream.model import Model

Phase = Literal["held", "preparing", "summarising", "queued", "paused", "sent"]


@dataclass(frozen=True, slots=True)
class Standing:
    request: Underway
    phase: Phase
    claim: Claim | None = None
    """Its room in the server's KV cache."""

    @property
    def is_running(self) -> bool:
        return self.phase in ("summarising", "sent")

    @property
    def model(self) -> Model | None:
        attempt = self.claim and self.claim.owner
        return attempt.model if isinstance(attempt, Attempt) else None


def standings(requests: Iterable[Underway], pools: Iterable[Pool]) -> list[Standing]:
    """`requests` are in order of arrival."""
    requests, pools = list(requests), list(pools)
    attempts = {id(request.journal.reported) for request in requests}
    running = {id(claim.owner): claim for pool in pools for claim in pool.running}
    waiting = {id(claim.owner) for pool in pools for claim in pool.waiting}
    summaries = {claim.conversation: claim for owner, claim in running.items() if owner not in attempts}
    forwarded: Counter[Pool] = Counter()

    def standing(request: Underway) -> Standing:
        attempt = request.journal.reported
        if attempt and request.journal.is_dry_run:
            # A dry run queues nothing, but the server does once its slots are taken.
            forwarded[pool := attempt.model.pool] += 1
            return Standing(request, "queued" if pool.slots and forwarded[pool] > pool.slots else "sent")
        if attempt and id(attempt) in running:
            return Standing(request, "sent", running[id(attempt)])
        if attempt and id(attempt) in waiting:
            return Standing(request, "paused" if attempt.is_resumed else "queued")
        if summary := summaries.pop(request.job.conversation.id, None):
            return Standing(request, "summarising", summary)
        is_away = all(server.health.is_down for server in request.job.route.servers)
        return Standing(request, "held" if is_away and not request.journal.fallback else "preparing")

    return [standing(request) for request in requests]
