"""Sends one request, as a good or a misbehaving client, and classifies how it ended."""

import asyncio
import re
from contextlib import closing, suppress
from dataclasses import dataclass, field
from enum import Enum

import aiohttp

from lab.wire.client import Answer, post

LAST_WORD = "finis"
"""The word that ends every reply in the soak. A client that has seen it has had the whole reply."""
HANG_SECONDS = 90
_ERROR = re.compile(rb'"error": ?\{')


class Ending(Enum):
    WHOLE = "a whole reply"
    REFUSED = "a 4xx"
    FAILED = "an error that says so"
    LEFT = "a hang-up"
    HANG = "a hang"
    BARE_500 = "a bare 500"
    DROPPED = "a dropped connection"
    SILENT = "a broken reply that ends as if whole"


DEFECTS = frozenset({Ending.HANG, Ending.BARE_500, Ending.DROPPED, Ending.SILENT})


@dataclass(frozen=True)
class Call:
    """One request to send, how its client behaves, and the endings that are right for it."""

    name: str
    path: str
    body: bytes
    allowed: frozenset[Ending]
    headers: dict[str, str] = field(default_factory=dict)
    leaves_after: float | None = None
    reads_slowly: bool = False
    stops_at: int | None = None
    """The number of bytes after which the client stops sending its request."""


class Client:
    def __init__(self, session: aiohttp.ClientSession, port: int) -> None:
        self._session, self._port = session, port

    async def send(self, call: Call) -> tuple[Ending, bytes]:
        """Return how the request ended, and the last bytes of its answer."""
        try:
            async with asyncio.timeout(call.leaves_after or HANG_SECONDS):
                return await (self._exchange(call) if call.stops_at is None else self._fall_silent(call))
        except TimeoutError:
            return Ending.LEFT if call.leaves_after else Ending.HANG, b""
        except aiohttp.ClientError as error:
            return Ending.DROPPED, repr(error).encode()

    async def _exchange(self, call: Call) -> tuple[Ending, bytes]:
        url = f"http://127.0.0.1:{self._port}{call.path}"
        answer = await post(self._session, url, call.body, call.headers, reads_slowly=call.reads_slowly)
        if not answer.is_broken_off:
            return ending_of(answer.status, answer.body), b"%d %b" % (answer.status, answer.body[-200:])
        if _was_kept_alive_with_spaces(answer):
            # Its status has been sent and JSON has no error event, so breaking off is its only way to fail.
            return Ending.FAILED, b"broken off after keep-alives"
        return Ending.DROPPED, b"broken off after %b" % answer.body[-200:]

    async def _fall_silent(self, call: Call) -> tuple[Ending, bytes]:
        """Send only the start of the request, and wait for the proxy to answer or hang up."""
        head = f"POST {call.path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(call.body)}\r\n\r\n"
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        answer = b""
        with closing(writer), suppress(ConnectionError):
            writer.write((head.encode() + call.body)[: call.stops_at])
            answer = await reader.read(4096)
        return ending_of(int(answer.split()[1]), answer) if answer else Ending.LEFT, answer[-200:]


def _was_kept_alive_with_spaces(answer: Answer) -> bool:
    is_json = answer.headers.get("content-type", "").startswith("application/json")
    return is_json and answer.headers.get("cache-control") == "no-cache"


def ending_of(status: int, answer: bytes) -> Ending:
    says_error = bool(_ERROR.search(answer))
    if b"internal_error" in answer or (status == 500 and not says_error):
        return Ending.BARE_500
    if 400 <= status < 500:
        return Ending.REFUSED
    if status >= 500 or says_error:
        return Ending.FAILED
    return Ending.WHOLE if LAST_WORD.encode() in answer else Ending.SILENT
