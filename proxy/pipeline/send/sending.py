"""Sending an attempt and decoding its answer. Every ending but a pause is returned as a `Result`."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from proxy.admission.claim import Claim
from proxy.admission.pool import Pool
from proxy.dialects.jsontree import at, count_at, try_parse
from proxy.errors import Failure, bad_gateway, detached, unavailable
from proxy.pipeline.attempt import Attempt, Failed, Job, Lost, Rejected, Replied, Result, Unavailable
from proxy.pipeline.client import Client
from proxy.pipeline.mending import Extent
from proxy.pipeline.send import hidden_overflow
from proxy.pipeline.send.outgoing import Outgoing
from proxy.pipeline.send.progress import PrefillWatch
from proxy.recovery.diagnosis import Diagnosis, Loading, PoolExhausted, diagnose
from proxy.reply.reply import Reading, Reply
from proxy.reply.source import State
from proxy.upstream.link import Answer, Dropped, Headers, Response, Unreachable, broken_off, timed_out
from proxy.upstream.probe import JSON
from proxy.upstream.server import Server

# Seconds for the end of a response whose last event has come, so that its connection can be used again.
_LINGER, _LINGER_WHILE_CLIENT_WAITS = 1.0, 0.01


class Paused(Exception):
    """We have stopped the reply and set it aside, because others need its room in the cache."""


async def send(outgoing: Outgoing, claim: Claim | None, reply: Reply, client: Client | None) -> Result:
    """Send the attempt, and feed its answer to the reply. What the client may see is written as it comes."""
    job, server, attempt, journal = outgoing.job, outgoing.server, outgoing.attempt, outgoing.journal
    cache = attempt.model.cache
    cache.note_request(job.conversation.id)
    switches = cache.switches
    reply.begin(attempt.draft, _reading(job, server, attempt))
    journal.prefill = PrefillWatch(
        server.llama(attempt.model, job.headers), attempt.model, attempt.prompt.count.tokens, reply.source
    )
    with journal.prefill.sending():
        result = await _exchange(outgoing, claim, reply, client)
    if not isinstance(result, Replied):
        return result
    _note_speed(attempt, reply, claim)
    return replace(result, switches=switches)


def failed(failure: Failure) -> Unavailable | Failed:
    return (Unavailable if isinstance(failure, Unreachable) else Failed)(detached(failure))


def _note_speed(attempt: Attempt, reply: Reply, claim: Claim | None) -> None:
    """Note how fast the server read the prompt: by its own timings if it gives them, or else by our clock."""
    decoder, speed = reply.source.decoder, attempt.model.reading
    report, milliseconds = decoder.report, at(decoder.envelope, "timings", "prompt_ms")
    if isinstance(milliseconds, int | float):
        speed.note(count_at(decoder.envelope, "timings", "prompt_n") or 0, milliseconds / 1000)
    elif claim and claim.first_token and report.prompt_tokens and report.cached_tokens is not None:
        speed.note(report.prompt_tokens - report.cached_tokens, claim.first_token - claim.started)


def _must_pause(pool: Pool, claim: Claim | None, reply: Reply) -> bool:
    """Tell the pool how far the reply has come, and say whether it is to stop here."""
    source = reply.source
    if not (claim and claim.is_watched and source.progress):
        return False
    claim.first_token = claim.first_token or time.monotonic()
    pool.wrote(claim, source.progress)
    has_ended = source.is_over or source.decoder.report.finished
    return claim.must_pause and reply.can_be_set_aside and not has_ended


def _reading(job: Job, server: Server, attempt: Attempt) -> Reading:
    """How closely the reply is to be read, which ranges from a plain relay to checking every part."""
    request, mending = attempt.request, attempt.mending
    is_our_doing = mending.extent is not Extent.NOTHING and attempt.has_our_cut_or_cap
    needs_truthful_ending = (
        attempt.model.traits.calls_cut_replies_complete and request.dialect.llama_hides_cut_off
    )
    is_to_be_changed = (
        bool(mending.forms.calls) or needs_truthful_ending or job.is_our_own or bool(attempt.retry)
    )
    needs_reading = is_our_doing or is_to_be_changed or attempt.may_be_interrupted
    return Reading(
        inspects=not job.settings.dry_run and (mending.extent is Extent.EVERYTHING or needs_reading),
        stops_runaways=mending.extent is Extent.EVERYTHING,
        can_resume=attempt.may_be_interrupted and not job.settings.dry_run,
        mends_form=not job.settings.dry_run,
        hides_usage=request.reports_usage and not job.request.reports_usage,
        choices=request.choices,
        carried_tokens=attempt.carried_tokens,
        reread=partial(hidden_overflow.reread, server.kind, attempt),
        redact=job.route.redacted,
    )


async def _exchange(outgoing: Outgoing, claim: Claim | None, reply: Reply, client: Client | None) -> Result:
    """Send the request, read the answer, and turn each way in which that can fail into a result."""
    job, server, attempt = outgoing.job, outgoing.server, outgoing.attempt
    request, pool = attempt.request, attempt.model.pool
    must_pause = partial(_must_pause, pool, claim, reply)

    def hang_up() -> None:
        if claim:
            pool.abandon(claim, time.monotonic())

    try:
        async with asyncio.timeout(job.settings.answer_timeout) as deadline, outgoing.open() as response:
            if not (request.streams and response.status == 200 and _may_be_events(response.content_type)):
                return _read_whole(job, server, attempt, reply, await response.read())
            with client.reading_ahead(pool.is_limited) if client else nullcontext():
                await _pump(response, reply, client, deadline, job.settings.stall_timeout, must_pause)
    except Paused:
        hang_up()
        reply.set_aside()
        raise
    except asyncio.CancelledError:  # its client has left, or its server has failed a check
        reply.set_aside()
        raise
    except TimeoutError:
        hang_up()
        reply.set_aside()
        return Failed(timed_out("stall_timeout" if reply.source.progress else "answer_timeout"))
    except Dropped:
        return _broken_off(reply)
    except Failure as failure:
        if isinstance(failure, Unreachable):
            server.discovery.doubt_kind()
        return failed(failure)
    if reply.was_stopped:
        hang_up()
    return _end_of_stream(job, server, attempt, reply, response.headers)


async def _pump(
    response: Response,
    reply: Reply,
    client: Client | None,
    deadline: asyncio.Timeout,
    stall: float,
    must_pause: Callable[[], bool],
) -> None:
    """Feed the stream to the reply, and write what comes out of it. Only content renews the deadline."""
    clock, source, progress, renew_at = asyncio.get_running_loop().time, reply.source, 0, 0.0
    try:
        async for chunk in response.chunks():
            if (events := reply.feed(chunk)) and client:
                await client.write_events(events, response.headers)
            if source.state is State.STOPPED:
                return
            if must_pause():
                raise Paused
            if source.is_over and renew_at < math.inf:
                renew_at = math.inf
                linger = _LINGER_WHILE_CLIENT_WAITS if reply.reading.inspects else _LINGER
                deadline.reschedule(clock() + linger)
            elif source.progress > progress and (now := clock()) >= renew_at:
                # Setting a timer for each chunk would cost CPU, so it is set ten times in a stall's length.
                renew_at = now + stall / 10
                deadline.reschedule(renew_at + stall)
            progress = source.progress
    except asyncio.CancelledError:
        if not (deadline.expired() and source.is_over):
            raise
    except Exception:
        if not source.is_over:  # how a connection ends after its last event doesn't matter
            raise
    if (events := reply.end()) and client:
        await client.write_events(events, response.headers)


def _end_of_stream(job: Job, server: Server, attempt: Attempt, reply: Reply, headers: Headers) -> Result:
    source = reply.source
    diagnosis = _diagnose(server, attempt, 200, source.error) if source.state is State.FAILED else None
    if isinstance(diagnosis, PoolExhausted):
        reply.set_aside()
    match source.state:
        case State.COMPLETE | State.STOPPED if attempt.is_resumed and reply.draft.is_derailed:
            return _broken_off(reply)
        case State.COMPLETE | State.STOPPED:
            return Replied(source.decoder.report, Answer(200, headers, b""))
        case State.FAILED if reply.has_shown_attempt:
            return Replied(
                source.decoder.report, Answer(200, headers, reply.error_events()), ends_in_error=True
            )
        case State.FAILED if reply.streams:
            return _rejected(job, server, attempt, Answer(200, headers, reply.error_events()), source.error)
        case State.FAILED:
            return _rejected(job, server, attempt, _as_answer(source.error))
        case State.EMPTY if hidden_overflow.is_overflow_if_empty(attempt):
            return hidden_overflow.empty_stream(attempt, reply, headers)
        case _:
            return _broken_off(reply)


def _broken_off(reply: Reply) -> Failed | Lost:
    reply.set_aside()
    return Failed(broken_off()) if reply.has_shown_attempt else Lost()


def _as_answer(event: bytes) -> Answer:
    """An error event as the answer that llama-server would have given, had we not asked for a stream."""
    error = try_parse(event) or {}
    is_bare = "error" not in error
    status = count_at(error if is_bare else error["error"], "code") or 500
    return Answer(
        status if 400 <= status < 600 else 500, [JSON], b'{"error":%b}' % event if is_bare else event
    )


def _read_whole(job: Job, server: Server, attempt: Attempt, reply: Reply, answer: Answer) -> Result:
    if 200 <= answer.status < 300:
        if (body := try_parse(answer.body)) is None:
            if attempt.request.streams and not (job.request.streams or attempt.draft.is_carried):
                return Lost(is_our_stream=True)
            return Failed(
                bad_gateway(f"The upstream answered {answer.status}, but not with a whole JSON object.")
            )
        reply.read_whole(body)
        if reply.source.state is State.COMPLETE:
            report = reply.source.decoder.report
            if report.reply_tokens == 0 and hidden_overflow.is_overflow_if_empty(attempt):
                return Rejected(answer, hidden_overflow.overflow(attempt))
            return Replied(report, answer)
    return _rejected(job, server, attempt, answer)


def _rejected(job: Job, server: Server, attempt: Attempt, answer: Answer, event: bytes = b"") -> Result:
    diagnosis = _diagnose(server, attempt, answer.status, event or answer.body)
    if isinstance(diagnosis, Loading) and not job.settings.dry_run:
        return Unavailable(unavailable(f"The upstream at {server.link.root} is still loading its model."))
    redacted = Answer(answer.status, answer.headers, job.route.redacted(answer.body))
    return Rejected(redacted, diagnosis, is_event=bool(event))


def _diagnose(server: Server, attempt: Attempt, status: int, error: bytes) -> Diagnosis | None:
    diagnosis = diagnose(status, error, attempt.request.body, attempt.request.dialect.fields)
    diagnosis = hidden_overflow.rediagnose(attempt, diagnosis)
    if isinstance(diagnosis, PoolExhausted):
        attempt.model.pool.exhausted()  # the pool must know before it gives our room to the next request
    return diagnosis


def _may_be_events(content_type: str) -> bool:
    """Whether the body may be a stream. Some servers label one as plain text, or not at all."""
    return "json" not in content_type and "html" not in content_type
