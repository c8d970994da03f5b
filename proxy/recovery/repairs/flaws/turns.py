"""Flaws in the order of roles. Strict templates want one system message, then user and assistant in turn."""

from functools import partial, reduce

from proxy.dialects.base import read_content
from proxy.dialects.jsontree import Json
from proxy.dialects.request import Request
from proxy.history.view import Role
from proxy.recovery.diagnosis.evidence import wording
from proxy.recovery.repairs.flaw import Flaw, Guess
from proxy.recovery.repairs.flaws.items import each_item, is_message, with_items

ORDER = r"alternat|consecutive|successive|in a row|interleav|(?:role|message)s? order|order of (?:role|mess)"
"""The words of an error about the order of roles that does not say which role is out of place."""
_OF_A_PREFILL = (
    r"prefill|pre-fill|(?:last|final) (?:message|role|turn)|end (?:with|in|on) ~ (?:user|assistant)"
)

NO_REPLY = "[No reply: the next message came first.]"
NO_OPENING = "[No message from the user comes before this point.]"
GO_ON = "[No message from the user follows. Go on from where your last message ends.]"


def _one_system_message(request: Request) -> Request:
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


MISPLACED_SYSTEM = Flaw(
    "system",
    _one_system_message,
    says=wording(ORDER, r"(?:system|developer)\W+(?:message|prompt|role)|role\W+system|roles? ~ supported"),
    guess=Guess.LOSSLESS,
)


def _no_system_message(request: Request) -> Request:
    """Send the system prompt as the user's, for a model that has no system role."""
    dialect, own = request.dialect, _own_prompt(request)
    if own:
        body = {name: value for name, value in request.body.items() if name != dialect.system_field}
        items = [dialect.message("system", "\n\n".join(own)), *dialect.items(request.body)]
        request = request.with_body(body | {dialect.fields.history: items})
    items = [
        item | {"role": "user"} if entry.role is Role.SYSTEM else item for item, entry in each_item(request)
    ]
    return with_items(request, items)


SYSTEM_ROLE = Flaw(
    "system",
    _no_system_message,
    says=wording(r"(?:system|developer) ~ not (?:supported|enabled|allowed)|not support ~ system"),
)


def _own_prompt(request: Request) -> list[str]:
    """Return the texts of a system prompt that the dialect keeps outside the history."""
    field = request.dialect.system_field
    return [part.text for part in read_content(request.body.get(field), (field,))] if field else []


def _join_runs(request: Request, role: Role) -> Request:
    """Join each run of messages that have this role."""
    items: list[Json] = []
    is_in_run = False
    for item, entry in each_item(request):
        joins = entry.role is role and is_message(item) and "function_call" not in item
        items.append(request.dialect.joined(items.pop(), item) if joins and is_in_run else item)
        is_in_run = joins
    return with_items(request, items)


TWO_USERS = Flaw(
    "turns",
    partial(_join_runs, role=Role.USER),
    says=wording(ORDER, r"(?:2|two|multiple) user|user\W+ after ~ user"),
    guess=Guess.LOSSLESS,
)
TWO_ASSISTANTS = Flaw(
    "turns",
    partial(_join_runs, role=Role.ASSISTANT),
    says=wording(ORDER, r"(?:2|two|more|multiple) assistant|assistant\W+ after ~ assistant"),
    guess=Guess.LOSSLESS,
)


def _reply_after_results(request: Request) -> Request:
    """Put a turn of the assistant's between a result and the user's words that follow it."""
    dialect, items = request.dialect, list[Json]()
    no_reply, follows_result = dialect.message("assistant", NO_REPLY), False
    for item, entry in each_item(request):
        words = dialect.without_results(item, frozenset(entry.results)) if entry.results else None
        if words:  # the results and the words share one message
            items += [reduce(dialect.joined, dialect.results_apart(item)), no_reply, words]
        elif entry.role is Role.USER and follows_result:
            items += [no_reply, item]
        else:
            items.append(item)
        follows_result = entry.role is Role.TOOL and not words
    return with_items(request, items)


USER_AFTER_RESULT = Flaw(
    "turns",
    _reply_after_results,
    says=wording(ORDER, r"user\W+(?:\w+ ){0,3}(?:after|follow) ~ tool"),
    guess=Guess.LOSSLESS,
)


def _user_first(request: Request) -> Request:
    """Give a history that the assistant opens, or that has only a system prompt, a first user message."""
    history, items = request.history, request.dialect.items(request.body)
    start = history.start
    if request.is_hosted or (start < len(items) and history.entries[start].role is not Role.ASSISTANT):
        return request
    return with_items(request, [*items[:start], request.dialect.message("user", NO_OPENING), *items[start:]])


NO_FIRST_USER = Flaw(
    "turns",
    _user_first,
    says=wording(ORDER, r"(?:start|begin)s? with ~ user|first ~ user|no user|after a user"),
    guess=Guess.LOSSLESS,
)


def _prefill_without_thinking(request: Request) -> Request:
    """Turn thinking off for a prefill, since the model can't think before a reply that has already begun."""
    return without_thinking(request) if _ends_in_prefill(request) else request


PREFILL_WITH_THINKING = Flaw(
    "prefill",
    _prefill_without_thinking,
    says=wording(rf"(?:{_OF_A_PREFILL}) ~ think|think ~ (?:{_OF_A_PREFILL})"),
)


def without_thinking(request: Request) -> Request:
    body = request.body
    changes, options = request.dialect.thinking_off(body), body.get("chat_template_kwargs")
    if isinstance(options, dict):
        changes["chat_template_kwargs"] = options | {"enable_thinking": False}
    elif not changes:  # no field asks for thinking, so the template must think by default
        changes["chat_template_kwargs"] = {"enable_thinking": False}
    return request if body | changes == body else request.with_body(body | changes)


def _user_last(request: Request) -> Request:
    """Follow a prefill with a user message, for a model that won't continue its own."""
    if not _ends_in_prefill(request):
        return request
    return with_items(request, [*request.dialect.items(request.body), request.dialect.message("user", GO_ON)])


PREFILL = Flaw("prefill", _user_last, says=wording(_OF_A_PREFILL), guess=Guess.LOSSLESS)


def _ends_in_prefill(request: Request) -> bool:
    """Return whether the history ends with the start of a reply, which the model is to continue."""
    return any(entry.role is Role.ASSISTANT and not entry.calls for entry in request.history.entries[-1:])
