"""Taking an attempt to its server: admit, send and relay. However that ends, the result is a value."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from functools import partial

from proxy.admission.claim import Claim
from proxy.diagnosis import Diagnosis, Loading, PoolExhausted, diagnose
from proxy.dialects.base import ReplyReport, Signal
from proxy.dialects.jsontree import try_parse
from proxy.dialects.request import Request
from proxy.errors import Failure, bad_gateway, detached, unavailable
from proxy.pipeline import quirks, trial
from proxy.pipeline.attempt import Attempt, Failed, Job, Lost, Rejected, Replied, Result, Unavailable
from proxy.pipeline.caller import Caller
from proxy.pipeline.idle_slots import save_idle_slots
from proxy.pipeline.outcome import Journal
from proxy.pipeline.prefill import PrefillWatch
from proxy.pipeline.queueing import holding, wait_for_turn
from proxy.pipeline.summary import notes_in
from proxy.relay import Relay, State
from proxy.upstream.link import Answer, Dropped, Response, Unreachable, broken_off, timed_out
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")

_LINGER_SECONDS = 1.0  # for the end of a response whose last event has come


def admit(job: Job, attempt: Attempt) -> AbstractAsyncContextManager[float]:
    """Wait until the attempt can run beside the others, and hold its room. Gives the seconds waited."""
    request = attempt.request
    claim = Claim(
        job.conversation.id,
        attempt.prompt.count.highest,
        attempt.room or 0,
        request.choices,
        may_try=request.choices == 1,
        is_streamed=request.streams,
        owner=attempt,
    )
    return holding(attempt.model.pool, claim, attempt.read_progress)


async def send(job: Job, server: Server, attempt: Attempt, caller: Caller | None, journal: Journal) -> Result:
    """Send the attempt. A stream is relayed to the caller, and any other answer is read whole.

    An attempt that was admitted as a trial, and outgrows it, is sent again once it has all its room.
    """
    pool = attempt.model.pool
    claim = next((claim for claim in pool.running if claim.owner is attempt), None)
    if claim and claim.saves_idle_slots:
        await save_idle_slots(server, attempt.model, job.headers)
    if claim and claim.trial_cap:
        with suppress(trial.Outgrown):
            return await _watched(job, server, attempt, caller, journal, claim.trial_cap)
        log.info(
            "route %s, conversation %d: a reply outgrew the %d tokens that were spare beside other requests, "
            "and is asked for again with all its room",
            *(job.route.name, job.conversation.id, claim.trial_cap),
        )
        pool.outgrew(claim, since := time.monotonic())
        if await wait_for_turn(pool, claim, attempt.read_progress):
            journal.queued += time.monotonic() - since
        journal.replays.append(trial.Outgrown.__name__)
    return await _watched(job, server, attempt, caller, journal, None)


async def _watched(
    job: Job, server: Server, attempt: Attempt, caller: Caller | None, journal: Journal, trial_cap: int | None
) -> Result:
    """The exchange, with what tells its progress now and the cause of a cache miss afterwards."""
    cache, relay = attempt.model.cache, caller.relay if caller else None
    cache.note_request(job.conversation.id)
    switches = cache.switches
    journal.prefill = PrefillWatch(server, attempt.model, job.headers, attempt.prompt.count.tokens, relay)
    with journal.prefill.sending():
        result = await _exchange(job, server, attempt, caller, trial_cap)
    return replace(result, switches=switches) if isinstance(result, Replied) else result


async def _exchange(
    job: Job, server: Server, attempt: Attempt, caller: Caller | None, trial_cap: int | None
) -> Result:
    request, relay = attempt.request, caller.relay if caller else None
    path = f"/v1{request.dialect.path}{job.query}"
    headers = [*job.headers, (b"content-type", b"application/json")]
    if request.streams and attempt.model.survey.is_llama:
        headers.append((b"connection", b"close"))  # it hangs up after a stream, whatever it has promised
    body = (request.stopping_at(trial_cap) if trial_cap else request).encode()
    try:
        async with (
            asyncio.timeout(job.settings.answer_timeout) as deadline,
            server.link.open("POST", path, headers, body) as response,
        ):
            if not (caller and relay and response.status == 200 and _may_be_events(response.content_type)):
                result = _read_whole(job, server, attempt, await response.read())
                return trial.checked(result, trial_cap) if trial_cap else result
            chunks = trial.held_back(response, request.dialect, trial_cap) if trial_cap else response.chunks()
            reread = partial(quirks.reread, server.kind, attempt)
            relay.begin(request.choices, _unasked(job.request, request), job.route.redacted, reread)
            with caller.reading_ahead(attempt.model.pool.is_limited):
                await _pump(response, chunks, relay, caller, deadline, job.settings.stall_timeout)
    except TimeoutError:
        return Failed(timed_out("stall_timeout" if relay and relay.has_content else "answer_timeout"))
    except Dropped:
        return Failed(broken_off()) if relay and relay.has_content else Lost()
    except Failure as failure:
        if isinstance(failure, Unreachable):
            server.went_away()
        return failed(failure)
    return _end_of_stream(job, server, attempt, relay, response)


def _unasked(asked: Request, sent: Request) -> list[Signal]:
    is_added = {
        Signal.USAGE: sent.reports_usage and not asked.reports_usage,
        Signal.PROGRESS: sent.reports_progress and not asked.reports_progress,
    }
    return [signal for signal in is_added if is_added[signal]]


def failed(failure: Failure) -> Unavailable | Failed:
    return (Unavailable if isinstance(failure, Unreachable) else Failed)(detached(failure))


async def ask_for_summary(job: Job, server: Server, attempt: Attempt) -> str:
    """The model's answer to a question of our own, or nothing if there is none in time."""
    try:
        async with asyncio.timeout(job.settings.summary_timeout), admit(job, attempt):
            result = await send(job, server, attempt, None, Journal())
    except (TimeoutError, Failure) as error:
        result = failed(error if isinstance(error, Failure) else timed_out("summary_timeout"))
    if not (isinstance(result, Replied) and result.answer):
        log.warning("route %s: the model gave no summary (%s)", job.route.name, type(result).__name__)
        return ""
    return notes_in(attempt.request.dialect.reply_text(try_parse(result.answer.body) or {}))


