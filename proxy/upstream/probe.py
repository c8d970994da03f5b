"""A probe is one round of questions to an upstream about itself. It fetches each path only once."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import quote

from proxy.dialects.jsontree import Json, encode, try_parse
from proxy.upstream.link import Answer, Dropped, Headers, Link

ASK_SECONDS = 5
_LOAD_SECONDS = 600
JSON = (b"content-type", b"application/json")


class Inconclusive(Exception):
    """The upstream is loading, or gave no answer."""


class Unanswered(Inconclusive):
    """The upstream kept us waiting until the time-out."""


@dataclass
class Probe:
    link: Link
    headers: Headers
    on_load: Callable[[], object] = lambda: None
    """Called before a question that may have to wait for a model to load."""
    is_urgent: bool = False
    """Whether the server seems to have changed, or a cut depends on the answer."""
    seconds: float | None = None
    """How long to wait for each answer, or None for ASK_SECONDS."""
    _answers: dict[str, Answer] = field(default_factory=dict)

    @property
    def statuses(self) -> set[int]:
        return {answer.status for answer in self._answers.values()}

    async def fetch(self, path: str, headers: Headers | None = None) -> Answer:
        if path not in self._answers:
            self._answers[path] = await self._ask(path, None, self.seconds or ASK_SECONDS, headers)
        return self._answers[path]

    async def get(self, path: str) -> Json:
        """Return the JSON object at this path, or an empty one."""
        return object_in(await self.fetch(path))

    async def post(self, path: str, body: Json) -> Json:
        return object_in(await self._ask(path, body, self.seconds or ASK_SECONDS))

    async def load(self, path: str, body: Json | None = None) -> Json:
        """Ask a question that has the server load a model. Only a request for that model may lead here."""
        self.on_load()
        answer = await self._ask(path, body, _LOAD_SECONDS)
        self._answers.clear()  # they describe the server as it was before
        if answer.status == 429 or answer.status >= 500:
            raise Inconclusive
        return object_in(answer)

    async def _ask(
        self, path: str, body: Json | None, seconds: float, headers: Headers | None = None
    ) -> Answer:
        headers = headers or self.headers
        try:
            async with asyncio.timeout(seconds):
                if body is None:
                    return await self.link.fetch("GET", path, headers)
                return await self.link.fetch("POST", path, [*headers, JSON], encode(body))
        except TimeoutError:
            raise Unanswered from None
        except Dropped:
            raise Inconclusive from None


def object_in(answer: Answer) -> Json:
    """Return the JSON object of a good answer, or an empty one. Raises Inconclusive on status 503."""
    if answer.status == 503:
        raise Inconclusive
    return (answer.status == 200 and try_parse(answer.body)) or {}


def escaped(name: str) -> str:
    """Escape a model's name as one segment of a path, or as a value in a query."""
    return quote(name, safe="", errors="replace")


def is_segment(name: str) -> bool:
    """Whether a name can be one segment of a path. These three would change the path, even escaped."""
    return name not in ("", ".", "..")
