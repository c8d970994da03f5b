"""A llama-server that misbehaves on demand: `python -m lab.soak.upstream PORT WINDOW`.

A request's `x-fault` header names the fault. The server also refuses a prompt past its window, and any field
whose name begins with `x_`.
"""

import asyncio
import gzip
import json
import re
import sys
from collections import deque
from contextlib import suppress

from aiohttp import web

from lab.bench.overhead import mock
from lab.soak.client import LAST_WORD
from lab.wire import CHAT, WRITERS_BY_PATH, Said, Writer, sse

_WORDS = ["One", " line\u2028", " 漢字", " more ", LAST_WORD]
_STALL_SECONDS = 120
_PAGE = "<html><body><h1>Bad Gateway</h1></body></html>"
_CACHE_FULL = "Context size has been exceeded."


class _Upstream:
    def __init__(self, window: int) -> None:
        self._window = window
        self._seen: deque[int] = deque(maxlen=64)

    async def props(self, _: web.Request) -> web.Response:
        return web.json_response(mock.props(self._window, slots=4, model=f"model-{self._window}"))

    async def apply_template(self, request: web.Request) -> web.Response:
        return web.json_response({"prompt": _text_of(await request.read()).decode("latin-1")})

    async def count(self, request: web.Request) -> web.Response:
        return web.json_response({"input_tokens": mock.tokens_in(await request.read())})

    async def answer(self, request: web.Request) -> web.StreamResponse:
        raw, fault = await request.read(), request.headers.get("x-fault", "")
        body, prompt = json.loads(raw), mock.tokens_in(_text_of(raw))
        if prompt >= self._window:
            sizes = {"type": "exceed_context_size_error", "n_prompt_tokens": prompt, "n_ctx": self._window}
            return _error(400, "the request exceeds the available context size", **sizes)
        if unknown := [name for name in body if name.startswith("x_")]:
            return _error(400, f"Unrecognized request argument supplied: {unknown[0]}")
        if fault.endswith(" once"):
            fault = "" if hash(raw) in self._seen else fault.removesuffix(" once")
            self._seen.append(hash(raw))
        if (refusal := await _refusal(request, fault)) is not None:
            return refusal
        usage = {"no usage": None, "absurd usage": 10**11, "tiny usage": 1}.get(fault, prompt)
        writer = WRITERS_BY_PATH[request.path]
        said = Said("".join(_WORDS), prompt=usage, written=8, split=lambda _: _WORDS)
        if body.get("stream"):
            return await _send(request, "text/event-stream", _stream(writer, said, fault), fault)
        whole = json.dumps(writer.reply(said)).encode()
        return await _send(request, "application/json", whole, fault)


def _text_of(body: bytes) -> bytes:
    return re.sub(rb";base64,[^\"]*", b"", body)


def _error(status: int, message: str, **more: object) -> web.Response:
    return web.json_response({"error": {"code": status, "message": message, **more}}, status=status)


async def _refusal(request: web.Request, fault: str) -> web.Response | None:
    match fault:
        case "reset":
            _reset(request)
            return web.Response()
        case "stall":
            await asyncio.sleep(_STALL_SECONDS)
        case "loading":
            return _error(503, "Loading model")
        case "cache full":
            return _error(500, _CACHE_FULL)
        case "HTML error" | "HTML success":
            return web.Response(status=502 if "error" in fault else 200, text=_PAGE, content_type="text/html")
    return None


def _stream(writer: Writer, said: Said, fault: str) -> bytes:
    frames = writer.frames(writer.events(said))
    if fault == "CRLF":
        frames = [frame.replace(b"\n", b"\r\n") for frame in frames]
    if fault == "no [DONE]" and writer is CHAT:
        frames.pop()
    return (b": still here\n\n" if fault == "comments" else b"").join(frames)


async def _send(request: web.Request, content_type: str, body: bytes, fault: str) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": content_type})
    if fault.endswith("midway"):
        body = body[: body.index(b" more ")]
    if fault == "error midway":
        failure = {"type": "error", "error": {"code": 500, "message": _CACHE_FULL}}
        body = body[: body.rfind(b"\n\n") + 2] + sse(failure)
    if fault == "gzip":
        response.headers["content-encoding"], body = "gzip", gzip.compress(body)
    size, pause = {"split": (7, 0.001), "slow": (100, 0.05)}.get(fault, (len(body), 0))
    with suppress(ConnectionError):
        await response.prepare(request)
        for start in range(0, len(body), size):
            await response.write(body[start : start + size])
            await asyncio.sleep(pause)
        if fault == "stall midway":
            await asyncio.sleep(_STALL_SECONDS)
        if fault == "reset midway":
            _reset(request)
    return response


def _reset(request: web.Request) -> None:
    if request.transport:
        request.transport.abort()


def _app(window: int) -> web.Application:
    upstream, app = _Upstream(window), web.Application(client_max_size=1 << 27)
    app.router.add_get("/props", upstream.props)
    app.router.add_post("/apply-template", upstream.apply_template)
    app.router.add_post("/tokenize", mock.tokenize)
    app.router.add_post("/v1/messages/count_tokens", upstream.count)
    app.router.add_routes([web.post(path, upstream.answer) for path in WRITERS_BY_PATH])
    return app


if __name__ == "__main__":
    mock.serve(_app(int(sys.argv[2])), int(sys.argv[1]))
