"""What has been seen to happen to one server's prompt cache, and the misses that follow from it."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from proxy.cache_misses.advice import RECURS, Advice, advice_for
from proxy.cache_misses.blame import LEAST_MISS, Evidence, Habits, blame
from proxy.cache_misses.comparison import compare
from proxy.cache_misses.miss import Cause, Miss
from proxy.cache_misses.trace import Moment, Trace
from proxy.history.view import History

_ENDING = 8  # tokens with which a template opens the reply, and which the next prompt may spell otherwise
SMALL_MISS = 0.1  # of the prompt; even -sps 0.9 lets agents overwrite this much of each other


@dataclass(frozen=True, slots=True)
class Process:
    """A llama-server, as a probe has found it."""

    mark: int | None = None
    """Differs each time that it is started. None if it doesn't say."""
    is_asleep: bool = False
    is_stopped: bool = False
    """The next request will start it."""


class CacheWatch:
    def __init__(self) -> None:
        self.habits = Habits()
        self.switches = 0
        self.running: dict[object, float] = {}
        """When each request that is at the server was sent."""
        self._restarts = self._sleeps = 0
        self._last_conversation: int | None = None
        self._mark: int | None = None
        self._marks: deque[int] = deque(maxlen=16)
        self._is_several = False
        self._recurrences: Counter[Cause] = Counter()
        self._said: set[Cause] = set()

    @property
    def advice(self) -> list[Advice]:
        """For the causes that have recurred since the server was started, perhaps with other flags."""
        recurring = (cause for cause, count in self._recurrences.items() if count >= RECURS)
        return list(filter(None, map(advice_for, recurring)))

    def moment(self, place: str, switches: int) -> Moment:
        return Moment(place, self._restarts, self._sleeps, switches)

    def note_request(self, conversation: int) -> None:
        """The server starts on a prompt of this conversation."""
        self.switches += conversation != self._last_conversation
        self._last_conversation = conversation

    def note_process(self, process: Process, slots: int | None) -> None:
        self._sleeps += process.is_asleep
        if process.mark != self._mark:
            if self._mark is not None:
                self._restarts += 1
                self._recurrences.clear()
                self.habits = replace(self.habits, similarity=1)
            if process.mark is not None:
                # A process that comes back was never gone: the address is a load balancer's.
                self._is_several |= process.mark in self._marks
                self._marks.append(process.mark)
            self._mark = process.mark
        shows_restarts = (process.mark is not None or process.is_stopped) and not self._is_several
        if (shows_restarts, slots) != (self.habits.shows_restarts, self.habits.slots):
            self.habits = replace(self.habits, shows_restarts=shows_restarts, slots=slots)

    def note_reply(
        self, before: Trace | None, now: Trace, cached: int, client: History, sent: History
    ) -> tuple[Miss, ...]:
        """The misses of a turn. The histories are those of `now`."""
        if cached and not self.habits.has_cached:
            self.habits = replace(self.habits, has_cached=True)
        if before is None:
            return ()
        if cached > before.tokens - LEAST_MISS:  # nearly every turn, which is why nothing is compared
            # With nothing in between, the whole of the last prompt was in its slot and nowhere else.
            kept_slot = before.moment == now.moment and cached >= max(before.tokens - _ENDING, LEAST_MISS)
            if kept_slot and cached < self.habits.similarity * now.tokens:
                self.habits = replace(self.habits, similarity=cached / now.tokens)
            return ()
        evidence = Evidence(
            tokens=now.tokens,
            cached=cached,
            comparison=compare(before, now, client, sent),
            before=before.moment,
            now=now.moment,
            habits=self.habits,
            has_other_options=before.options != now.options,
            last_tokens=before.tokens,
        )
        return blame(evidence)

    def new_advice(self, misses: Sequence[Miss], tokens: int) -> list[Advice]:
        """Count these misses of a prompt of so many tokens. Each piece of advice is returned once."""
        causes = {miss.cause for miss in misses if miss.tokens > SMALL_MISS * tokens}
        if len(misses) > 1:
            causes.discard(Cause.OTHER_AGENT)  # no flag brings back a saved prompt that has changed too much
        self._recurrences.update(causes)
        new = [advice for advice in self.advice if advice.cause not in self._said]
        self._said.update(advice.cause for advice in new)
        return new
