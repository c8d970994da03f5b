"""The lab's raw HTTP client: it sends one request, and reads the answer as it arrives.

It works on bytes in any API, so it can time a stream's events and can take answers that no SDK would accept.
To see a reply as an agent's SDK does, use `lab.sdk`.
"""

import asyncio
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import aiohttp

_SLOW_BYTES, _SLOW_SECONDS = 64, 0.02  # A slow reader takes this many bytes, and then waits this long.


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    body: bytes
    is_broken_off: bool
    """Whether the connection ended before the body did."""


async def post(
    http: aiohttp.ClientSession,
    url: str,
    body: bytes,
    headers: Mapping[str, str] | None = None,
    *,
    on_event: Callable[[bytes], object] | None = None,
    reads_slowly: bool = False,
) -> Answer:
    """Post a JSON body and return the answer. If none begins, raise `aiohttp.ClientError`.

    `on_event` is called with the data of each server-sent event, as soon as its line has arrived.
    """
    headers = {"content-type": "application/json", **(headers or {})}
    pieces, unfinished_line, is_broken_off = [], b"", False
    # aiohttp warns of a large body that is given as bytes.
    async with http.post(url, data=io.BytesIO(body), headers=headers) as response:
        try:
            while piece := await (_read_slowly(response) if reads_slowly else response.content.readany()):
                pieces.append(piece)
                if on_event:
                    *lines, unfinished_line = (unfinished_line + piece).split(b"\n")
                    for line in lines:
                        if line.startswith(b"data:"):
                            on_event(line.removeprefix(b"data:").strip())
        except aiohttp.ClientPayloadError:
            is_broken_off = True
    return Answer(response.status, response.headers, b"".join(pieces), is_broken_off)


async def _read_slowly(response: aiohttp.ClientResponse) -> bytes:
    await asyncio.sleep(_SLOW_SECONDS)
    return await response.content.read(_SLOW_BYTES)
