"""Elbowroom on a loopback socket in the test's own event loop, and the clients that talk to it."""

import asyncio
import json
import socket
from contextlib import suppress

import httpx

from proxy.commands.serve import WebServer, listen
from proxy.settings import Settings

PATIENCE = 30  # seconds; only a test that fails waits this long


async def eventually(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.002)


async def soon(awaitable):
    return await asyncio.wait_for(awaitable, PATIENCE)


def changes(answer):
    """Return the changes in an answer's header, except `ask:stream`, which llama-server always gets."""
    named = answer.headers.get("x-elbowroom-changes", "").split(", ")
    return [change for change in named if change not in ("", "ask:stream")]


def kinds(answer):
    """Return the kinds of change that an answer's header names, such as `cut`."""
    return {change.partition(":")[0] for change in changes(answer)}


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.http = httpx.AsyncClient(base_url=self.url, timeout=PATIENCE, trust_env=False, verify=False)
        self._lines = []

    async def ask(self, wire, history=None, *, headers=None, **fields):
        return await self.post(wire.path, wire.body(history, **fields), headers)

    def begin(self, wire, history=None, **fields):
        """Send a request in the background, and return the task that gives its answer."""
        return asyncio.create_task(self.ask(wire, history, **fields))

    async def post(self, path, body, headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": "application/json"} | (headers or {})
        return await self.http.post(path, content=content, headers=headers)

    async def get(self, path, headers=None):
        return await self.http.get(path, headers=headers)

    async def dial(self, data=b""):
        """Open a bare connection to the proxy, send these bytes, and return it as a `Line`."""
        handle = socket.socket()
        handle.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)  # A small buffer fills soon.
        handle.connect(("127.0.0.1", self.port))
        line = Line(*await asyncio.open_connection(sock=handle))
        self._lines.append(line)
        line.writer.write(data)
        return line

    async def close(self):
        for line in self._lines:
            line.leave()
            with suppress(ConnectionError):
                await line.writer.wait_closed()
        await self.http.aclose()


class Line:
    """A bare connection to the proxy, which a test reads as bytes."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def until(self, marker):
        return await soon(self.reader.readuntil(marker))

    async def rest(self):
        """Return all that arrives until the proxy hangs up."""
        return await soon(self.reader.read())

    def leave(self):
        self.writer.transport.abort()


def posting(path, body, length=None):
    """Return the bytes of a POST request. `length` overrides its Content-Length."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = f"host: localhost\r\ncontent-length: {length or len(data)}"
    return f"POST {path} HTTP/1.1\r\n{fields}\r\n\r\n".encode() + data


class Proxy(Client):
    """A proxy and a client for it.

    It runs without uvicorn's main loop, whose ticks would take most of each test's time.
    """

    def __init__(self, **settings):
        self.server = WebServer(Settings.model_validate(settings))
        self._listener = listen("127.0.0.1", 0)
        super().__init__(self._listener.getsockname()[1])

    async def start(self):
        config = self.server.config
        config.load()
        self.server.lifespan = config.lifespan_class(config)
        await self.server.startup([self._listener])

    async def stop(self):
        await self.close()
        for listening in self.server.servers:
            listening.close()
        await self.server.lifespan.shutdown()

    @property
    def connections(self):
        return len(self.server.server_state.connections)

    @property
    def is_held_up(self):
        """Whether the proxy has stopped writing because a client does not read."""
        return any(connection.flow.write_paused for connection in self.server.server_state.connections)

    @property
    def serving(self):
        return len(self.server.server_state.tasks)

    @property
    def waiting(self):
        return sum(len(pool.waiting) for pool in self._pools)

    @property
    def is_at_rest(self):
        """Whether no request is being served, and none has left a claim on a cache behind."""
        return not self.serving and not any(p.running or p.waiting or p.claimed for p in self._pools)

    @property
    def _pools(self):
        return {pool for route in self.server.router.routes.values() for pool in route.pools}


class Log:
    def __init__(self, caplog):
        self._caplog = caplog

    @property
    def _records(self):
        return [record for phase in ("setup", "call") for record in self._caplog.get_records(phase)]

    @property
    def requests(self):
        """The fields of each request's log line."""
        return [record.facts for record in self._records if hasattr(record, "facts")]

    @property
    def warnings(self):
        return [record.getMessage() for record in self._records if record.levelname == "WARNING"]

    @property
    def crashes(self):
        return [record.getMessage() for record in self._records if record.levelname == "ERROR"]

    @property
    def text(self):
        return "\n".join(f"{record.getMessage()} {getattr(record, 'facts', '')}" for record in self._records)
