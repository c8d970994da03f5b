"""Asking an upstream what it is, and how large a prompt is."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from urllib.parse import quote

from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, at, count_at, encode, text_at, try_parse
from proxy.dialects.request import Request
from proxy.upstream.link import Dropped, Headers, Link

_ASK_SECONDS = 5
_COUNT_SECONDS = 30
_LOAD_SECONDS = 600  # a router answers once it has loaded the model
_JSON = (b"content-type", b"application/json")
# Never `n_ctx_train`: the length that a model was trained to says nothing of the server.
_WINDOW_FIELDS = (
    ("meta", "n_ctx"),
    ("max_model_len",),
    ("context_length",),
    ("context_window",),
    ("max_context_length",),
    ("max_input_tokens",),
)


class Inconclusive(Exception):
    """The upstream is loading, or gave no answer."""


class Unanswered(Inconclusive):
    """The upstream kept us waiting until the time-out."""


class CannotCount(Exception):
    """The upstream has no way to count requests in this dialect."""


@dataclass(frozen=True, slots=True)
class Survey:
    window: int | None = None
    slots: int | None = None
    is_llama: bool = False
    is_router: bool = False
    identity: int = 0
    """Changes with the model file and the template."""


async def survey(link: Link, model: str, headers: Headers, on_load: Callable[[], object]) -> Survey:
    """`on_load` is called before a question that may have to wait for the model to load."""
    found = await survey_server(link, headers)
    if found.is_router:
        on_load()
        path = f"/props?model={quote(model, safe='', errors='replace')}"
        found = replace(_read_props(await _get(link, path, headers, _LOAD_SECONDS)), is_router=True)
    return found if found.window else replace(found, window=await listed_window(link, model, headers))


async def listed_window(link: Link, model: str, headers: Headers) -> int | None:
    listed = await list_models(link, headers)
    named = [entry for entry in listed if entry.get("id") == model]
    # A server with one model answers to any name.
    return window_of(named[0] if named else listed[0] if len(listed) == 1 else {})


async def survey_server(link: Link, headers: Headers) -> Survey:
    """What can be learned without naming a model, which would make a router load it."""
    return _read_props(await _get(link, "/props", headers, _ASK_SECONDS))


def _read_props(props: Json) -> Survey:
    if window := count_at(props, "default_generation_settings", "n_ctx"):
        identity = hash((text_at(props, "model_path"), text_at(props, "chat_template")))
        return Survey(window, count_at(props, "total_slots"), is_llama=True, identity=identity)
    return Survey(is_router=props.get("role") == "router")


async def list_models(link: Link, headers: Headers) -> list[Json]:
    return objects((await _get(link, "/v1/models", headers, _ASK_SECONDS)).get("data"))


def window_of(entry: Json) -> int | None:
    return next(filter(None, (count_at(entry, *path) for path in _WINDOW_FIELDS)), None)


async def count(link: Link, request: Request, headers: Headers) -> int | None:
    """llama-server's own count of the prompt's text, or None if it gives none this time."""
    headers = [*headers, _JSON]
    try:
        async with asyncio.timeout(_COUNT_SECONDS):
            answer = await link.fetch("POST", request.dialect.count_path, headers, request.encode())
            if answer.status in (404, 405, 501):
                raise CannotCount
            counted = try_parse(answer.body)
            if not (prompt := text_at(counted, "prompt")):
                return count_at(counted, "input_tokens")
            asked = {"content": prompt, "add_special": True, "model": request.body.get("model")}
            answer = await link.fetch("POST", "/tokenize", headers, encode(asked))
            tokens = at(try_parse(answer.body), "tokens")
            return len(tokens) if isinstance(tokens, list) and tokens else None
    except TimeoutError:
        raise Unanswered from None
    except Dropped:
        return None


async def _get(link: Link, path: str, headers: Headers, seconds: float) -> Json:
    try:
        async with asyncio.timeout(seconds):
            answer = await link.fetch("GET", path, headers)
    except TimeoutError:
        raise Unanswered from None
    except Dropped:
        raise Inconclusive from None
    if answer.status == 503:
        raise Inconclusive
    return (answer.status == 200 and try_parse(answer.body)) or {}
