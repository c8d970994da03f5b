"""Asking llama-server what its chat template makes of a request. No question here runs the model."""

import asyncio
from dataclasses import dataclass

from proxy.dialects.jsontree import Json, at, encode, text_at, try_parse
from proxy.dialects.request import Request
from proxy.errors import Failure
from proxy.recovery.repairs.drops import Drop
from proxy.upstream.link import Answer, Dropped, Headers, Link
from proxy.upstream.probe import JSON, escaped

_ASK_SECONDS = 10
_DROP_SECONDS = 2  # these requests are tiny, and one that would work as it is waits for them
_VERDICTS = (200, 400, 500)


class CannotRender(Exception):
    """The server has no way to render a request in this dialect, or gave no answer."""


def has_no_calls(props: Json | None) -> bool:
    """llama-server also denies calls to a template that has them and fails, so its source must agree."""
    is_denied = at(props, "chat_template_caps", "supports_tool_calls") is False
    return is_denied and "tool_calls" not in text_at(props, "chat_template")


@dataclass(frozen=True, slots=True)
class Template:
    link: Link
    root: str
    """What goes before llama-server's own paths."""
    headers: Headers

    async def refusal_of(self, request: Request) -> Answer | None:
        """The error that the request would meet, or None if it renders. Raises CannotRender."""
        answer = await self._ask("POST", request.dialect.count_path, request.encode())
        if answer is None or answer.status not in _VERDICTS:
            raise CannotRender
        return None if answer.status == 200 else answer

    async def leaves_out(self, drop: Drop, model: str) -> bool:
        """Whether the drop's two requests give the same prompt. Raises CannotRender."""
        answers = []
        for body in drop.pair:
            answer = await self._ask(
                "POST", drop.dialect.count_path, encode(body | {"model": model}), _DROP_SECONDS
            )
            if answer is None or answer.status not in (*_VERDICTS, 404):
                raise CannotRender
            if answer.status != 200:
                return False  # what is refused is not dropped in silence
            answers.append(answer.body)
        return answers[0] == answers[1]

    async def lacks_tools(self, model: str) -> bool:
        answer = await self._ask("GET", f"/props?model={escaped(model)}")
        return has_no_calls(try_parse(answer.body) if answer else None)

    async def _ask(
        self, method: str, path: str, body: bytes = b"", seconds: float = _ASK_SECONDS
    ) -> Answer | None:
        headers = [*self.headers, JSON]
        try:
            async with asyncio.timeout(seconds):
                return await self.link.fetch(method, self.root + path, headers, body)
        except (TimeoutError, Dropped, Failure):
            return None
