"""What has happened to one server's prompt cache, and the misses and advice that follow from it."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass

from proxy.cache_misses.advice import MISSES_BEFORE_ADVICE, Advice, advice_for_server
from proxy.cache_misses.blame import LEAST_MISS, Evidence, ServerFacts, blame
from proxy.cache_misses.comparison import compare
from proxy.cache_misses.miss import Cause, Miss
from proxy.cache_misses.trace import Moment, Trace
from proxy.history.view import History

SMALL_MISS = 0.1
"""The share of a prompt that agents may overwrite of each other even with -sps 0.9."""
_REPLY_OPENING = 8  # the last tokens of a prompt, which the next prompt may spell otherwise


@dataclass(frozen=True, slots=True)
class Process:
    """The state in which a probe has found a llama-server."""

    mark: int | None = None
    """A number that differs each time that the server is started, or None if the server gives none."""
    is_asleep: bool = False
    is_stopped: bool = False
    """Whether llama-swap has stopped the server. The next request will start it."""


class CacheWatch:
    def __init__(self) -> None:
        self.switches = 0
        """How often the server has turned from one conversation to another."""
        self.running: dict[object, float] = {}
        """When each request that is now at the server was sent."""
        self._server = ServerFacts()
        self._restarts = self._sleeps = 0
        self._last_conversation: int | None = None
        self._mark: int | None = None
        self._earlier_marks: deque[int] = deque(maxlen=16)
        self._is_load_balancer = False
        self._miss_counts: Counter[Cause] = Counter()
        self._logged: set[Cause] = set()

    @property
    def advice(self) -> list[Advice]:
        """The advice for the causes that have recurred since the server was last started."""
        recurring = (cause for cause, count in self._miss_counts.items() if count >= MISSES_BEFORE_ADVICE)
        return list(filter(None, map(advice_for_server, recurring)))

    def moment(self, server: str, switches: int) -> Moment:
        return Moment(server, self._restarts, self._sleeps, switches)

    def note_request(self, conversation: int) -> None:
        """Note that the server starts on a prompt of this conversation."""
        self.switches += conversation != self._last_conversation
        self._last_conversation = conversation

    def note_process(self, process: Process, slots: int | None) -> None:
        self._sleeps += process.is_asleep
        if self._mark is not None and process.mark != self._mark:
            self._restarts += 1
            self._miss_counts.clear()  # the server may have other flags now
            self._server = ServerFacts(has_cached=self._server.has_cached)
            self._is_load_balancer |= process.mark in self._earlier_marks  # a process that ended can't return
            self._earlier_marks.append(self._mark)
        self._mark = process.mark
        has_mark = process.mark is not None or process.is_stopped
        self._server.shows_restarts = has_mark and not self._is_load_balancer
        self._server.slots = slots

    def note_reply(
        self, before: Trace | None, now: Trace, cached: int, client: History, sent: History
    ) -> tuple[Miss, ...]:
        """Return the misses of a turn. `client` and `sent` are the histories of that turn."""
        self._server.has_cached |= cached > 0
        if before is None:
            return ()
        # With no request in between, the whole of the last prompt was in its slot and nowhere else.
        if before.moment == now.moment and cached >= max(before.tokens - _REPLY_OPENING, LEAST_MISS):
            self._server.keeps_slot_at = min(self._server.keeps_slot_at, cached / now.tokens)
        if cached > before.tokens - LEAST_MISS:
            return ()  # nearly every turn ends here, and costs no comparison
        evidence = Evidence(
            tokens=now.tokens,
            cached=cached,
            comparison=compare(before, now, client, sent),
            before=before.moment,
            now=now.moment,
            server=self._server,
            has_other_options=before.options != now.options,
            last_tokens=before.tokens,
        )
        return blame(evidence)

    def new_advice(self, misses: Sequence[Miss], tokens: int) -> list[Advice]:
        """Count the misses of a prompt of size `tokens`, and return advice that has not been given yet."""
        causes = {miss.cause for miss in misses if miss.tokens > SMALL_MISS * tokens}
        if len(misses) > 1:
            causes.discard(Cause.OTHER_AGENT)  # no flag brings back a saved prompt that has changed too much
        self._miss_counts.update(causes)
        new = [advice for advice in self.advice if advice.cause not in self._logged]
        self._logged.update(advice.cause for advice in new)
        return new
