"""A quick upstream that looks like llama-server: `python -m ...mock PORT WINDOW SLOTS [FOLDER]`.

It counts tokens by length and never parses a chat request, so a proxy that sends it less gains next to no
time. It takes prompts past its window, which lets proxies that don't compact be measured on them.

It has /props with slots, /apply-template, /tokenize, usage and timings, so Elbowroom does all its work:
discovery, counting, calibration, admission, compaction and the checks of a reply. Given a folder of recorded
streams, it plays the one that a request names, in any API.
"""

import asyncio
import re
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import uvloop
from aiohttp import web

from lab.bench.overhead.workload import BYTES_PER_TOKEN, MODEL, Conversation, Json, encoded
from lab.wire import CHAT, Said
from lab.wire.chat import timings

_PACED_TOKENS = 3000  # sixteen such replies fit the cache together
_WORDS = (" The", " parser", " keeps", " each", " record", " in", " order", ".")
_STREAMS = re.compile(rb'"stream": ?true')
_WANTS_USAGE = re.compile(rb'"include_usage": ?true')
_PACED = re.compile(rb"Write a token every (\d+) ms, as one of (\d+)")
_RECORDING = re.compile(rb"Play the recording ([\w-]+)")
_STARTED = int(time.time())
_BARRIERS = cache(asyncio.Barrier)


def paced_request(seed: object, streams: int, pace: int) -> bytes:
    """A request for a slow stream, which starts once this many are open.

    Otherwise a proxy that is busy with the first streams might never get to the last.
    """
    conversation = Conversation(seed, terse=True)
    conversation.add({"role": "user", "content": pace_words(streams, pace)})
    return conversation.body(stream=True, max_tokens=_PACED_TOKENS + 1)


def pace_words(streams: int, pace: int) -> str:
    return f"Write a token every {pace} ms, as one of {streams}."


def tokens_in(body: bytes) -> int:
    return int(len(body) / BYTES_PER_TOKEN)


def props(window: int, slots: int, model: str = MODEL) -> Json:
    return {
        "default_generation_settings": {"n_ctx": window, "params": dict.fromkeys(map(str, range(40)), 0.5)},
        "total_slots": slots,
        "model_path": f"{model}.gguf",
        "chat_template": "{%- for message in messages %}{{ message.content }}{%- endfor %}\n" * 120,
    }


async def _apply_template(request: web.Request) -> web.Response:
    return web.json_response({"prompt": (await request.read()).decode("latin-1")})


async def tokenize(request: web.Request) -> web.Response:
    count = int(len((await request.json())["content"]) / BYTES_PER_TOKEN)
    return _json(b'{"tokens":[%b1]}' % (b"1234," * (count - 1)))


def _json(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json")


def _said(body: bytes, written: int) -> Said:
    """Return the one reply that the mock gives, with token counts for this request."""
    return Said(
        "".join(_WORDS),
        prompt=tokens_in(body),
        cached=0,
        written=written,
        has_timings=True,
        model=MODEL,
        id_suffix="123456789abcdefghijklmnopqrstuv",  # The id is as long as llama-server's.
        split=lambda _: _WORDS,
    )


def _as_llama(reply: Json) -> bytes:
    """Encode a reply or a chunk as llama-server does, with its fingerprint and no spaces."""
    return encoded(reply | {"created": _STARTED, "system_fingerprint": "b9222"})


def _frame(event: Json) -> bytes:
    return b"data: %b\n\n" % _as_llama(event)


@cache
def _text_frames() -> list[bytes]:
    """Return a stream's opening and a chunk for each word, which are the same for every request."""
    return [_frame(event) for event in CHAT.events(_said(b"", 0))[: 1 + len(_WORDS)]]


async def _answer(request: web.Request) -> web.StreamResponse:
    body = await request.read()
    if not _STREAMS.search(body):
        said = _said(body, len(_WORDS))
        return _json(_as_llama(CHAT.reply(said) | {"timings": timings(said)}))
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    response.force_close()  # as llama-server does after a stream
    with suppress(ConnectionError):
        await response.prepare(request)
        await (_play if _RECORDING.search(body) else _stream)(body, response)
    return response


async def _play(body: bytes, response: web.StreamResponse) -> None:
    pace, streams = map(int, _PACED.findall(body)[0])
    events = Path(sys.argv[4], _RECORDING.findall(body)[0].decode()).read_bytes().split(b"\n\n")[:-1]
    await _take_a_place(pace, streams)
    for event in events:
        await response.write(event + b"\n\n")
        await asyncio.sleep(pace / 1000)


async def _take_a_place(pace: int, streams: int) -> None:
    """Wait for the other streams, and fall out of step, so that each chunk is a wake-up of its own."""
    await asyncio.sleep(await _BARRIERS(streams).wait() / streams * pace / 1000)


async def _stream(body: bytes, response: web.StreamResponse) -> None:
    pace, streams = map(int, asked.groups()) if (asked := _PACED.search(body)) else (0, 0)
    written = _PACED_TOKENS if pace else len(_WORDS)
    opening, *chunks = _text_frames()
    await response.write(opening)
    if pace:
        await _take_a_place(pace, streams)
    for number in range(written):
        await response.write(chunks[number % len(chunks)])
        if pace:
            await asyncio.sleep(pace / 1000)  # from now, so that a late token never brings on a burst
    events = CHAT.events(_said(body, written), include_usage=bool(_WANTS_USAGE.search(body)))
    await response.write(b"".join(map(_frame, events[1 + len(_WORDS) :])))
    await response.write_eof(b"data: [DONE]\n\n")


def serve(app: web.Application, port: int) -> None:
    web.run_app(
        app,
        host="127.0.0.1",
        port=port,
        backlog=1024,
        keepalive_timeout=5,
        shutdown_timeout=0.1,
        handler_cancellation=True,
        access_log=None,
        loop=uvloop.new_event_loop(),
    )


def _app(window: int, slots: int) -> web.Application:
    described = encoded(props(window, slots))

    async def describe(_: web.Request) -> web.Response:
        return _json(described)

    app = web.Application(client_max_size=1 << 28)
    app.router.add_get("/props", describe)
    app.router.add_post("/apply-template", _apply_template)
    app.router.add_post("/tokenize", tokenize)
    for path in ("chat/completions", "responses", "messages"):
        app.router.add_post(f"/v1/{path}", _answer)
    return app


if __name__ == "__main__":
    serve(_app(int(sys.argv[2]), int(sys.argv[3])), int(sys.argv[1]))
