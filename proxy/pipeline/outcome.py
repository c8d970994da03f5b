"""What became of one request, as its response header and its one log line."""

import logging
import time
from dataclasses import dataclass, field

from proxy.dialects.base import Report
from proxy.pipeline.fitting import Prompt
from proxy.upstream.link import Headers

log = logging.getLogger("elbowroom")

_LONGEST_HEADER = 2000
_LONGEST_NAME = 80


@dataclass(slots=True)
class Outcome:
    dialect: str
    agent: str
    is_dry_run: bool = False
    route: str | None = None
    model: str | None = None
    is_aliased: bool = False
    conversation: int | None = None
    window: int | None = None
    reserve: int | None = None
    estimate: int | None = None
    actual: int | None = None
    cached: int | None = None
    reply: int | None = None
    changes: list[str] = field(default_factory=list)
    """Of the latest attempt."""
    attempts: int = 0
    causes: list[str] = field(default_factory=list)
    """Of the replays."""
    cut_off: bool = False
    queued: float = 0
    status: int | None = None
    error: str | None = None
    arrived: float = field(default_factory=time.monotonic)

    def begin_attempt(self) -> None:
        self.changes = ["alias"] if self.is_aliased else []

    def planned(self, prompt: Prompt) -> None:
        self.estimate = prompt.estimate
        if prompt.budget:
            self.window, self.reserve = prompt.budget.window, prompt.budget.reserve

    def measured(self, actual: int, report: Report) -> None:
        self.actual, self.cached, self.reply = actual, report.cached_tokens, report.reply_tokens

    @property
    def replays(self) -> list[str]:
        """The cause of each."""
        return self.causes[: max(self.attempts - 1, 0)]

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.arrived

    def headers(self) -> Headers:
        named = self.changes + [f"replay:{len(self.replays)}"] * bool(self.replays)
        if not named or self.is_dry_run:
            return []
        return [(b"x-elbowroom-changes", ", ".join(named)[:_LONGEST_HEADER].encode("unicode_escape"))]

    def log(self) -> None:
        facts = {
            "status": self.status,
            "error": self.error,
            "api": self.dialect,
            "agent": self.agent,
            "route": self.route,
            "model": self.model[:_LONGEST_NAME] if self.model else None,
            "conversation": self.conversation,
            "window": self.window,
            "reserve": self.reserve,
            "estimate": self.estimate,
            "actual": self.actual,
            "cached": self.cached,
            "reply": self.reply,
            "cut_off": self.cut_off or None,
            "would_change" if self.is_dry_run else "changes": self.changes,
            "replays": len(self.replays),
            "after": self.replays or None,
            "queued": round(self.queued, 2) or None,
            "seconds": round(self.seconds, 3),
        }
        log.info("request", extra={"facts": {name: fact for name, fact in facts.items() if fact is not None}})
