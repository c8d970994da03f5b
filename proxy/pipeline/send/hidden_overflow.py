"""Noticing an overflow that the server does not report as one.

LM Studio answers a prompt that is too long with a full cache or an empty reply, and Ollama truncates it.
"""

import json
import logging
from dataclasses import replace

from proxy.dialects.events import LAST, OPENING, Event
from proxy.dialects.jsontree import Json
from proxy.errors import too_long
from proxy.pipeline.attempt import Attempt, Job, Rejected
from proxy.recovery.diagnosis import Diagnosis, Overflow, PoolExhausted
from proxy.reply.reply import Reply
from proxy.upstream.kinds import ServerKind
from proxy.upstream.link import Answer, Headers
from proxy.upstream.probe import JSON

log = logging.getLogger("elbowroom")


def reread(kind: ServerKind, attempt: Attempt, event: Json) -> Event | None:
    """What an event really is, if it only looks like a stream's first content. None for real content."""
    if kind.is_loading_text(event):
        return OPENING
    if is_overflow_if_empty(attempt) and attempt.request.dialect.decoder().is_empty_event(event):
        return LAST
    return None


def rediagnose(attempt: Attempt, diagnosis: Diagnosis | None) -> Diagnosis | None:
    """Read a full cache as an overflow if the request had the cache to itself, as waiting would not help."""
    model = attempt.model
    if model.traits.hides_overflow and isinstance(diagnosis, PoolExhausted) and model.pool.has_run_alone:
        return overflow(attempt)
    return diagnosis


def is_overflow_if_empty(attempt: Attempt) -> bool:
    """Whether an empty reply would mean an overflow.

    A model may also choose to say nothing, so this holds only for a prompt that may not fit.
    """
    count, window = attempt.prompt.count, attempt.limits.window
    if not attempt.model.traits.hides_overflow or window is None or attempt.request.wants_no_reply:
        return False
    return count.tokens >= window or count.may_be_either_side_of(window)


def overflow(attempt: Attempt) -> Overflow:
    return Overflow(attempt.model.survey.window, None)


def empty_stream(attempt: Attempt, reply: Reply, headers: Headers) -> Rejected:
    """An empty stream as a rejection for overflow.

    If no replay cures it, the client gets a well-formed stream as it came, and an error in place of any
    other.
    """
    if reply.streams and reply.source.decoder.report.finished:
        return Rejected(Answer(200, headers, reply.error_events()), overflow(attempt), is_event=True)
    failure = too_long(attempt.limits.window or 0, attempt.prompt.count.tokens)
    body = json.dumps(attempt.request.dialect.error_body(failure)).encode()
    return Rejected(Answer(failure.status, [JSON], body), overflow(attempt))


def with_overflow_noted(job: Job, kind: ServerKind, attempt: Attempt) -> Attempt:
    """Name an overflow in the log and the header, if no cut made the prompt fit and the server truncates."""
    tokens, window = attempt.prompt.count.tokens, attempt.model.survey.window
    if not (attempt.model.traits.truncates and window and tokens > window):
        return attempt
    if attempt.model.should_warn("overflow"):
        log.warning(
            "route %s: a prompt of about %d tokens can't be cut to the window of %d, so %s will drop "
            "a part of it. %s",
            *(job.route.name, tokens, window, kind.name, kind.how_to_enlarge.format("more than that")),
        )
    return replace(attempt, changes=(*attempt.changes, f"overflow:{tokens}>{window}"))
