"""The requests that are under way, and the diaries of those that have ended."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from proxy.conversation.conversations import Conversation
from proxy.lru import LRU
from proxy.pipeline.attempt import Job
from proxy.pipeline.outcome import Journal, Outcome
from proxy.status.event_log import Diary
from proxy.status.failures import FailedRequest
from proxy.status.request_events import ending_of, events_of

_REFUSALS = 32


@dataclass(frozen=True, slots=True)
class Underway:
    job: Job
    journal: Journal

    @property
    def route(self) -> str:
        return self.journal.fallback or self.job.route.name


class Activity:
    def __init__(self) -> None:
        self._under_way: dict[int, Underway] = {}
        """By the identity of the journal, in order of arrival."""
        self.failures: WeakKeyDictionary[Conversation, FailedRequest] = WeakKeyDictionary()
        """Of the conversations whose last request failed."""
        self.refusals: LRU[tuple[str, str], FailedRequest] = LRU(_REFUSALS)
        """Of requests that got no conversation, by agent and error."""
        self._diaries: WeakKeyDictionary[Conversation, Diary] = WeakKeyDictionary()

    def diary(self, conversation: Conversation) -> Diary:
        if (diary := self._diaries.get(conversation)) is None:
            diary = self._diaries[conversation] = Diary()
        return diary

    def under_way(self) -> Iterator[Underway]:
        return iter(self._under_way.values())

    def begin(self, job: Job, journal: Journal) -> None:
        job.conversation.requests += 1
        self._under_way[id(journal)] = Underway(job, journal)

    def end(self, outcome: Outcome, failed: FailedRequest | None) -> None:
        if outcome.job is None:
            if failed and failed.status:
                self.refuse(outcome.agent, failed)
            return
        del self._under_way[id(outcome.journal)]
        conversation = outcome.job.conversation
        conversation.requests -= 1
        conversation.last_seen = time.time()
        conversation.lineage.awaits_retry = bool(failed) or outcome.cut_off
        earlier = self.failures.pop(conversation, None)
        if failed:
            self.failures[conversation] = _after(earlier, failed)
        diary = self.diary(conversation)
        for event in events_of(outcome.job, outcome, failed):
            event.turn = outcome.turn
            diary.add(event)
        ending = ending_of(outcome.job, outcome, failed)
        ending.turn = outcome.turn
        diary.end_with(ending, outcome.journal.arrived)

    def refuse(self, agent: str, failed: FailedRequest) -> None:
        self.refusals[agent, failed.error] = _after(self.refusals.get((agent, failed.error)), failed)


def _after(earlier: FailedRequest | None, failed: FailedRequest) -> FailedRequest:
    is_again = earlier and (earlier.status, earlier.error) == (failed.status, failed.error)
    return replace(failed, count=earlier.count + 1) if earlier and is_again else failed
