"""llama-server's own count of a prompt: in one call where the build has one, and otherwise in two.

Build 9222 has neither the one call nor a count for Responses, so those are tested only against a mock.
"""

import asyncio

from proxy.dialects import CHAT
from proxy.dialects.jsontree import count_at, text_at, try_parse
from proxy.dialects.request import Request
from proxy.upstream.link import Dropped
from proxy.upstream.llama import NO_SUCH_PATH, LlamaApi, tokens_in
from proxy.upstream.probe import Unanswered

_COUNT_SECONDS = 30
_CHAT_IN_ONE_CALL = "/v1/chat/completions/input_tokens"


async def count(llama: LlamaApi, request: Request) -> int | None:
    """The prompt's size, or None if there is no count this time. Raises Unanswered after a time-out."""
    dialect = request.dialect
    paths = [_CHAT_IN_ONE_CALL, dialect.count_path] if dialect is CHAT else [dialect.count_path]
    try:
        async with asyncio.timeout(_COUNT_SECONDS):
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
    except TimeoutError:
        raise Unanswered from None
    except Dropped:
        pass
    return None
