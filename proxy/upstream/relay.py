"""Reading an upstream's reply: a whole one for the pipeline to pass on, or a stream straight to the client.

Events go out as they arrive and as they came. Only whole events go out, so that an error can follow any of
them. Until content has gone out, an error is a Rejection and the request can still be replayed.

A client must see one reply, however many attempts and keep-alives went into it. So it gets each form of
opening once, and one id: the openai SDK refuses a stream whose response changes its id.
"""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

from proxy.dialects.base import Dialect, Report, Signal
from proxy.dialects.jsontree import Json, try_parse
from proxy.errors import bad_gateway
from proxy.upstream import sse
from proxy.upstream.link import Answer, Dropped, Headers, Response

_DONE = b"[DONE]"
_LINGER_SECONDS = 1.0  # for the end of a response whose last event has come
_HELD_BYTES = 1 << 16


@dataclass(eq=False)
class Rejection(Exception):
    answer: Answer
    """What the client gets if there is no cure."""
    payload: bytes
    is_event: bool = False


class Sink(Protocol):
    has_content: bool

    @property
    def started(self) -> bool: ...

    async def start(self, status: int, headers: Headers) -> None: ...

    def write(self, data: bytes) -> Awaitable[None]: ...


async def read_whole(response: Response, dialect: Dialect, report: Report) -> Answer:
    answer = await response.read()
    if not 200 <= answer.status < 300:
        raise Rejection(answer, answer.body)
    reply = try_parse(answer.body)
    if reply is None:
        raise bad_gateway(f"The upstream answered {answer.status}, but not with a whole JSON object.")
    if dialect.read_reply(reply, report) is Signal.ERROR:
        raise Rejection(answer, answer.body)
    return answer


@dataclass
class Stream:
    response: Response
    dialect: Dialect
    sink: Sink
    report: Report
    deadline: asyncio.Timeout
    stall_seconds: float
    choices: int
    hide_usage: bool
    redact: Callable[[bytes], bytes]
    openings: set[frozenset[str]] = field(default_factory=set)
    """The forms of opening, by their keys, that the client has had. Attempts at one request share it."""

    def __post_init__(self) -> None:
        self._held = b""  # what is not worth spending the status line on, or would be wrong after a replay
        self._had = frozenset(self.openings)
        self._opened: set[frozenset[str]] = set()
        self._reply_id = b""
        self._has_started_line = False
        self._rejected: bytes | None = None

    async def relay(self) -> None:
        framer = sse.Framer()
        try:
            await self._pump(framer)
        except asyncio.CancelledError:
            if not self.deadline.expired() or not self._is_over:
                raise
        except Exception:
            if not self._is_over:  # how a connection ends after its last event doesn't matter
                raise
        await self._finish(bytes(framer.rest))
        if self._rejected is not None:
            raise Rejection(Answer(200, self.response.headers, self._held), self._rejected, is_event=True)
        if not self._is_whole:
            raise Dropped

    async def _pump(self, framer: sse.Framer) -> None:
        sink, notable, clock = self.sink, self.dialect.notable.search, asyncio.get_running_loop().time
        renew_at = 0.0
        async for chunk in self.response.chunks():
            events = framer.feed(chunk)
            if sink.has_content and not notable(events) and _DONE not in events:
                await sink.write(events)
            else:
                await self._offer(b"".join([self._forwarded(event) for event in sse.split(events)]))
                if self._is_over and renew_at < math.inf:
                    self.deadline.reschedule(clock() + _LINGER_SECONDS)
                    renew_at = math.inf
            if sink.has_content and (now := clock()) >= renew_at:  # a timer for every chunk would cost
                renew_at = now + self.stall_seconds / 10
                self.deadline.reschedule(renew_at + self.stall_seconds)

    async def _finish(self, rest: bytes) -> None:
        """A last event may lack its blank line. Half an event is not passed on."""
        data = sse.data_of(rest)
        if data is None and not self.sink.has_content and try_parse(rest):
            self._rejected = rest  # an error that is no event at all
        elif data is not None and data.strip() != _DONE and try_parse(data) is None:
            return
        last = self._forwarded(rest)
        if data is not None and data in (self.report.error, self._rejected):
            last += b"\n\n"  # or the SDKs would drop the error, and take the stream for whole
        if self._is_whole:
            await self._offer(last)

    @property
    def _is_over(self) -> bool:
        return self.report.closed or self.report.error is not None or self._rejected is not None

    @property
    def _is_whole(self) -> bool:
        return self._is_over or self.report.finished >= self.choices

    async def _offer(self, events: bytes) -> None:
        """Send these events and those held before them, or hold them too."""
        self._held += events
        is_due = self.sink.started or self.sink.has_content or self._opened or len(self._held) > _HELD_BYTES
        if not (self._held and is_due) or self._rejected is not None:
            return
        out, self._held = self._held, b""
        self.openings |= self._opened
        if not self.sink.started:
            self._has_started_line = True
            await self.sink.start(self.response.status, self.response.headers)
        if self._reply_id and not self._has_started_line:  # a keep-alive has named the reply already
            keep_alive = sse.data_of(self.dialect.keep_alive("", first=True)) or b""
            out = out.replace(self._reply_id, self._id_in(try_parse(keep_alive) or {}) or self._reply_id)
        await self.sink.write(out)

    def _forwarded(self, event: bytes) -> bytes:
        data = sse.data_of(event)
        if data is None or self._rejected is not None:
            return event
        parsed = try_parse(data)
        self.report.closed = self.report.closed or data.strip() == _DONE
        match Signal.CONTENT if parsed is None else self.dialect.read_event(parsed, self.report):
            case Signal.USAGE if self.hide_usage:
                return b""
            case Signal.OPENING:
                return event if self.sink.has_content or self._is_news(parsed or {}) else b""
            case Signal.ERROR if self.sink.has_content:
                self.report.error = data
                return self.redact(event)
            case Signal.ERROR:
                self._rejected = data
            case _:
                self.sink.has_content = True
        return event

    def _is_news(self, opening: Json) -> bool:
        """Take note of an opening. One that gives an id is held until content shows that the id is final."""
        if not (reply_id := self._id_in(opening)):
            self._opened.add(frozenset(opening))
        elif not self.dialect.is_stored(opening):
            self._reply_id = reply_id
        return frozenset(opening) not in self._had

    def _id_in(self, event: Json) -> bytes:
        """The reply's id as the event spells it, or nothing."""
        reply_id = self.dialect.reply_id(event)
        return json.dumps(reply_id).encode() if reply_id else b""
