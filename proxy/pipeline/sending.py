"""The phases that take a shaped request to the upstream: admit, send and relay."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from proxy.admission.pool import Claim, QueueFull
from proxy.budget.window import least
from proxy.dialects.base import Report
from proxy.dialects.jsontree import try_parse
from proxy.dialects.request import Request
from proxy.errors import Failure, unavailable
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.fitting import Prompt
from proxy.upstream.link import Answer, Dropped, Headers, timed_out
from proxy.upstream.relay import Rejection, Stream, read_whole

log = logging.getLogger("elbowroom")


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A prompt with its cap."""

    prompt: Prompt
    request: Request
    room: int | None
    """The most that the reply can have."""


@dataclass(frozen=True, slots=True)
class Reply:
    report: Report
    answer: Answer | None
    """None for a stream, which the client has had already."""


def set_cap(exchange: Exchange, prompt: Prompt) -> Outgoing:
    """Lower the cap to what the window leaves and, beside other agents, to a fair share of the cache."""
    request, room = prompt.request, prompt.reply_room
    share = exchange.model.pool.share(exchange.conversation.id, time.monotonic())
    limit = exchange.cap and least(exchange.cap, room)
    if share is not None and prompt.budget and room is not None:
        fair = max((share - prompt.count.highest) // request.choices, prompt.budget.reserve)
        if fair < room:
            limit = least(limit, fair, exchange.reply_limit)
    capped = request if limit is None else request.capped(limit)
    if capped is not request:
        exchange.changed(f"cap:{request.cap or 'none'}>{capped.cap}")
        if request.cap is None:
            # The filter has not seen this field, and the model may know it by another name.
            capped, applied = capped.filtered(exchange.rules)
            exchange.outcome.changes += map(str, applied)
    return Outgoing(prompt, capped, least(capped.cap, room))


@asynccontextmanager
async def admit(exchange: Exchange, outgoing: Outgoing) -> AsyncIterator[None]:
    """Wait until the prompt and its reply fit beside those running, and hold that room for the block."""
    if exchange.trial.pause:
        await asyncio.sleep(exchange.trial.pause)
    pool, turn, arrived = exchange.model.pool, asyncio.Event(), time.monotonic()
    tokens = outgoing.prompt.count.highest + (outgoing.room or 0) * outgoing.request.choices
    claim = Claim(exchange.conversation.id, tokens, turn.set)
    try:
        pool.arrive(claim, arrived)
    except QueueFull:
        message = "Too many requests are waiting for room in the server's KV cache."
        raise Failure(429, "queue_full", message, retry_after=5) from None
    try:
        if claim not in pool.running:
            if not pool.closed:
                await turn.wait()
            exchange.outcome.queued += time.monotonic() - arrived
            if claim not in pool.running:
                raise unavailable("Elbowroom is shutting down.")
        yield
    finally:
        pool.leave(claim, time.monotonic())


async def send(exchange: Exchange, request: Request) -> Reply:
    """Send the request and relay its stream, or read its answer. Raises a Rejection, a Failure or Dropped."""
    route, dialect, report = exchange.route, request.dialect, Report()
    path = f"/v1{dialect.path}{exchange.caller.query}"
    try:
        async with (
            asyncio.timeout(exchange.settings.answer_timeout) as deadline,
            route.link.open("POST", path, _headers(exchange, request), request.encode()) as response,
        ):
            if not (request.streams and response.status == 200 and _may_be_events(response.content_type)):
                return Reply(report, await read_whole(response, dialect, report))
            await Stream(
                response=response,
                dialect=dialect,
                sink=exchange.caller,
                report=report,
                deadline=deadline,
                stall_seconds=exchange.settings.stall_timeout,
                choices=request.choices,
                hide_usage=request.reports_usage and not exchange.request.reports_usage,
                redact=route.redacted,
                openings=exchange.caller.openings,
            ).relay()
            return Reply(report, None)
    except TimeoutError:
        raise timed_out("stall_timeout" if exchange.caller.has_content else "answer_timeout") from None


async def ask_aside(exchange: Exchange, prompt: Prompt) -> str | None:
    """The model's answer to a question of our own, or None if there is none in time."""
    request = prompt.request
    exchange.caller.keep_alive()
    try:
        async with asyncio.timeout(exchange.settings.summary_timeout):
            async with admit(exchange, Outgoing(prompt, request, request.cap)):
                reply = await send(exchange, request)
    except (TimeoutError, Rejection, Failure, Dropped) as error:
        log.warning(
            "route %s: no summary (%s), so the note is the plain one",
            exchange.route.name,
            type(error).__name__,
        )
        return None
    text = request.dialect.reply_text((reply.answer and try_parse(reply.answer.body)) or {})
    if text := text.rpartition("</think>")[2].strip():
        exchange.changed("summary")
    return text or None


def _may_be_events(content_type: str) -> bool:
    """Some servers label a stream as plain text, or not at all."""
    return "json" not in content_type and "html" not in content_type


def _headers(exchange: Exchange, request: Request) -> Headers:
    headers = [*exchange.headers, (b"content-type", b"application/json")]
    if request.streams and exchange.model.survey.is_llama:
        headers.append((b"connection", b"close"))  # it hangs up after a stream, whatever it has promised
    return headers
