"""Simulated llama-servers: real sockets, with sleep in place of a GPU. Run it with the ports to listen on.

Each behaves as `-np 1 -sps 0.9` does. It answers one request at a time, and starts from the best match among
the prompts that it has saved. A word is a token.
"""

import asyncio
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from aiohttp import web

from lab.bench.agents.client import MODEL
from lab.bench.agents.pace import READ_PER_SECOND, WRITTEN_PER_SECOND
from lab.processes import ROOT, free_port, running
from lab.wire import CHAT, Said

WINDOW = 8192
SAVED_PROMPTS = 24
_MEAN_REPLY = 39
_WORDS_PER_CHUNK = 8  # so that one machine can relay the streams of all the servers


@contextmanager
def simulated_servers(count: int) -> Iterator[list[str]]:
    ports: set[int] = set()
    while len(ports) < count:
        ports.add(free_port())
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    with running([sys.executable, "-m", __name__, *map(str, ports)], f"{urls[-1]}/health", cwd=ROOT):
        yield urls


class Slot:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._saved: deque[list[str]] = deque(maxlen=SAVED_PROMPTS)

    async def chat(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        prompt = [message["content"] for message in body["messages"]]
        written = 1 + int(random.Random(body.get("seed")).expovariate(1 / _MEAN_REPLY))
        pieces = [" word" * min(left, _WORDS_PER_CHUNK) for left in range(written, 0, -_WORDS_PER_CHUNK)]
        text = "".join(pieces)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        async with self._turn:
            size, cached = _tokens(prompt), self.restore(prompt)
            reading = (size - cached) / READ_PER_SECOND
            said = Said(
                text, prompt=size, cached=cached, written=written, model=MODEL, split=lambda _: pieces
            )
            _, *events = CHAT.events(said)  # The opening event is left out, since it holds no token.
            events[-1]["timings"] = {
                "prompt_ms": 1000 * reading,
                "predicted_ms": 1000 * written / WRITTEN_PER_SECOND,
            }
            frames = CHAT.frames(events)
            clock = asyncio.get_running_loop().time
            due = clock() + reading
            for piece, frame in zip(pieces, frames, strict=False):
                due += piece.count(" ") / WRITTEN_PER_SECOND
                await asyncio.sleep(due - clock())
                await response.prepare(request)
                await response.write(frame)
            self._saved.append([*prompt, text])
        await response.write_eof(b"".join(frames[len(pieces) :]))
        return response

    def restore(self, prompt: list[str]) -> int:
        """Return how many of the prompt's tokens are cached. A saved prompt that it continues is removed."""
        best = max(self._saved, key=lambda saved: len(_common(saved, prompt)), default=[])
        common = _common(best, prompt)
        if best and common == best:
            self._saved.remove(best)
        return _tokens(common)


def _common(one: list[str], other: list[str]) -> list[str]:
    return [pair[0] for pair in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]


def _tokens(messages: list[str]) -> int:
    return sum(text.count(" ") + 1 for text in messages)


_PAGES = {
    "/health": {"status": "ok"},
    "/props": {"default_generation_settings": {"n_ctx": WINDOW}, "total_slots": 1},
    "/v1/models": {"object": "list", "data": [{"id": MODEL, "object": "model", "owned_by": "llamacpp"}]},
}


async def _page(request: web.Request) -> web.Response:
    return web.json_response(_PAGES[request.path])


async def _serve(ports: list[int]) -> None:
    for port in ports:
        app = web.Application()
        app.add_routes([web.post(CHAT.path, Slot().chat), *(web.get(p, _page) for p in _PAGES)])
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve([int(port) for port in sys.argv[1:]]))
