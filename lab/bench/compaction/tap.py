"""The tap: the upstream that every contender talks to, which records the prompts that reach it.

A real llama-server applies its template and tokenizes each prompt, so counts, template errors and the window
are real. Nothing is generated: every reply is the same filler, also to a proxy that asks for a summary.

The cache is ideal: the longest prefix shared with any of the last few prompts counts as cached. A model with
sliding-window or recurrent layers can't resume there without a checkpoint, so a cut costs it more. A request
whose bare text is over twice the window is refused without being rendered.
"""

import json
import re
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx

from lab.bench.compaction.transcripts import text_of
from lab.cache import LabError
from lab.llama import llama_server
from lab.processes import serving_in_thread
from lab.wire import CHAT, Json, Said

MODEL = "noise"
CAPS = ("n_predict", "max_completion_tokens", "max_tokens")
CACHED_PROMPTS = 4
FILLER = "## Summary\n" + "The work so far is described here in a few plain words. " * 30
MESSAGE_START = re.compile(r"(?=<\|im_start\|>)")


def reserve_for(window: int) -> int:
    """Return the least room for the reply that does not count as cramped."""
    return min(4096, window // 4)


class Model:
    """Renders and tokenizes requests on a real llama-server, without answering them."""

    def __init__(self, client: httpx.Client) -> None:
        self.client = client
        self.window: int = client.get("/props").json()["default_generation_settings"]["n_ctx"]
        self._tokenize_piece = lru_cache(maxsize=8192)(self._ask_for_tokens)

    def render(self, request: Json) -> str:
        """Return the prompt's text. A request that the template refuses raises `httpx.HTTPStatusError`."""
        answer = self.client.post("/apply-template", content=json.dumps(request))
        return str(answer.raise_for_status().json()["prompt"])

    def tokenize(self, prompt: str) -> "array[int]":
        # No token spans a special one, so each message needs tokenizing once, not once per turn.
        return self._tokenize_pieces(MESSAGE_START.split(prompt))

    def count(self, request: Json) -> int:
        return len(self.tokenize(self.render(request)))

    def tokenize_messages(self, request: Json) -> "array[int]":
        """Tokenize only the messages' text and calls, which gives a lower bound on the prompt's size."""
        messages = request.get("messages", [])
        return self._tokenize_pieces(text_of([m.get("content"), m.get("tool_calls")]) for m in messages)

    def overflow(self, tokens: "array[int]") -> httpx.Response:
        """Return the server's own refusal of a prompt that is too long."""
        return self.client.post("/completion", json={"prompt": tokens.tolist()})

    def _tokenize_pieces(self, pieces: Iterable[str]) -> "array[int]":
        tokens = array("i")
        for piece in pieces:
            tokens += self._tokenize_piece(piece)
        return tokens

    def _ask_for_tokens(self, text: str) -> "array[int]":
        return array("i", self.client.post("/tokenize", json={"content": text}).json()["tokens"])


@contextmanager
def real_model(template: str, window: int) -> Iterator[Model]:
    with (
        llama_server(MODEL, template, "-c", str(window), "-np", "1") as server,
        client_of(server.url) as client,
    ):
        model = Model(client)
        if model.window != window:
            raise LabError(f"llama-server rounds that window; use --window {model.window}")
        yield model


def client_of(url: str) -> httpx.Client:
    # A reused connection may be one that the server is closing, which would count as a failed turn.
    limits = httpx.Limits(max_keepalive_connections=0)
    return httpx.Client(base_url=url, timeout=300, limits=limits, trust_env=False)


def common_prefix(first: "array[int]", second: "array[int]") -> int:
    shorter = range(min(len(first), len(second)))
    return bisect_left(shorter, True, key=lambda end: first[: end + 1] != second[: end + 1])


@dataclass(frozen=True)
class Prompt:
    messages: list[Json]
    text: str
    tokens: int
    room: int  # for the reply, under both the window and the request's cap


class Tap(ThreadingHTTPServer):
    """Holds the last prompt that it accepted, and a count of the tokens that its cache did not cover."""

    def __init__(self, model: Model) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.model = model
        self.last: Prompt | None = None
        self.prefilled = 0
        self._cache: deque[array[int]] = deque(maxlen=CACHED_PROMPTS)

    def complete(self, request: Json) -> httpx.Response:
        # The template takes seconds over a long history, so one that is far too long is refused without it.
        if len(bare := self.model.tokenize_messages(request)) > 2 * self.model.window:
            return self.model.overflow(bare)
        try:
            text = self.model.render(request)
        except httpx.HTTPStatusError as refusal:
            return refusal.response
        tokens = self.model.tokenize(text)
        if len(tokens) >= self.model.window:
            return self.model.overflow(tokens)
        cached = max((common_prefix(tokens, old) for old in self._cache), default=0)
        self._cache.append(tokens)
        self.prefilled += len(tokens) - cached
        caps = [request[name] for name in CAPS if (request.get(name) or 0) > 0]
        room = min([self.model.window - len(tokens), *caps])
        self.last = Prompt(request["messages"], text, len(tokens), room)
        said = Said(FILLER, prompt=len(tokens), cached=cached, written=1)
        return httpx.Response(200, json=CHAT.reply(said))


class _Handler(BaseHTTPRequestHandler):
    server: Tap
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path.endswith("/chat/completions"):
            response = self.server.complete(json.loads(body) | {"stream": False})
        else:
            response = self.server.model.client.request(self.command, self.path, content=body)
        self.send_response(response.status_code)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(response.content)))
        self.end_headers()
        self.wfile.write(response.content)

    do_GET = do_POST = answer

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def tapping(model: Model) -> Iterator[Tap]:
    tap = Tap(model)
    with serving_in_thread(tap):
        yield tap
