"""Whose turn it is. Strict templates want one system message, and then the user and the assistant in turn."""

from proxy.dialects import CHAT, MESSAGES, RESPONSES
from proxy.dialects.base import read_content
from proxy.dialects.jsontree import Json, at, text_at
from proxy.dialects.request import Request
from proxy.history.view import Role
from proxy.recovery.repairs.flaws.items import (
    blocks_of,
    each_item,
    is_message,
    is_text,
    map_items,
    with_items,
)

NO_REPLY = "[No reply: the next message came first.]"
NO_OPENING = "[No message from the user comes before this point.]"
GO_ON = "[No message from the user follows. Go on from where your last message ends.]"


def one_system_message(request: Request) -> Request:
    """Join the messages of the system prompt, and send later ones, in their place, as the user's."""
    history, field = request.history, request.dialect.system_field
    leading = [index for index in range(history.start) if history.entries[index].role is Role.SYSTEM]
    items = {
        index: item | {"role": "user"} if entry.role is Role.SYSTEM and index >= history.start else item
        for index, (item, entry) in enumerate(each_item(request))
    }
    if field is None and len(leading) > 1:
        first, *others = leading
        items[first] = items[first] | {"content": "\n\n".join(map(history.text, leading))}
        return with_items(request, [item for index, item in items.items() if index not in others])
    if field is None or not leading:
        return with_items(request, list(items.values()))
    prompt = "\n\n".join([*_own_prompt(request), *map(history.text, leading)])
    rest = [item for index, item in items.items() if index not in leading]
    rest = rest or [request.dialect.message("user", NO_OPENING)]  # a history can't be empty
    return request.with_body(request.body | {field: prompt, request.dialect.fields.history: rest})


def no_system_message(request: Request) -> Request:
    """Send the system prompt as the user's, for a model that has no system role."""
    dialect, own = request.dialect, _own_prompt(request)
    if own:
        body = {name: value for name, value in request.body.items() if name != dialect.system_field}
        items = [dialect.message("system", "\n\n".join(own)), *dialect.items(request.body)]
        request = request.with_body(body | {dialect.fields.history: items})
    return map_items(
        request, lambda item, entry: item | {"role": "user"} if entry.role is Role.SYSTEM else item
    )


def _own_prompt(request: Request) -> list[str]:
    """The texts of a system prompt that the dialect keeps outside the history."""
    field = request.dialect.system_field
    return [part.text for part in read_content(request.body.get(field), (field,))] if field else []


def join_users(request: Request) -> Request:
    return _join_runs(request, Role.USER)


def join_assistants(request: Request) -> Request:
    return _join_runs(request, Role.ASSISTANT)


def _join_runs(request: Request, role: Role) -> Request:
    items: list[Json] = []
    is_in_run = False
    for item, entry in each_item(request):
        joins = entry.role is role and is_message(item) and "function_call" not in item
        items.append(_joined(request, items.pop(), item) if joins and is_in_run else item)
        is_in_run = joins
    return with_items(request, items)


def _joined(request: Request, first: Json, second: Json) -> Json:
    blocks = blocks_of(request, first) + blocks_of(request, second)
    joined = second | first | {"content": blocks}
    if request.dialect is not CHAT:
        return joined
    if all(map(is_text, blocks)):  # every chat server takes a string
        joined["content"] = "\n\n".join(text_at(block, "text") for block in blocks)
    for name in ("reasoning_content", "reasoning"):
        if thoughts := [text_at(item, name) for item in (first, second) if text_at(item, name)]:
            joined[name] = "\n\n".join(thoughts)
    calls = [
        call for item in (first, second) if isinstance(own := item.get("tool_calls"), list) for call in own
    ]
    return joined | {"tool_calls": calls} if calls else joined


def reply_after_results(request: Request) -> Request:
    """Put a turn of the assistant's between a result and the user's words that follow it."""
    items: list[Json] = []
    follows_result = False
    for item, entry in each_item(request):
        words = item if entry.role is Role.USER and follows_result else None
        follows_result = entry.role is Role.TOOL
        if follows_result and request.dialect is MESSAGES and item["role"] == "user":
            results = [block for block in item["content"] if at(block, "type") == "tool_result"]
            if rest := [block for block in item["content"] if at(block, "type") != "tool_result"]:
                items.append(item | {"content": results})
                words, follows_result = item | {"content": rest}, False
        items += [request.dialect.message("assistant", NO_REPLY), words] if words else [item]
    return with_items(request, items)


def user_first(request: Request) -> Request:
    """Give a history that the assistant opens, or that has only a system prompt, a first user message."""
    history, items = request.history, request.dialect.items(request.body)
    start = history.start
    if request.is_hosted or (start < len(items) and history.entries[start].role is not Role.ASSISTANT):
        return request
    return with_items(request, [*items[:start], request.dialect.message("user", NO_OPENING), *items[start:]])


def prefill_without_thinking(request: Request) -> Request:
    """The model can't think before a reply that has already begun."""
    return without_thinking(request) if _ends_in_prefill(request) else request


def without_thinking(request: Request) -> Request:
    body = request.body
    off: Json = {"thinking": {"type": "disabled"}, "enable_thinking": False}
    changes = {name: value for name, value in off.items() if body.get(name)}
    if request.dialect is RESPONSES and at(body, "reasoning", "effort"):
        changes["reasoning"] = body["reasoning"] | {"effort": "none"}
    options = body.get("chat_template_kwargs")
    # With no switch in the request, it is the template that thinks by default.
    if isinstance(options, dict) or not changes:
        changes["chat_template_kwargs"] = (options if isinstance(options, dict) else {}) | {
            "enable_thinking": False
        }
    return request if body | changes == body else request.with_body(body | changes)


def user_last(request: Request) -> Request:
    """Follow a prefill with a user message, for a model that won't continue its own."""
    if not _ends_in_prefill(request):
        return request
    return with_items(request, [*request.dialect.items(request.body), request.dialect.message("user", GO_ON)])


def _ends_in_prefill(request: Request) -> bool:
    return any(entry.role is Role.ASSISTANT and not entry.calls for entry in request.history.entries[-1:])
