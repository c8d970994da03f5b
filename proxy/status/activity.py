"""The requests that are under way, and the failures and events of those that have ended."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from proxy.conversation.conversations import Conversation
from proxy.lru import LRU
from proxy.pipeline.attempt import Job
from proxy.pipeline.outcome import Journal, Outcome
from proxy.status.event_log import EventLog
from proxy.status.failures import FailedRequest
from proxy.status.request_events import ending_of, events_of

_REFUSALS_KEPT = 32


@dataclass(frozen=True, slots=True)
class ActiveRequest:
    job: Job
    journal: Journal

    @property
    def route(self) -> str:
        return self.journal.fallback or self.job.route.name


class Activity:
    def __init__(self) -> None:
        self.failures: WeakKeyDictionary[Conversation, FailedRequest] = WeakKeyDictionary()
        """The failure of each conversation whose last request failed."""
        self._active: dict[int, ActiveRequest] = {}
        """The requests under way, in order of arrival. The key is the `id` of the request's journal."""
        self._refusals: LRU[tuple[str, str], FailedRequest] = LRU(_REFUSALS_KEPT)
        self._event_logs: WeakKeyDictionary[Conversation, EventLog] = WeakKeyDictionary()

    @property
    def active_requests(self) -> list[ActiveRequest]:
        return list(self._active.values())

    @property
    def refusals(self) -> list[tuple[str, FailedRequest]]:
        """The agent and the failure of the latest requests that failed before they got a conversation."""
        agents = [agent for agent, _error in self._refusals]
        return list(zip(agents, self._refusals.values(), strict=True))

    def event_log(self, conversation: Conversation) -> EventLog:
        if conversation not in self._event_logs:
            self._event_logs[conversation] = EventLog()
        return self._event_logs[conversation]

    def begin(self, job: Job, journal: Journal) -> None:
        self._active[id(journal)] = ActiveRequest(job, journal)

    def end(self, outcome: Outcome, failed: FailedRequest | None) -> None:
        if outcome.job is None:
            if failed and failed.status:
                self.refuse(outcome.agent, failed)
            return
        del self._active[id(outcome.journal)]
        conversation = outcome.job.conversation
        earlier = self.failures.pop(conversation, None)
        if failed:
            self.failures[conversation] = _with_count(failed, earlier)
        event_log = self.event_log(conversation)
        for event in events_of(outcome.job, outcome, failed):
            event.turn = outcome.turn
            event_log.add(event)
        ending = ending_of(outcome.job, outcome, failed)
        ending.turn = outcome.turn
        event_log.set_ending(ending, outcome.journal.arrived)

    def refuse(self, agent: str, failed: FailedRequest) -> None:
        """Note a request that failed before it got a conversation."""
        key = agent, failed.error
        self._refusals[key] = _with_count(failed, self._refusals.get(key))


def _with_count(failed: FailedRequest, earlier: FailedRequest | None) -> FailedRequest:
    """Count `failed` as a repeat if the earlier request failed in the same way."""
    if earlier and (earlier.status, earlier.error) == (failed.status, failed.error):
        return replace(failed, count=earlier.count + 1)
    return failed
