"""HTTP to one upstream. No exception of the HTTP libraries gets past this module.

A link follows no redirect and keeps no cookie, so a key goes only where it was meant to, and no agent's
session reaches another's.
"""

import re
import urllib.request
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import cast
from urllib.parse import urlsplit

import aiohttp
import httpx

from proxy.errors import Failure, bad_gateway, invalid
from proxy.settings.values import without_secrets
from proxy.upstream.transport import transport

Headers = list[tuple[bytes, bytes]]

MAX_ANSWER = 64 << 20
_VERSIONED = re.compile(r"/(?:v\d\w*|deployments)(?:/|$)")
_TIMEOUTS = {"timeout": {"connect": 10}}  # reading has no time-out, since a prefill can take an hour
_OWN_HEADERS = re.compile(
    rb"connection|keep-alive|transfer-encoding|content-(?:length|encoding)|date|server|set-cookie|alt-svc"
    rb"|strict-transport-security|access-control-.*|x-elbowroom-.*"
)
_WELL_FORMED = re.compile(rb"[\w!#$%&'*+.^`|~-]+:[\t\x20-\x7e\x80-\xff]*")


class Dropped(Exception):
    """The connection broke, or the answer ended, before the answer was whole."""


class Unreachable(Failure):
    """There was no connection, so the request can go to another server."""


def broken_off() -> Failure:
    return bad_gateway("The upstream's connection ended before its answer was whole.")


def timed_out(setting: str) -> Failure:
    return Failure(504, "upstream_timeout", f"The upstream was silent for longer than {setting}.")


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    headers: Headers
    body: bytes


class Response:
    """An answer whose body is still to be read."""

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self.status = response.status_code
        if not 200 <= self.status < 600:
            raise bad_gateway(f"The upstream answered with the status {self.status}.")
        self.content_type = response.headers.get("content-type", "").lower()
        named = ((name.lower(), value) for name, value in response.headers.raw)
        self.headers = [
            (name, value)
            for name, value in named
            if not _OWN_HEADERS.fullmatch(name) and _WELL_FORMED.fullmatch(name + b":" + value)
        ]

    def chunks(self) -> AsyncIterator[bytes]:
        if "content-encoding" in self._response.headers:
            return self._response.aiter_bytes()
        return aiter(cast(httpx.AsyncByteStream, self._response.stream))

    async def read(self) -> Answer:
        chunks, size = [], 0
        async for chunk in self.chunks():
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_ANSWER:
                raise bad_gateway(f"The upstream's answer is larger than {MAX_ANSWER >> 20} MiB.")
        return Answer(self.status, self.headers, b"".join(chunks))


class Link:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        base = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
        self.root = base.removesuffix("/v1")
        self.api = base if _VERSIONED.search(parts.path) else f"{base}/v1"
        self.query = parts.query
        self.is_plain_http = parts.scheme == "http"
        """No provider serves plain HTTP, so this marks a local server or a gateway."""
        self.on_unreachable: Callable[[], object] = lambda: None
        self.working: set[httpx.Request] = set()
        """The POST requests that are at the upstream now."""
        self.drops = 0
        """How many exchanges the upstream has broken off."""
        self._url = lru_cache(maxsize=32)(self._make_url)  # httpx is slow to parse one
        is_secure = parts.scheme == "https"
        proxy = _https_proxy_for(parts.netloc) if is_secure else None
        self._transports = {
            reuse: transport(is_secure=is_secure, proxy=proxy, reuse_connections=reuse)
            for reuse in (True, False)
        }

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        headers: Headers,
        body: bytes = b"",
        *,
        reuse_connection: bool = True,
        lend_key: bool = True,
    ) -> AsyncIterator[Response]:
        """Send a request, and yield its response. Leaving the block ends the upstream's request.

        `path` is spelled as for llama-server, and may have a query. Without `lend_key`, any key in the
        upstream's URL is left out.

        The upstream may close an idle connection just as it is reused. A request that can't be sent twice
        should therefore have a new one.
        """
        url = self._url(path, self.query if lend_key else without_secrets(self.query))
        request = httpx.Request(method, url, headers=headers, content=body, extensions=_TIMEOUTS)
        if method == "POST":
            self.working.add(request)
        try:
            response = await self._transports[reuse_connection].handle_async_request(request)
            try:
                yield Response(response)
            finally:
                await response.stream.aclose()  # type: ignore[union-attr]
        except (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            cause = error.__cause__
            if isinstance(error, httpx.ConnectTimeout) or isinstance(cause, aiohttp.ClientConnectorError):
                self.on_unreachable()
                raise self._unreachable(cause) from None
            self.drops += 1
            raise Dropped from None
        finally:
            self.working.discard(request)

    async def fetch(self, method: str, path: str, headers: Headers, body: bytes = b"") -> Answer:
        async with self.open(method, path, headers, body) as response:
            return await response.read()

    async def close(self) -> None:
        for each in self._transports.values():
            await each.aclose()

    def _make_url(self, path: str, query: str) -> httpx.URL:
        url = self.api + path.removeprefix("/v1") if path.startswith("/v1/") else self.root + path
        try:
            return httpx.URL(f"{url}{'&' if '?' in url else '?'}{query}" if query else url)
        except httpx.InvalidURL:
            raise invalid("The path or the model's name can't be put in a URL.") from None

    def _unreachable(self, cause: BaseException | None) -> Failure:
        if isinstance(cause, aiohttp.ClientSSLError):
            return bad_gateway(f"The TLS handshake with the upstream at {self.root} failed.")
        message = f"The upstream at {self.root} is not answering. It may still be starting."
        return Unreachable(503, "unavailable", message, retry_after=2)


def _https_proxy_for(host: str) -> str | None:
    """The proxy that the environment names for this host, if any."""
    return None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get("https") or None


def links_to(urls: Iterable[str]) -> list[Link]:
    """Make one link to each server, however often it is named, and with or without `/v1`."""
    return list({(link.api, link.query): link for link in map(Link, urls)}.values())
