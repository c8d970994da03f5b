"""What became of one request: the journal that the loop keeps, and the header and log line made from it."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from proxy.cache_misses import Miss
from proxy.conversation.conversations import Place
from proxy.dialects.codec import ReplyReport
from proxy.dialects.events import Content, Stop, Usage
from proxy.names import shortened
from proxy.pipeline.attempt import Attempt, Job, Replied, Round
from proxy.pipeline.check import was_cut_off
from proxy.pipeline.decide.decision import best_of
from proxy.pipeline.send.progress import PrefillWatch
from proxy.upstream.link import Headers
from proxy.upstream.route import Route
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")

_LONGEST_HEADER = 2000


@dataclass(slots=True)
class Journal:
    """The loop's notes on one request. They outlive the loop, so an interrupted request can be described."""

    is_dry_run: bool = False
    rounds: list[Round] = field(default_factory=list)
    reported: Attempt | None = None
    """The attempt that is under way. At the end, it is the one whose answer the client gets."""
    replays: list[str] = field(default_factory=list)
    """The cause of each replay."""
    server: str | None = None
    """The URL of the server that the request went to, if its route has several."""
    fallback: str | None = None
    """The name of the fallback route, if that took the request."""
    place: Place | None = None
    queued: float = 0
    was_sent_ahead: bool = False
    """Whether an attempt was sent to wait at the server while it was still in our queue."""
    held: float = 0
    """The seconds for which the request waited because no server was up."""
    actual: int | None = None
    """The prompt's size, as the upstream reports it."""
    misses: tuple[Miss, ...] = ()
    usage: Usage | None = None
    """The counts that the client gets of a checked reply, which take in all its attempts."""
    prefill: PrefillWatch | None = None
    """The progress of the prefill of the attempt that was sent last."""
    arrived: float = field(default_factory=time.monotonic)

    @property
    def changes(self) -> list[str]:
        changes = list(self.reported.changes) if self.reported else []
        changes += (f"mend:{name}" for name in self.mendings)
        return [f"fallback:{self.fallback}", *changes] if self.fallback else changes

    @property
    def mendings(self) -> list[str]:
        """The name of each retry of a reply, and of each fix that needed none."""
        return _mendings_in(self.rounds)

    @property
    def mendings_that_led_to_the_answer(self) -> list[str]:
        """The mendings without the retries that came after the client's reply and did no better."""
        answered = self.answered
        last = next((at for at, past in enumerate(self.rounds) if past is answered), len(self.rounds))
        return _mendings_in(self.rounds[: last + 1])

    @property
    def unmended(self) -> str | None:
        """The problem that the reply still had when its retries ran out, or when the model insisted."""
        verdict = self.answered.verdict if self.answered else None
        return verdict.problem.name if verdict and verdict.problem else None

    @property
    def answered(self) -> Round | None:
        """The round whose reply the client gets: the last that gave an answer, or else the first checked."""
        checked = [past for past in self.rounds if past.verdict]
        answers = [past for past in checked if past.verdict and past.verdict.is_an_answer]
        if checked:
            return answers[-1] if answers else checked[0]
        return best_of(self.rounds) if self.rounds else None

    @contextmanager
    def waiting_for_a_server(self) -> Iterator[None]:
        """Count the time in this block as time for which the request was held."""
        since = time.monotonic()
        try:
            yield
        finally:
            self.held += time.monotonic() - since

    def note_place(self, job: Job, route: Route, server: Server) -> None:
        self.server = server.link.root if len(route.servers) > 1 else None
        self.fallback = None if route is job.route else route.name
        model = self.reported.model.name if self.reported else job.request.model
        self.place = Place(route.name, server.link.root, model)

    def headers(self) -> Headers:
        """The response header that names each change, if there is any."""
        named = self.changes + [f"replay:{len(self.replays)}"] * bool(self.replays)
        if not named or self.is_dry_run:
            return []
        return [(b"x-elbowroom-changes", ", ".join(named)[:_LONGEST_HEADER].encode("unicode_escape"))]


def _mendings_in(rounds: list[Round]) -> list[str]:
    retries = [past.attempt.retry.name for past in rounds if past.attempt and past.attempt.retry]
    return [*retries, *dict.fromkeys(fix for past in rounds if past.verdict for fix in past.verdict.fixes)]


