"""A relay between Elbowroom and a real llama-server, which times the server's own share of each request."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web

from lab.processes import Server, free_port
from lab.wire import PATHS


class Tap:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session, self.port = session, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.reset()

    def reset(self) -> None:
        self.first_byte = 0.0
        """The seconds from sending the latest prompt to the server's first byte."""
        self.generating = 0.0
        """The seconds that the server has spent on prompts and replies. Counting and probes are left out."""
        self.was_counted = False

    async def forward(self, request: web.BaseRequest) -> web.StreamResponse:
        body, is_prompt = await request.read(), request.path in PATHS.values()
        self.was_counted |= request.path == "/apply-template"
        began = last = time.perf_counter()
        async with self._session.request(request.method, request.path_qs, data=body) as answer:
            response = web.StreamResponse(status=answer.status, headers={"content-type": answer.content_type})
            with suppress(ConnectionError):  # the proxy hangs up on a reply that it stops
                async for chunk in answer.content.iter_any():
                    now = time.perf_counter()
                    if is_prompt:
                        self.first_byte = now - began if last == began else self.first_byte
                        self.generating += now - last
                    last = now
                    await response.prepare(request)
                    await response.write(chunk)
        return response


@asynccontextmanager
async def tapped(server: Server) -> AsyncIterator[Tap]:
    connector = aiohttp.TCPConnector(force_close=True)  # llama-server hangs up after a stream, unannounced
    async with aiohttp.ClientSession(server.url, connector=connector) as session:
        tap = Tap(session)
        runner = web.ServerRunner(web.Server(tap.forward))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", tap.port).start()
        try:
            yield tap
        finally:
            await runner.cleanup()
