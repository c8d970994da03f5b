"""The one rule for whether a server is up. It holds for a lone server, for several and for a fallback.

A server is up until there is evidence against it, and then it is in one of two states:

    down          It refuses connections, says that it can't serve, or hangs. Its requests go to another
                  server, or wait for it. It is up again as soon as it answers a check or a request.
    passed over   It takes requests and does them no good. Other servers are preferred for a while. This never
                  leads to a fallback, and a server that has no peer keeps its requests.

Slow is not down. A prefill may be silent for an hour, and some servers answer nothing while they write. Only
a known kind of server can be found to hang, since it is known to answer a check at once however busy it is.

This module keeps the state. The evidence comes from requests (`failover.py`) and from checks (`checks.py`).
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from proxy.errors import Failure
from proxy.upstream.link import Unreachable

log = logging.getLogger("elbowroom")

PASSED_OVER_SECONDS = 60.0
NOT_SERVING = (502, 503, 504)
"""The statuses of a server that is loading, and of a gateway whose server is gone."""
REFUSES, DROPS, HANGS, LOADING = "is not answering", "drops connections", "hangs", "is loading its model"
NO_ANSWER = (REFUSES, DROPS, HANGS)
"""The outages in which a server gives no answer at all. Any answer ends them."""

_RELAPSE_SECONDS = 60
_LONGEST_RETRY_AFTER = 30
_OUTAGES_KEPT = 200


@dataclass(slots=True)
class Outage:
    """A time in which a server was down, for the report. Times are Unix seconds."""

    reason: str
    start: float
    end: float | None = None


class Health:
    def __init__(self, url: str, on_change: Callable[[], object]) -> None:
        self.on_change = on_change
        """Called when the server goes down, and when it is back."""
        self.has_stand_in = False
        """Whether the server's requests can go to another server, or to a fallback."""
        self.outage: str | None = None
        """Why the server is down, in words that follow its address, or None if it is not."""
        self.since: float | None = None
        """When the server was first found in its present state, or None until anything is known."""
        self.last_known: float | None = None
        """When a request or a check last showed the server's state."""
        self.outages: deque[Outage] = deque(maxlen=_OUTAGES_KEPT)
        self.was_reached = False
        self.replied_at = -math.inf
        self._url = url
        self._away_since = self._back_since = -math.inf
        self._passed_over, self._passed_over_until = "", -math.inf
        self._first_refusal = self._last_refusal = -math.inf

    @property
    def is_down(self) -> bool:
        return self.outage is not None

    @property
    def fault(self) -> str | None:
        """Why the server is down or passed over, or None if it is up."""
        return self.outage or (self._passed_over if time.monotonic() < self._passed_over_until else None)

    @property
    def is_up(self) -> bool:
        return self.fault is None

    @property
    def away_since(self) -> float:
        """When the outage began. For a server that was never reached, that is infinitely long ago."""
        return self._away_since if self.was_reached else -math.inf

    def mark_down(self, reason: str) -> None:
        now, self.last_known = time.monotonic(), time.time()
        # A router with no worker passes its checks and fails each request. That is all one outage.
        is_relapse = self.replied_at < self._away_since and now - self._back_since < _RELAPSE_SECONDS
        is_news = not self.is_down
        if is_news:
            if self.has_stand_in or self.since:  # the start-up log has named a server that was never up
                log.log(logging.DEBUG if is_relapse else logging.WARNING, "%s %s", self._url, reason)
            self.since = self.last_known
            if is_relapse and self.outages:
                self.outages[-1].end = None
            else:
                self.outages.append(Outage(reason, self.last_known))
        has_been_started = reason == LOADING and self.outage == REFUSES
        if (is_news and not is_relapse) or has_been_started:
            self._away_since = now
        self.outage = reason
        self.was_reached |= reason == LOADING
        if is_news:
            self.on_change()

    def mark_up(self) -> None:
        """Note that the server has answered something."""
        self.last_known, self.was_reached = time.time(), True
        if self.is_down or self.since is None:
            self.since = self.last_known
        if self.is_down:
            self.outage, self._back_since = None, time.monotonic()
            self.outages[-1].end = self.last_known
            self.on_change()
            log.info("%s is well again", self._url)

    def mark_replied(self) -> None:
        """Note that the server has done a request's work, which is more than a check can show."""
        self.mark_up()
        self.replied_at, self._passed_over_until = time.monotonic(), -math.inf

    def pass_over(self, reason: str) -> None:
        if self.is_up:
            log.warning("%s %s, and is passed over for a while", self._url, reason)
            self.since = self.last_known = time.time()
        self._passed_over, self._passed_over_until = reason, time.monotonic() + PASSED_OVER_SECONDS

    def failure(self) -> Failure:
        advice = " It may still be starting." if self.outage == REFUSES and not self.was_reached else ""
        message = f"The upstream at {self._url} {self.fault or 'went down'}.{advice}"
        return Unreachable(503, "unavailable", message)

    def retry_after(self) -> int:
        """The seconds that a refused client should wait. Agents try few times, so each wait doubles."""
        now = time.monotonic()
        if now - self._last_refusal > 2 * _LONGEST_RETRY_AFTER:
            self._first_refusal = now
        self._last_refusal = now
        return min(2 + int(now - self._first_refusal), _LONGEST_RETRY_AFTER)