async def _pump(
    response: Response,
    chunks: AsyncIterator[bytes],
    relay: Relay,
    caller: Caller,
    deadline: asyncio.Timeout,
    stall: float,
) -> None:
    """Feed the stream to the relay, and write what comes out of it."""

    async def write(events: bytes) -> None:
        if not caller.started:
            await caller.start(response.status, response.headers)
        await caller.write(events)

    clock, renew_at = asyncio.get_running_loop().time, 0.0
    try:
        async for chunk in chunks:
            if events := relay.feed(chunk):
                await (caller.write if caller.status else write)(events)
            if (now := clock()) < renew_at and relay.state is State.FLOWING:
                continue  # a new timer for every chunk would cost
            if relay.state is State.FLOWING:
                renew_at = now + stall / 10
                deadline.reschedule(renew_at + stall)
            elif relay.is_over and renew_at < math.inf:
                renew_at = math.inf
                deadline.reschedule(now + _LINGER_SECONDS)
    except asyncio.CancelledError:
        if not (deadline.expired() and relay.is_over):
            raise
    except Exception:
        if not relay.is_over:  # how a connection ends after its last event doesn't matter
            raise
    if events := relay.end():
        await write(events)


def _end_of_stream(job: Job, server: Server, attempt: Attempt, relay: Relay, response: Response) -> Result:
    match relay.state:
        case State.COMPLETE:
            return Replied(relay.report, None)
        case State.FAILED:
            _diagnose(server, attempt, 200, relay.error)
            return Replied(relay.report, None, is_spoiled=True)
        case State.REJECTED:
            return _rejected(job, server, attempt, Answer(200, response.headers, relay.held), relay.error)
        case State.EMPTY if quirks.is_overflow_if_empty(server.kind, attempt):
            return quirks.empty_stream(attempt, relay, response.headers)
        case State.EMPTY:
            return Lost()
        case _:
            return Failed(broken_off())


def _read_whole(job: Job, server: Server, attempt: Attempt, answer: Answer) -> Result:
    if 200 <= answer.status < 300:
        reply, report = try_parse(answer.body), ReplyReport()
        if reply is None:
            return Failed(
                bad_gateway(f"The upstream answered {answer.status}, but not with a whole JSON object.")
            )
        if attempt.request.dialect.read_reply(reply, report) is not Signal.ERROR:
            if report.reply_tokens == 0 and quirks.is_overflow_if_empty(server.kind, attempt):
                return Rejected(answer, quirks.overflow(attempt))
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
    diagnosis = quirks.rediagnose(server.kind, attempt, diagnosis)
    if isinstance(diagnosis, PoolExhausted):
        attempt.model.pool.exhausted()  # the queue must know before it admits anyone to the room we leave
    return diagnosis


def _may_be_events(content_type: str) -> bool:
    """Some servers label a stream as plain text, or not at all."""
    return "json" not in content_type and "html" not in content_type
