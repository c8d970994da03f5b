"""llama-server's own endpoints, which render a prompt, tokenize a text and show the slots.

These questions only help a request along. A method gives None or nothing if the server does not answer, since
the request itself then meets the same fault and can report it.
"""

import asyncio
from dataclasses import dataclass

from proxy.dialects.jsontree import Json, at, encode, text_at, try_parse
from proxy.errors import Failure
from proxy.upstream.link import Answer, Dropped, Headers, Link
from proxy.upstream.probe import JSON, escaped

NO_SUCH_PATH = (404, 405, 501)
_SECONDS = 30  # a busy server answers only between two batches


@dataclass(frozen=True, slots=True)
class LlamaApi:
    link: Link
    root: str
    """What goes before each path to reach this model, as it does behind llama-swap."""
    model: str
    headers: Headers
    missing: set[str]
    """The paths and fields that this build has been found to lack. They are not asked for again."""

    async def post(self, path: str, body: bytes) -> Answer:
        """Send one request, with no time limit. Unlike the other methods, this raises the link's errors."""
        return await self.link.fetch("POST", self.root + path, [*self.headers, JSON], body)

    async def ask(
        self, path: str, body: Json | bytes | None = None, seconds: float = _SECONDS
    ) -> Answer | None:
        """POST the body, or GET the path if there is no body."""
        try:
            async with asyncio.timeout(seconds):
                if body is None:
                    url = f"{self.root}{path}?model={escaped(self.model)}"
                    return await self.link.fetch("GET", url, self.headers)
                return await self.post(path, body if isinstance(body, bytes) else self.encoded(body))
        except (TimeoutError, Dropped, Failure):
            return None

    def encoded(self, body: Json) -> bytes:
        """The body with the model's name, which a server in router mode needs on every path."""
        return encode(body | {"model": self.model})

    async def render(self, chat: Json) -> str | None:
        """The prompt that the chat template makes of this request. It is empty if the template refuses."""
        answer = await self.ask("/apply-template", chat)
        rendered = answer and try_parse(answer.body)
        return None if rendered is None else text_at(rendered, "prompt")

    async def count_text(self, text: str) -> int | None:
        return tokens_in(await self.ask("/tokenize", {"content": text}))

    async def slots(self) -> list[object]:
        """Return the state of each slot. The question wakes a server that sleeps."""
        answer = None if "/slots" in self.missing else await self.ask("/slots")
        if answer is None:
            return []
        if answer.status in NO_SUCH_PATH:
            self.missing.add("/slots")
        slots = at(try_parse(b'{"slots":%b}' % answer.body), "slots")
        return slots if isinstance(slots, list) else []

    async def count_busy_slots(self) -> int | None:
        slots = await self.slots()
        return sum(at(slot, "is_processing") is not False for slot in slots) if slots else None

    async def write_one_token(self, prompt: str) -> Json | None:
        """Have the model write one token after this prompt. The answer shows the slot and what was cached."""
        answer = await self.ask("/completion", {"prompt": prompt, "n_predict": 1})
        return try_parse(answer.body) if answer else None


def tokens_in(answer: Answer | None) -> int | None:
    """How many tokens an answer of `/tokenize` lists."""
    tokens = at(answer and try_parse(answer.body), "tokens")
    return len(tokens) if isinstance(tokens, list) else None
