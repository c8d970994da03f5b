"""One streamed chat request, timed, with the server's own count of what it read."""

import json
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp

from lab.bench.prompt_cache import WORDS

MODEL = "noise.gguf"

Messages = list[dict[str, Any]]


class Refused(Exception):
    """The request got an error, before or during its reply."""


@dataclass(frozen=True)
class Reply:
    text: str
    prompt: int
    cached: int
    written: int
    sent: float
    first_token: float
    ended: float
    """The last three are readings of the monotonic clock."""
    reading: float
    writing: float
    """The seconds that the server says it spent on the prompt, and on the reply."""
    changes: str

    @property
    def wait(self) -> float:
        return self.first_token - self.sent


def session() -> aiohttp.ClientSession:
    """It reuses no connection, since llama-server closes each after a stream without saying so."""
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=600))


def message(role: str, seed: object, tokens: int) -> dict[str, Any]:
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
    body = {"model": MODEL, "messages": messages, "stream": True, "stream_options": {"include_usage": True}}
    sent, first_token, text = time.monotonic(), 0.0, ""
    usage: dict[str, Any] = {}
    timings: dict[str, float] = {}
    try:
        async with http.post(f"{url}/v1/chat/completions", json=body | fields, headers=headers) as answer:
            async for line in answer.content:
                event = json.loads(line.removeprefix(b"data: ")) if line.startswith(b"data: {") else {}
                usage, timings = event.get("usage") or usage, event.get("timings") or timings
                text += "".join(choice["delta"].get("content") or "" for choice in event.get("choices", ()))
                if text and not first_token:
                    first_token = time.monotonic()
                    on_first_token()
    except aiohttp.ClientError as error:
        raise Refused(str(error)) from error
    if not usage:
        raise Refused(f"status {answer.status}, and no whole reply")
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
    )
