"""The requests with which the doctor tries a key and a template. None of them generates a token."""

import asyncio
import re
from dataclasses import dataclass
from enum import Enum, auto

from proxy.dialects.jsontree import Json, encode, try_parse
from proxy.recovery.repairs.drops import RESULTS, TOOL_LIST, Drop
from proxy.upstream.kinds import ServerKind
from proxy.upstream.link import Answer, Link
from proxy.upstream.probe import JSON, Probe, escaped
from proxy.upstream.route import Route
from proxy.upstream.template import has_no_calls

ASK_SECONDS = 10
_MENTIONS_A_KEY = re.compile(rb"api.?key", re.IGNORECASE)


class Key(Enum):
    NOT_ASKED_FOR = auto()
    ACCEPTED = auto()
    REFUSED = auto()


class Tools(Enum):
    SUPPORTED = auto()
    NOT_IN_THE_TEMPLATE = auto()
    FAIL_IN_THE_TEMPLATE = auto()
    NEED_JINJA = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Queries:
    route: Route
    link: Link
    kind: ServerKind

    async def ask(self, path: str, body: Json | None = None, *, lend_key: bool = True) -> Answer:
        """GET the path, or POST `body` to it. Raises a Failure, Dropped or TimeoutError without an answer."""
        headers = self.route.headers([], lend_key=lend_key)
        async with asyncio.timeout(ASK_SECONDS):
            if body is None:
                return await self.link.fetch("GET", path, headers)
            return await self.link.fetch("POST", path, [*headers, JSON], encode(body))

    async def empty_chat(self, *, lend_key: bool = True) -> Answer:
        """Send a chat request with no model and no messages, which can only be rejected."""
        return await self.ask("/v1/chat/completions", {}, lend_key=lend_key)

    async def models(self, *, lend_key: bool = True) -> Answer:
        headers = self.route.headers([], lend_key=lend_key)
        return await self.kind.listing(Probe(self.link, headers, seconds=ASK_SECONDS))

    async def key(self) -> Key:
        """Test the route's key, on a request that is refused without one. Many model lists are public."""
        for request in (self.empty_chat, self.models):
            if _wants_a_key(await request(lend_key=False)):
                return Key.REFUSED if _wants_a_key(await request()) else Key.ACCEPTED
        return Key.NOT_ASKED_FOR

    async def props(self, model: str | None) -> Json:
        """Fetch `/props` of a llama-server, or of one loaded model behind a router or llama-swap."""
        return try_parse((await self.ask(self._path("/props", model))).body) or {}

    async def tools(self, model: str | None, props: Json) -> Tools:
        """Find out whether tools work. `/props` claims so even under --no-jinja, so they are also tried."""
        listing = await self._render(model, TOOL_LIST, TOOL_LIST.pair[0])
        if listing.status != 200 and b"--jinja" in listing.body:
            return Tools.NEED_JINJA
        if has_no_calls(props) or await self.leaves_out(model, TOOL_LIST):
            return Tools.NOT_IN_THE_TEMPLATE
        if listing.status != 200:
            return Tools.UNKNOWN
        history = await self._render(model, RESULTS, RESULTS.pair[0])
        return Tools.SUPPORTED if history.status == 200 else Tools.FAIL_IN_THE_TEMPLATE

    async def leaves_out(self, model: str | None, drop: Drop) -> bool:
        """Whether the template renders two requests alike that differ only in what `drop` names."""
        one, other = [await self._render(model, drop, body) for body in drop.pair]
        return one.status == other.status == 200 and one.body == other.body

    async def _render(self, model: str | None, drop: Drop, body: Json) -> Answer:
        return await self.ask(self._path(drop.dialect.count_path, model), body | {"model": model or ""})

    def _path(self, path: str, model: str | None) -> str:
        return f"{self.kind.llama_root(model)}{path}?model={escaped(model)}&autoload=false" if model else path


def _wants_a_key(answer: Answer) -> bool:
    """Whether the answer refuses the key. Some providers use status 400 for that."""
    return answer.status in (401, 403) or (answer.status == 400 and bool(_MENTIONS_A_KEY.search(answer.body)))
