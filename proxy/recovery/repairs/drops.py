"""What llama-server or its chat template may leave out of a prompt with no error, and the cure for each.

No refusal shows a drop, so each has a pair of small requests that differ only in the thing at stake. If the
server renders the two alike, it drops that thing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from proxy.dialects import CHAT, MESSAGES, Dialect
from proxy.dialects.jsontree import Json
from proxy.dialects.request import Request
from proxy.history.view import Role
from proxy.recovery.repairs import table
from proxy.recovery.repairs.flaw import Repair
from proxy.recovery.repairs.flaws.media import MediaKind, media_in

_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": _PIXEL}}
_DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Read me."}}
_HELLO = {"type": "text", "text": "Hello."}


@dataclass(frozen=True, eq=False)
class Drop:
    name: str
    """One that has no cure is named in the header as `dropped:` and this."""
    what: str
    """In words that follow "leaves out"."""
    dialect: Dialect
    pair: tuple[Json, Json]
    concerns: Callable[[Request], bool]
    """Whether a request has the thing. The server is not asked until one does."""
    cure: tuple[Repair, ...] = ()


def _said(role: str, content: object) -> Json:
    return {"role": role, "content": content}


def _calling(*paths: str, text: str = "", result: str = "Done.") -> list[Json]:
    """A turn that reads these paths, and its results. Mistral's templates want ids of nine characters."""
    ids = [f"call0000{number}" for number in range(len(paths))]
    calls = [
        {"id": id_, "type": "function", "function": {"name": "read", "arguments": f'{{"path": "{path}"}}'}}
        for id_, path in zip(ids, paths, strict=True)
    ]
    results = [_said("tool", result) | {"tool_call_id": id_} for id_ in ids]
    return [_said("assistant", text) | {"tool_calls": calls}, *results]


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
    """The cure starts before the first call, so that the prompt's opening never changes."""
    history = request.history
    return bool(history.system or history.start) and (history.has_tools or _has_results(request))


def _has_results(request: Request) -> bool:
    return any(entry.results for entry in request.history.entries)


def _has_parallel_calls(request: Request) -> bool:
    pairs = pairwise(request.history.entries)  # in the Responses API each call is an entry
    return any(len(before.calls) + len(entry.calls) > 1 for before, entry in pairs)


def _has_image_in_result(request: Request) -> bool:
    return request.dialect is MESSAGES and any(each.is_image and each.is_result for each in media_in(request))


def _has_document(request: Request) -> bool:
    return request.dialect is MESSAGES and any(each.kind is MediaKind.FILE for each in media_in(request))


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
        (Repair(table.MISPLACED_SYSTEM),),
    ),
    Drop(
        "system",
        "the system prompt after a tool's result",
        CHAT,
        _pair(lambda text: _chat(_said("system", text), _ASK, *_calling("a"))),
        _has_system_prompt_and_tools,
        (Repair(table.SYSTEM_ROLE), Repair(table.TWO_USERS)),
    ),
    Drop(
        "calls",
        "every call of a turn but the first",
        CHAT,
        _pair(lambda text: _chat(_ASK, *_calling("a", text))),
        _has_parallel_calls,
        (Repair(table.PARALLEL_CALLS),),
    ),
    Drop(
        "images",
        "an image inside a result in the Messages API",
        MESSAGES,
        (_with_result(), _with_result(_IMAGE)),
        _has_image_in_result,
        (Repair(table.MEDIA_IN_RESULTS),),
    ),
    Drop(
        "documents",
        "documents in the Messages API",
        MESSAGES,
        ({"messages": [_said("user", [_HELLO])]}, {"messages": [_said("user", [_HELLO, _DOCUMENT])]}),
        _has_document,
        (Repair(table.TEXT_DOCUMENTS), Repair(table.REFUSED_KINDS, MediaKind.FILE)),
    ),
    Drop(
        "text",
        "what the model said in a turn in which it also made a call",
        CHAT,
        _pair(lambda text: _chat(_ASK, *_calling("a", text=text))),
        lambda _: False,  # such a model is trained to say nothing there, so only the doctor mentions it
    ),
)
