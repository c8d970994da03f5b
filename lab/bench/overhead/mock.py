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

_PACED_TOKENS = 3000  # sixteen such replies fit the cache together
_WORDS = (" The", " parser", " keeps", " each", " record", " in", " order", ".")
_STREAMS = re.compile(rb'"stream": ?true')
_WANTS_USAGE = re.compile(rb'"include_usage": ?true')
_PACED = re.compile(rb"Write a token every (\d+) ms, as one of (\d+)")
_RECORDING = re.compile(rb"Play the recording ([\w-]+)")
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


def _reply(kind: str, choices: list[Json], **rest: Json) -> bytes:
    head = {"id": "chatcmpl-0123456789abcdefghijklmnopqrstuv", "object": kind, "created": int(time.time())}
    return encoded({"choices": choices, **head, "model": MODEL, "system_fingerprint": "b9222", **rest})


def _chunk(delta: Json | None, finish: str | None = None, **rest: Json) -> bytes:
    choices = [] if delta is None else [{"finish_reason": finish, "index": 0, "delta": delta}]
    return b"data: %b\n\n" % _reply("chat.completion.chunk", choices, **rest)


def _sizes(prompt: int, written: int) -> dict[str, Json]:
    usage = {"completion_tokens": written, "prompt_tokens": prompt, "total_tokens": prompt + written}
    return {
        "usage": usage | {"prompt_tokens_details": {"cached_tokens": 0}},
        "timings": {"cache_n": 0, "prompt_n": prompt, "predicted_n": written},
    }


async def _answer(request: web.Request) -> web.StreamResponse:
    body = await request.read()
    if not _STREAMS.search(body):
        message = {"role": "assistant", "content": "".join(_WORDS)}
        choices = [{"finish_reason": "stop", "index": 0, "message": message}]
        return _json(_reply("chat.completion", choices, **_sizes(tokens_in(body), len(_WORDS))))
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
    chunks = [_chunk({"content": word}) for word in _WORDS]
    await response.write(_chunk({"role": "assistant", "content": None}))
    if pace:
        await _take_a_place(pace, streams)
    for number in range(written):
        await response.write(chunks[number % len(chunks)])
        if pace:
            await asyncio.sleep(pace / 1000)  # from now, so that a late token never brings on a burst
    sizes = _sizes(tokens_in(body), written)
    if _WANTS_USAGE.search(body):
        await response.write(_chunk({}, "stop") + _chunk(None, None, **sizes))
    else:
        await response.write(_chunk({}, "stop", timings=sizes["timings"]))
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
