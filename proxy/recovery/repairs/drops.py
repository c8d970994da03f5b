"""What llama-server or its chat template may leave out of a prompt with no error, and the cure for each.

No error shows a drop, so each drop has a pair of small requests that differ in only one thing. If the server
renders the two alike, it drops that thing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from proxy.dialects import CHAT, MESSAGES, Dialect
from proxy.dialects.jsontree import Json
from proxy.dialects.request import Request
from proxy.history.view import Role
from proxy.recovery.repairs.flaw import Repair
from proxy.recovery.repairs.flaws import calls, media, turns
from proxy.recovery.repairs.flaws.media import MediaKind, media_in

_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": _PIXEL}}
_DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Read me."}}
_HELLO = {"type": "text", "text": "Hello."}


@dataclass(frozen=True, eq=False)
class Drop:
    name: str
    """The name that follows `dropped:` in the header, if the drop has no cure."""
    what: str
    """The thing that is dropped, in words that can follow "leaves out"."""
    dialect: Dialect
    """The API in which `pair` is written."""
    pair: tuple[Json, Json]
    is_in: Callable[[Request], bool]
    """Returns whether a request has the thing that is dropped."""
    cure: tuple[Repair, ...] = ()
    is_in_every_api: bool = True
    """True if the template drops the thing, and False if the server's reader of `dialect` does."""

    def concerns(self, request: Request) -> bool:
        """Return whether the request could suffer this drop. The server is not asked until one could."""
        return (self.is_in_every_api or request.dialect is self.dialect) and self.is_in(request)


def _said(role: str, content: object) -> Json:
    return {"role": role, "content": content}


def _calling(*paths: str, text: str = "", result: str = "Done.") -> list[Json]:
    """Return a turn that reads these paths, and its results. Mistral wants ids of nine characters."""
    ids = [f"call0000{number}" for number in range(len(paths))]
    made = [
        {"id": id_, "type": "function", "function": {"name": "read", "arguments": f'{{"path": "{path}"}}'}}
        for id_, path in zip(ids, paths, strict=True)
    ]
    results = [_said("tool", result) | {"tool_call_id": id_} for id_ in ids]
    return [_said("assistant", text) | {"tool_calls": made}, *results]


def _chat(*messages: Json, description: str = "Read a file.") -> Json:
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    function = {"name": "read", "description": description, "parameters": schema}
    return {"messages": list(messages), "tools": [{"type": "function", "function": function}]}


def _with_result(*blocks: Json) -> Json:
    call = {"type": "tool_use", "id": "call00000", "name": "read", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "call00000", "content": [_HELLO, *blocks]}
    return {"messages": [_ASK, _said("assistant", [call]), _said("user", [result])]}


def _pair(body_with: Callable[[str], Json]) -> tuple[Json, Json]:
    return body_with("One."), body_with("Another.")


def _has_later_system_message(request: Request) -> bool:
    history = request.history
    places = [index for index, entry in enumerate(history.entries) if entry.role is Role.SYSTEM]
    return bool(places) and (len(places) > 1 or bool(history.system) or places[0] >= history.start)


def _has_system_prompt_and_tools(request: Request) -> bool:
    """Tools count even before the first result, so that the cure never changes a cached prompt's opening."""
    history = request.history
    return bool(history.system or history.start) and (history.has_tools or _has_results(request))


def _has_results(request: Request) -> bool:
    return any(entry.results for entry in request.history.entries)


def _has_parallel_calls(request: Request) -> bool:
    pairs = pairwise(request.history.entries)  # in the Responses API each call is an entry
    return any(len(before.calls) + len(entry.calls) > 1 for before, entry in pairs)


def _has_image_in_result(request: Request) -> bool:
    return any(each.is_image and each.is_result for each in media_in(request))


def _has_document(request: Request) -> bool:
    return any(each.kind is MediaKind.FILE for each in media_in(request))


_SYSTEM, _ASK, _REPLY = _said("system", "Be brief."), _said("user", "Hello."), _said("assistant", "Hello.")

TOOL_LIST = Drop(
    "tools",
    "the tool list",
    CHAT,
    _pair(lambda text: _chat(_ASK, description=text)),
    lambda request: request.history.has_tools,
)
RESULTS = Drop(
    "results",
    "the results of calls",
    CHAT,
    _pair(lambda text: _chat(_ASK, *_calling("a", result=text))),
    _has_results,
)
DROPS = (
    TOOL_LIST,
    RESULTS,
    Drop(
        "system",
        "every system message but the first",
        CHAT,
        _pair(lambda text: {"messages": [_SYSTEM, _ASK, _REPLY, _said("system", text), _ASK]}),
        _has_later_system_message,
        (Repair(turns.MISPLACED_SYSTEM),),
    ),
    Drop(
        "system",
        "the system prompt after a tool's result",
        CHAT,
        _pair(lambda text: _chat(_said("system", text), _ASK, *_calling("a"))),
        _has_system_prompt_and_tools,
        (Repair(turns.SYSTEM_ROLE), Repair(turns.TWO_USERS)),
    ),
    Drop(
        "calls",
        "every call of a turn but the first",
        CHAT,
        _pair(lambda text: _chat(_ASK, *_calling("a", text))),
        _has_parallel_calls,
        (Repair(calls.PARALLEL_CALLS),),
    ),
    Drop(
        "images",
        "an image inside a result in the Messages API",
        MESSAGES,
        (_with_result(), _with_result(_IMAGE)),
        _has_image_in_result,
        (Repair(media.MEDIA_IN_RESULTS),),
        is_in_every_api=False,
    ),
    Drop(
        "documents",
        "documents in the Messages API",
        MESSAGES,
        ({"messages": [_said("user", [_HELLO])]}, {"messages": [_said("user", [_HELLO, _DOCUMENT])]}),
        _has_document,
        (Repair(media.TEXT_DOCUMENTS), Repair(media.REFUSED_KINDS, MediaKind.FILE)),
        is_in_every_api=False,
    ),
    Drop(
        "text",
        "what the model said in a turn in which it also made a call",
        CHAT,
        _pair(lambda text: _chat(_ASK, *_calling("a", text=text))),
        lambda _: False,  # such a model is trained to say nothing there, so only the doctor mentions it
    ),
)
