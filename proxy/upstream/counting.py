"""llama-server's own count of a prompt: in one call where the build has one, and otherwise in two.

Build 9222 has neither the one call nor a count for Responses, so those are tested only against a mock.
"""

import asyncio

from proxy.dialects.jsontree import count_at, text_at, try_parse
from proxy.dialects.request import Request
from proxy.upstream.backoff import Backoff
from proxy.upstream.link import Dropped
from proxy.upstream.llama import NO_SUCH_PATH, LlamaApi, tokens_in

_COUNT_SECONDS = 30


class TokenCounter:
    """Asks one server for counts, and leaves it alone for a while after a time-out."""

    def __init__(self) -> None:
        self.backoff = Backoff()

    async def count(self, llama: LlamaApi, request: Request) -> int | None:
        """Return the prompt's size, or None if there is no count this time."""
        if not self.backoff.is_over:
            return None
        try:
            async with asyncio.timeout(_COUNT_SECONDS):
                tokens = await _ask(llama, request)
        except TimeoutError:
            self.backoff.extend()
            return None
        except Dropped:
            return None
        self.backoff.reset()
        return tokens


async def _ask(llama: LlamaApi, request: Request) -> int | None:
    dialect = request.dialect
    paths = [*dialect.newer_count_paths, dialect.count_path]
    for path in [path for path in paths if path not in llama.missing]:
        answer = await llama.post(path, request.encode())
        counted = try_parse(answer.body)
        if answer.status in NO_SUCH_PATH:
            llama.missing.add(path)
        elif prompt := text_at(counted, "prompt"):
            whole = llama.encoded({"content": prompt, "add_special": True})
            return tokens_in(await llama.post("/tokenize", whole)) or None
        else:
            return count_at(counted, "input_tokens")
    return None
