"""A chat request to the `noise` model, with the times and the token counts that the benchmarks compare."""

import json
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import aiohttp

from lab.llama import WORDS
from lab.wire import CHAT, Json
from lab.wire.client import post

MODEL = "noise.gguf"

Messages = list[Json]


class Refused(Exception):
    """The request got an error, before or during its reply."""


@dataclass(frozen=True)
class Reply:
    text: str
    prompt: int
    cached: int
    written: int
    """The server's counts of the prompt's tokens, the cached ones among them, and the reply's tokens."""
    sent: float
    first_token: float
    ended: float
    """The times of the request, the first token and the end, by the monotonic clock."""
    reading: float
    writing: float
    """The seconds that the server says it spent on the prompt, and on the reply."""
    changes: str
    """The changes that Elbowroom names in its header."""
    server: str = ""
    """The worker that SMG says has answered, or else the model's name in the reply."""

    @property
    def wait(self) -> float:
        return self.first_token - self.sent


def session() -> aiohttp.ClientSession:
    """Return a session that reuses no connection, since llama-server silently closes each after a stream."""
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=600))


def message(role: str, seed: object, tokens: int) -> Json:
    """Return a message of about `tokens` random words. The same seed gives the same message."""
    words = random.Random(str(seed)).choices(WORDS, k=tokens)
    return {"role": role, "content": f"{seed} {' '.join(words)}"}


async def ask(
    http: aiohttp.ClientSession,
    url: str,
    messages: Messages,
    headers: Mapping[str, str] | None = None,
    on_first_token: Callable[[], object] = lambda: None,
    **fields: object,
) -> Reply:
    """Stream one reply and return it. `fields` are added to the request. Raise `Refused` if it fails."""
    body = {"model": MODEL, "messages": messages, "stream": True, "stream_options": {"include_usage": True}}
    sent, first_token, text = time.monotonic(), 0.0, ""
    latest: Json = {}  # the last value that the stream gave for each field, such as `usage`

    def read_event(data: bytes) -> None:
        nonlocal first_token, text
        event = json.loads(data) if data.startswith(b"{") else {}
        latest.update((name, value) for name, value in event.items() if value)
        text += "".join(choice["delta"].get("content") or "" for choice in event.get("choices", ()))
        if text and not first_token:
            first_token = time.monotonic()
            on_first_token()

    try:
        answer = await post(
            http, url + CHAT.path, json.dumps(body | fields).encode(), headers, on_event=read_event
        )
    except aiohttp.ClientError as error:
        raise Refused(str(error)) from error
    if answer.is_broken_off or "usage" not in latest:
        raise Refused(f"status {answer.status}, and no whole reply")
    usage, timings = latest["usage"], latest.get("timings", {})
    ended = time.monotonic()
    return Reply(
        text=text,
        prompt=usage["prompt_tokens"],
        cached=usage["prompt_tokens_details"]["cached_tokens"],
        written=usage["completion_tokens"],
        sent=sent,
        first_token=first_token or ended,
        ended=ended,
        reading=timings.get("prompt_ms", 0) / 1000,
        writing=timings.get("predicted_ms", 0) / 1000,
        changes=answer.headers.get("x-elbowroom-changes", ""),
        server=answer.headers.get("x-smg-routed-worker-id", latest.get("model", "")),
    )
