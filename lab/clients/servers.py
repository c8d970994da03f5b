"""The two servers that watch a run: the tap in front of the proxy, and the stand-in behind it."""

import json
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import ClientSession, web
from multidict import CIMultiDictProxy

from lab.clients.task import Reply
from lab.wire import CHAT, MESSAGES, RESPONSES, WRITERS_BY_PATH, Json, Said

_CONNECTION_HEADERS = {
    "host",
    "connection",
    "keep-alive",
    "content-length",
    "content-encoding",
    "transfer-encoding",
}
_CAP_FIELDS = {CHAT.path: "n_predict", RESPONSES.path: "max_output_tokens", MESSAGES.path: "max_tokens"}
_ERROR_IN_BODY = re.compile(rb'^(event: (error|response\.failed)|error:|(data: | *)\{"error")', re.MULTILINE)


@dataclass(frozen=True)
class Exchange:
    """A request for a reply, as the client saw it."""

    path: str
    request: bytes
    status: int
    answer: bytes

    @property
    def failed(self) -> bool:
        return self.status != 200 or bool(_ERROR_IN_BODY.search(self.answer))


@dataclass(frozen=True)
class Verdict:
    """The real server's answer to a prompt."""

    request: Json
    status: int
    answer: Json
    reply_id: str = field(default_factory=lambda: secrets.token_hex(16))
    """The ending of every id in the scripted reply to this prompt."""

    @property
    def tokens(self) -> tuple[int, int]:
        """The prompt's size and how much of it was cached. Both are 0 if the server did not count it."""
        match self.answer:
            case {"usage": {"prompt_tokens": size, "prompt_tokens_details": {"cached_tokens": cached}}}:
                return size, cached
            case {"usage": {"input_tokens": size, "input_tokens_details": {"cached_tokens": cached}}}:
                return size, cached
            case {"usage": {"input_tokens": read, "cache_read_input_tokens": cached}}:
                return read + cached, cached
            case {"error": {"n_prompt_tokens": size}}:
                return size, 0
        return 0, 0


class Tap:
    """Passes everything on as it is, and records the requests for a reply."""

    def __init__(self, session: ClientSession, target: str) -> None:
        self.exchanges: list[Exchange] = []
        self._session = session
        self._target = target

    async def handle(self, request: web.Request) -> web.StreamResponse:
        status, answer = 0, b""
        try:
            response, answer = await _relay(self._session, self._target, request)
            status = response.status
            return response
        finally:
            if request.method == "POST" and request.path in WRITERS_BY_PATH:
                self.exchanges.append(Exchange(request.path, await request.read(), status, answer))


class StandIn:
    """Acts as llama-server in every respect, except that the words of a reply come from a script."""

    def __init__(self, session: ClientSession, llama: str, reply_to: Callable[[Json], Reply]) -> None:
        self.verdicts: list[Verdict] = []
        self._session = session
        self._llama = llama
        self._reply_to = reply_to

    async def handle(self, request: web.Request) -> web.StreamResponse:
        writer = WRITERS_BY_PATH.get(request.path)
        if request.method != "POST" or writer is None:
            return (await _relay(self._session, self._llama, request))[0]
        body = json.loads(await request.read())
        verdict = await self.judge(request.path, body)
        self.verdicts.append(verdict)
        if verdict.status != 200:
            return web.json_response(verdict.answer, status=verdict.status)
        said = self._scripted_reply(verdict)
        if not body.get("stream"):
            return web.json_response(writer.reply(said))
        include_usage = bool((body.get("stream_options") or {}).get("include_usage"))
        frames = writer.frames(writer.events(said, include_usage=include_usage))
        return web.Response(body=b"".join(frames), content_type="text/event-stream")

    def _scripted_reply(self, verdict: Verdict) -> Said:
        """Return the script's reply to a prompt, with the real server's model name and token counts."""
        reply = self._reply_to(verdict.request)
        size, cached = verdict.tokens
        return Said(
            reply.text,
            calls=[(reply.call.name, reply.call.arguments)] if reply.call else [],
            prompt=size,
            cached=cached,
            written=1,
            has_timings=True,
            model=verdict.answer["model"],
            id_suffix=verdict.reply_id,
            split=lambda text: [text],  # A run is judged by searching the answers for whole sentences.
        )

    def prompt_behind(self, exchange: Exchange) -> Json:
        """Return the forwarded request whose reply the client got, or an empty one if it got none."""
        answered = (each for each in self.verdicts if each.status == 200)
        return next((each.request for each in answered if each.reply_id.encode() in exchange.answer), {})

    async def judge(self, path: str, body: Json) -> Verdict:
        """Have the real server render, count and prefill the prompt, and write one token."""
        async with self._session.post(self._llama + path, json=for_one_token(path, body)) as response:
            return Verdict(body, response.status, await response.json())


def for_one_token(path: str, body: Json) -> Json:
    """Return the request changed so that llama-server reads its whole prompt but writes only one token."""
    return body | {"stream": False, _CAP_FIELDS[path]: 1}


@asynccontextmanager
async def serving(handle: Callable[[web.Request], Awaitable[web.StreamResponse]]) -> AsyncIterator[str]:
    """Serve on a free loopback port, and give the URL."""
    app = web.Application(client_max_size=64 << 20)
    app.router.add_route("*", "/{path:.*}", handle)
    runner = web.AppRunner(app, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _relay(
    session: ClientSession, target: str, request: web.Request
) -> tuple[web.StreamResponse, bytes]:
    """Stream the target's answer to the caller, and keep a copy."""
    url, headers, body = target + request.raw_path, _passed_on(request.headers), await request.read()
    async with session.request(request.method, url, headers=headers, data=body or None) as answer:
        response = web.StreamResponse(status=answer.status, headers=_passed_on(answer.headers))
        copy = bytearray()
        try:
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                copy += chunk
                await response.write(chunk)
        except ConnectionResetError:
            # Some clients hang up on the last event, before the stream has closed.
            copy += await answer.read()
        return response, bytes(copy)


def _passed_on(headers: CIMultiDictProxy[str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _CONNECTION_HEADERS]
