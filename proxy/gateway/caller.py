"""Writing to one client: its answer, its events and its keep-alives.

A keep-alive commits the response to status 200, so keep-alives start as late as clients allow. They start
when nothing has been written for the grace period, whether at the start or while a call is held. After that,
an error must still look like one to the client's SDK. A stream gets an error event. Any other response is
left unfinished, which an SDK takes for a lost connection and retries.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from starlette.types import Receive, Send

from proxy.dialects import CHAT, DIALECTS, Dialect
from proxy.dialects.jsontree import encode
from proxy.errors import Failure
from proxy.recovery.diagnosis import message_of
from proxy.reply.reply import Reply
from proxy.upstream.link import MAX_ANSWER, Answer, Headers

_KEEP_ALIVE_SECONDS = 15
_LAST_WORDS_SECONDS = 5
_JSON = (b"content-type", b"application/json")
_NO_CACHE = (b"cache-control", b"no-cache")
_EVENTS = (b"content-type", b"text/event-stream")


def _now() -> float:
    return asyncio.get_running_loop().time()


class ClientLeft(Exception):
    pass


def dialect_at(path: str) -> Dialect:
    """The dialect in which to give errors for a path that has no endpoint of ours."""
    return next((dialect for dialect in DIALECTS if dialect.path in path), CHAT)


@dataclass
class Caller:
    receive: Receive
    send: Send
    dialect: Dialect
    grace: float = 0
    """Seconds from the request's arrival, or from the last event, to a keep-alive."""
    own_headers: Callable[[], Headers] = list
    hang_up: Callable[[], object] = lambda: None
    """Closes the connection in the middle of the response."""
    buffer: Callable[[int | None], object] = lambda _: None
    """Sets how many bytes may wait for the client before a write blocks. None is the usual amount."""
    reply: Reply | None = None
    """None until a request has been accepted, and for one that is only relayed."""
    status: int | None = None
    _silent_since: float = field(default_factory=_now)
    _timer: asyncio.TimerHandle | None = None
    _keep_alives: asyncio.Task[None] | None = None

    @property
    def started(self) -> bool:
        return self.status is not None

    @property
    def streams(self) -> bool:
        return bool(self.reply and self.reply.streams)

    @asynccontextmanager
    async def until_client_leaves(self) -> AsyncIterator[None]:
        """Interrupt the block with ClientLeft as soon as the client hangs up.

        A client that has had its whole reply has not left it, so the upstream gets a moment for its counts.
        """

        async def watch() -> None:
            while (await self.receive())["type"] != "http.disconnect":
                pass
            scope.reschedule(_now() + _LAST_WORDS_SECONDS if self.reply and self.reply.is_delivered else 0)

        try:
            async with asyncio.timeout(None) as scope:
                watcher = asyncio.create_task(watch())
                try:
                    yield
                finally:
                    watcher.cancel()
                    for beat in (self._timer, self._keep_alives):
                        if beat:
                            beat.cancel()
        except TimeoutError:
            if scope.expired():
                raise ClientLeft from None
            raise

    @contextmanager
    def reading_ahead(self, is_wanted: bool) -> Iterator[None]:
        """Take a reply as fast as the server writes it, so that a slow client holds no room in its cache."""
        self.buffer(MAX_ANSWER if is_wanted else None)
        try:
            yield
        finally:
            self.buffer(None)

    def keep_alive(self) -> None:
        """From now on, send keep-alives whenever a silence outlasts the grace period."""

        def begin() -> None:
            self._keep_alives = asyncio.create_task(self._send_keep_alives())

        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._grace_left(), begin)

    def _grace_left(self) -> float:
        return self._silent_since + self.grace - _now()

    async def _send_keep_alives(self) -> None:
        while True:
            if (left := self._grace_left()) > 0:
                await asyncio.sleep(left)
                continue
            beat = self.reply.keep_alive() if self.reply else b" "
            if not self.started:
                await self.start(200, [_EVENTS if self.streams else _JSON, _NO_CACHE])
            await self.write(beat)
            await asyncio.sleep(min(_KEEP_ALIVE_SECONDS, self.grace))

    async def start(self, status: int, headers: Headers) -> None:
        self.status = status
        await self.send(
            {"type": "http.response.start", "status": status, "headers": headers + self.own_headers()}
        )

    def write(self, data: bytes) -> Awaitable[None]:
        return self.send({"type": "http.response.body", "body": data, "more_body": True})

    async def write_events(self, events: bytes, headers: Headers) -> None:
        """Send events. Some clients ignore comments, so only a real event puts the keep-alives off."""
        if b"data:" in events:
            self._silent_since = _now()
        if not self.started:
            await self.start(200, headers)
            self.keep_alive()
        await self.write(events)

    async def end_reply(self, theirs: Answer) -> None:
        """Send the rest of the reply.

        `theirs` is the upstream's answer, which goes as it is if nothing changed.
        """
        assert self.reply
        if self.streams and (events := self.reply.last_events()) is not None:
            if not self.started:
                await self.start(200, _with_type(theirs.headers, _EVENTS) if theirs.body else theirs.headers)
            return await self.finish(events)
        if not self.streams and (body := self.reply.body()) is not None:
            theirs = Answer(200, _with_type(theirs.headers, _JSON), encode(body))
        return await self.answer(theirs)

    async def finish(self, data: bytes = b"") -> None:
        await self.send({"type": "http.response.body", "body": data})

    async def answer(self, answer: Answer, *, is_events: bool = False) -> None:
        """Pass on a whole answer. If keep-alives have begun the response, an error takes another form."""
        is_error = answer.status >= 300
        if not self.started:
            await self.start(answer.status, [*answer.headers, (b"content-length", b"%d" % len(answer.body))])
        elif self.streams and not is_events:
            message = (
                is_error and message_of(answer.body)
            ) or "The upstream sent no reply that we can pass on."
            return await self.fail(Failure(answer.status if is_error else 502, "upstream_error", message))
        elif is_error:
            await self.write(answer.body)  # for a person who reads the raw response
            self.hang_up()
            return None
        return await self.finish(answer.body)

    async def fail(self, failure: Failure) -> None:
        if self.started and self.streams:
            return await self.finish(self.dialect.error_event(failure))
        headers = [_JSON, (b"retry-after", b"%d" % failure.retry_after)] if failure.retry_after else [_JSON]
        return await self.answer(
            Answer(failure.status, headers, json.dumps(self.dialect.error_body(failure)).encode())
        )


def _with_type(headers: Headers, content_type: tuple[bytes, bytes]) -> Headers:
    return [*(header for header in headers if header[0] != content_type[0]), content_type]
