"""A mock upstream on a loopback socket. It speaks HTTP by hand, so that it can misbehave at any byte."""

import asyncio
import json
import socket
import struct
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tests.support import acts
from tests.support.acts import End, Gate
from tests.support.wires import WHOLE

INFERENCE = "inference"
_PROMPT_FIELDS = ("tools", "system", "instructions", "messages", "input")


@dataclass
class Received:
    """A request that the mock upstream received."""

    method: str
    target: str
    headers: dict[str, str]
    body: bytes
    is_to_llama: bool = False

    @property
    def path(self):
        return self.target.partition("?")[0]

    @cached_property
    def json(self):
        return json.loads(self.body)

    @cached_property
    def kind(self):
        """The `Wire` class of the request's API, or None if the request does not ask for a reply."""
        kinds = (type(wire) for wire in WHOLE if self.path.endswith(wire.path.removeprefix("/v1")))
        return next(kinds, None) if self.method == "POST" else None

    @property
    def wire(self):
        return self.kind(streams=bool(self.json.get("stream")))

    @property
    def history(self):
        return self.json[self.kind.history]

    @property
    def cap(self):
        return self.json.get(self.kind.cap)

    @property
    def prompt(self):
        return json.dumps([self.json[name] for name in _PROMPT_FIELDS if name in self.json])

    @cached_property
    def tokens(self):
        """The prompt's size. To this server, a token is whatever stands between spaces."""
        return self.prompt.count(" ") + 1


class Upstream:
    """A provider that lists its models and replies to everything, until it is told otherwise."""

    def __init__(self):
        self.window = None
        self.shows_window = True
        self.listed_window = None
        """A window that the list of models shows, but that only the test's script enforces."""
        self.models = ["m"]
        self.slots = None
        self.slot_states = None
        """What /slots answers, if it is enabled."""
        self.continues = False
        """Whether the template continues a last assistant message, as llama-server's templates do."""
        self.is_router = False
        self.key = None
        self.usually = acts.reply()
        self.received = []
        self.busy = 0
        self.port = 0
        self._scripts = defaultdict(deque)
        self._connections = {}
        self._server = None

    def as_llama(self, window, slots=1):
        self.window, self.slots = window, slots

    def will(self, *script, at=INFERENCE):
        """Answer the next requests with these acts in turn. With `at`, they answer requests to that path."""
        self._scripts[at] += script

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def asked(self):
        """The requests that asked for a reply, oldest first."""
        return [request for request in self.received if request.kind]

    def at(self, path):
        return [request for request in self.received if request.path == path]

    async def start(self):
        if self._server is None:
            self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)
            self.port = self._server.sockets[0].getsockname()[1]

    def stop_listening(self):
        """Refuse new connections, but keep those that are open."""
        if self._server is not None:
            self._server.close()
            self._server = None

    async def stop(self):
        self.stop_listening()
        for writer in self._connections.values():
            writer.transport.abort()
        await asyncio.gather(*self._connections)

    async def _serve(self, reader, writer):
        self._connections[asyncio.current_task()] = writer
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                while await self._exchange(await _read(reader), reader, writer):
                    pass
        finally:
            writer.close()
            del self._connections[asyncio.current_task()]

    async def _exchange(self, request, reader, writer):
        """Answer one request, and return whether the connection stays open."""
        request.is_to_llama = bool(self.slots)
        self.received.append(request)
        script = self._scripts[INFERENCE if request.kind else request.path]
        is_last = request.headers.get("connection") == "close"
        self.busy += 1
        try:
            for step in acts.steps_of(script.popleft() if script else self.unscripted, request):
                if is_last and isinstance(step, bytes) and step.startswith(b"HTTP/"):
                    step = step.replace(b"\r\n", b"\r\nconnection: close\r\n", 1)
                if not await _perform(step, reader, writer):
                    return False
            return not is_last
        finally:
            self.busy -= 1

    def unscripted(self, request):
        if request.path.endswith("/models"):
            return acts.answer({"object": "list", "data": [self._listed(name) for name in self.models]})
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return acts.reject("Invalid API Key", 401)
        if request.kind:
            is_over = self.window and request.tokens >= self.window
            return acts.overflow(self.window) if is_over else self.usually
        return (self.slots and self._as_llama(request)) or acts.reject("File Not Found", 404)

    def _listed(self, name):
        entry = {"id": name, "object": "model"}
        if self.slots:
            return entry | {"meta": {"n_ctx_train": 1 << 20}}
        window = self.listed_window or (self.shows_window and self.window)
        return entry | ({"context_length": window} if window else {})

    def _as_llama(self, request):
        match request.path:
            case "/props" if self.is_router and "model=" not in request.target:
                return acts.answer({"role": "router", "default_generation_settings": {"n_ctx": 0}})
            case "/props":
                props = {"total_slots": self.slots, "model_path": f"{self.models[0]}.gguf"}
                return acts.answer(props | {"default_generation_settings": {"n_ctx": self.window}})
            case "/slots" if self.slot_states:
                return acts.answer(self.slot_states)
            case "/apply-template" if self.continues:
                return acts.answer(
                    {"prompt": " ".join(str(one.get("content")) for one in request.json["messages"])}
                )
            case "/apply-template":
                return acts.answer({"prompt": request.prompt})
            case "/tokenize":
                return acts.answer({"tokens": [0] * (request.json["content"].count(" ") + 1)})
            case "/v1/messages/count_tokens":
                return acts.answer({"input_tokens": request.tokens})
        return None


async def _read(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    method, target, _ = first.split(" ")
    return Received(method, target, headers, await reader.readexactly(int(headers.get("content-length", 0))))


async def _perform(step, reader, writer):
    """Perform one step, and return whether the act goes on."""
    match step:
        case bytes():
            writer.write(step)
            await writer.drain()
            await _let_the_proxy_read()
            return True
        case Gate():
            return await _wait_at(step, reader)
        case End.RESET:
            no_lingering = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_lingering)
            writer.transport.abort()
    return False


async def _let_the_proxy_read():
    """A proxy in this process needs a few turns of the loop to see each write apart from the next."""
    for _ in range(4):
        await asyncio.sleep(0)


async def _wait_at(gate, reader):
    gate.reached.set()
    waits = [asyncio.create_task(gate.opened.wait()), asyncio.create_task(reader.read(1))]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()
    await asyncio.gather(*waits, return_exceptions=True)
    if not gate.opened.is_set():
        gate.abandoned.set()
    return gate.opened.is_set()
