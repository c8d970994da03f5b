"""Reading an upstream's reply: a whole one for the pipeline to pass on, or a stream straight to the client.

Events go out as they arrive and as they came. Only whole events go out, so that an error can follow any of
them. Until content has gone out, an error is a Rejection and the request can still be replayed.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from proxy.dialects.base import Dialect, Report, Signal
from proxy.dialects.jsontree import try_parse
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
    has_opening: bool
    has_content: bool

    @property
    def started(self) -> bool: ...

    async def start(self, status: int, headers: Headers) -> None: ...

    async def write(self, data: bytes) -> None: ...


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

    def __post_init__(self) -> None:
        self._held = b""  # comments, which are not worth spending the status line on
        self._is_replay = self.sink.has_opening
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
        # A last event may lack its blank line. Half an event is not passed on.
        rest = bytes(framer.rest)
        data = sse.data_of(rest)
        if data is not None and (data.strip() == _DONE or try_parse(data) is not None):
            await self._inspect(rest, is_last=True)
        elif data is None and not self.sink.has_content and try_parse(rest):
            self._rejected, self._held = rest, self._held + rest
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
                await self._inspect(events)
                if self._is_over:
                    self.deadline.reschedule(clock() + _LINGER_SECONDS)
                    renew_at = float("inf")
            if sink.has_content and (now := clock()) >= renew_at:  # a timer for every chunk would cost
                renew_at = now + self.stall_seconds / 10
                self.deadline.reschedule(renew_at + self.stall_seconds)

    @property
    def _is_over(self) -> bool:
        return self.report.closed or self.report.error is not None or self._rejected is not None

    @property
    def _is_whole(self) -> bool:
        return self._is_over or self.report.finished >= self.choices

    async def _inspect(self, events: bytes, *, is_last: bool = False) -> None:
        out = b"".join([self._forwarded(event) for event in sse.split(events)])
        if is_last and not self._is_whole:
            return
        self._held += out
        is_news = self.sink.has_opening or self.sink.has_content or len(self._held) > _HELD_BYTES
        if self._held and self._rejected is None and (is_news or self.sink.started):
            if not self.sink.started:
                await self.sink.start(self.response.status, self.response.headers)
            out, self._held = self._held, b""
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
            case Signal.OPENING if self._is_replay and not self.sink.has_content:
                return b""  # the client has had one
            case Signal.OPENING:
                self.sink.has_opening = True
            case Signal.ERROR if self.sink.has_content:
                self.report.error = data
                return self.redact(event)
            case Signal.ERROR:
                self._rejected = data
            case _:
                self.sink.has_content = True
        return event
