"""llama-server's own count of a prompt: in one call where the build has one, and otherwise in two.

Build 9222 has neither the one call nor a count for Responses, so those are tested only against a mock.
"""

import asyncio

from proxy.dialects import CHAT
from proxy.dialects.jsontree import at, count_at, encode, text_at, try_parse
from proxy.dialects.request import Request
from proxy.upstream.link import Dropped, Headers, Link
from proxy.upstream.probe import JSON, Unanswered

_COUNT_SECONDS = 30
_CHAT_IN_ONE_CALL = "/v1/chat/completions/input_tokens"


async def count(link: Link, root: str, request: Request, headers: Headers, missing: set[str]) -> int | None:
    """The prompt's size, or None if there is no count this time.

    `root` goes before each path. A path that the server lacks is added to `missing`, and not tried again.
    """
    dialect, headers = request.dialect, [*headers, JSON]
    paths = [_CHAT_IN_ONE_CALL, dialect.count_path] if dialect is CHAT else [dialect.count_path]
    try:
        async with asyncio.timeout(_COUNT_SECONDS):
            for path in [path for path in paths if path not in missing]:
                answer = await link.fetch("POST", root + path, headers, request.encode())
                if answer.status in (404, 405, 501):
                    missing.add(path)
                elif prompt := text_at(counted := try_parse(answer.body), "prompt"):
                    return await _tokenize(link, root, prompt, request.model, headers)
                else:
                    return count_at(counted, "input_tokens")
    except TimeoutError:
        raise Unanswered from None
    except Dropped:
        pass
    return None


async def _tokenize(link: Link, root: str, prompt: str, model: str, headers: Headers) -> int | None:
    asked = {"content": prompt, "add_special": True, "model": model}
    answer = await link.fetch("POST", f"{root}/tokenize", headers, encode(asked))
    tokens = at(try_parse(answer.body), "tokens")
    return len(tokens) if isinstance(tokens, list) and tokens else None