@dataclass(frozen=True, slots=True)
class Outcome:
    """A request that has ended, for the log, the metrics, the status page and the recording."""

    dialect: str
    agent: str
    job: Job | None
    """None for a request that was not accepted."""
    journal: Journal
    status: int | None
    error: str | None
    said: Content = field(default_factory=Content)
    """The reply. For a stream that was only relayed, it holds just enough to show whether it had words."""
    stop: Stop = Stop.OTHER

    @property
    def is_a_turn(self) -> bool:
        """Whether the commit phase has counted the request as a turn of its conversation."""
        best = best_of(self.journal.rounds) if self.journal.rounds else None
        return bool(best and best.attempt and isinstance(best.result, Replied))

    @property
    def turn(self) -> int:
        """The request's turn number, or the one that it would have had. It is valid until another ends."""
        return self.job.conversation.turn_count + (not self.is_a_turn) if self.job else 0

    @property
    def route(self) -> str | None:
        return self.job.route.name if self.job else None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.journal.arrived

    @property
    def estimate(self) -> int | None:
        """Our estimate of the prompt that the upstream counted, or else of the one that was sent last."""
        attempt = counted[0] if (counted := self._counted) else self.journal.reported
        return attempt.prompt.estimate if attempt else None

    @property
    def usage(self) -> ReplyReport:
        """The upstream's token counts. They are empty unless they can be believed."""
        usage, last = self.journal.usage, self.journal.reported
        if counted := self._counted:
            _, report = counted
            return replace(report, reply_tokens=usage.written or report.reply_tokens) if usage else report
        # A first attempt that we stopped has no count. Its continuation's serves, unless that holds a note.
        if usage and usage.prompt and last and last.draft.is_carried and not last.draft.notes:
            return ReplyReport(prompt_tokens=usage.prompt, reply_tokens=usage.written)
        return ReplyReport()

    @property
    def _counted(self) -> tuple[Attempt, ReplyReport] | None:
        """The attempt whose prompt's size the commit phase has stored, with the upstream's report on it."""
        for past in self.journal.rounds if self.journal.actual else ():
            report = past.result.report if isinstance(past.result, Replied) else None
            if past.attempt and report and report.prompt_tokens == self.journal.actual:
                return past.attempt, report
        return None

    @property
    def unmended(self) -> str | None:
        """The problem in the reply that the client got. A request that failed or was left has no reply."""
        return None if self.error else self.journal.unmended

    @property
    def cut_off(self) -> bool:
        """Whether the client got a reply that was cut off. One that was continued to its end was not."""
        past = self.journal.answered
        if self.error or not (past and past.attempt and isinstance(past.result, Replied)):
            return False
        return was_cut_off(past.attempt, past.result.report) and not (past.verdict and past.verdict.has_ended)

    def log(self) -> None:
        job, journal, usage = self.job, self.journal, self.usage
        budget = journal.reported.prompt.budget if journal.reported else None
        facts = {
            "status": self.status,
            "error": self.error,
            "api": self.dialect,
            "agent": self.agent,
            "route": self.route,
            "fallback": journal.fallback,
            "server": journal.server,
            "model": (job and shortened(job.request.model)) or None,
            "conversation": job and job.conversation.id,
            "window": budget and budget.window,
            "reserve": budget and budget.reserve,
            "estimate": self.estimate,
            "actual": usage.prompt_tokens,
            "cached": usage.cached_tokens,
            "miss": [str(miss) for miss in journal.misses] or None,
            "reply": usage.reply_tokens,
            "cut_off": self.cut_off or None,
            "would_change" if journal.is_dry_run else "changes": journal.changes,
            "unmended": self.unmended,
            "replays": len(journal.replays),
            "after": journal.replays or None,
            "queued": round(journal.queued, 2) or None,
            "sent_ahead": journal.was_sent_ahead or None,
            "held": round(journal.held, 2) or None,
            "seconds": round(self.seconds, 3),
        }
        log.info("request", extra={"facts": {name: fact for name, fact in facts.items() if fact is not None}})
