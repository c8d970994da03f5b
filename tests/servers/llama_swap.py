"""A mock of llama-swap, in front of servers that are already running: real ones, or mocks.

Checked against `internal/server/api.go` and `internal/router/loading.go` in mostlygeek/llama-swap.
"""

import json
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

LOADING = ["━━━━━", "\n", "llama", "-swap", " load", "ing m", "odel", "\n", "Done!", "\n"]


class LlamaSwap:
    """One model runs at a time, and `sendLoadingState` is on."""

    def __init__(self, servers):
        self.servers = servers
        """The URL for each model's name."""
        self.aliases = {}
        self.running = None
        self.loads = []
        self.unloads_before_replies = False
        """As when another agent's model is swapped in between a probe and its request."""
        self.url = ""

    async def handle(self, request):
        body, path = await request.read(), request.path
        if path == "/v1/models":
            return web.json_response({"data": [{"id": n, "owned_by": "llama-swap"} for n in self.servers]})
        if path == "/running":
            running = [{"model": self.running, "state": "ready"}] if self.running else []
            return web.json_response({"running": running})
        for name in (*self.servers, *self.aliases):
            if path.startswith(prefix := f"/upstream/{name}/"):
                return await self._forward(request, name, path.removeprefix(prefix[:-1]), body)
        if not path.startswith("/v1/"):
            return web.Response(status=404, text="404 page not found")
        if (name := json.loads(body).get("model")) not in (*self.servers, *self.aliases):
            return web.json_response({"error": "could not find a model"}, status=400)
        if self.unloads_before_replies:
            self.running = None
        return await self._forward(request, name, path, body)

    async def _forward(self, request, name, path, body):
        name = self.aliases.get(name, name)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        if name != self.running:
            self.running = name
            self.loads.append(name)
            if request.path == "/v1/chat/completions" and json.loads(body).get("stream"):
                await response.prepare(request)
                for text in LOADING:
                    event = {"choices": [{"delta": {"reasoning_content": text}}]}
                    await response.write(f"data: {json.dumps(event)}\n\n".encode())
        async with aiohttp.request(request.method, self.servers[name] + path, data=body or None) as answer:
            if not response.prepared:  # otherwise an error's status is lost, and its body is no event
                response.set_status(answer.status)
                response.content_type = answer.content_type
                await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response


@asynccontextmanager
async def llama_swap(servers):
    swap, app = LlamaSwap(servers), web.Application()
    app.router.add_route("*", "/{path:.*}", swap.handle)
    async with TestServer(app) as server:
        swap.url = str(server.make_url("")).rstrip("/")
        yield swap
