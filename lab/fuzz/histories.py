"""Builds the requests that the fuzz targets work on, and inspects the results."""

import json
from collections import Counter
from copy import deepcopy

from lab import wire
from lab.fuzz.draw import Draw
from lab.wire import Json
from proxy.budget.counting import estimate
from proxy.dialects import Dialect
from proxy.dialects.reader import Reader
from proxy.dialects.request import Envelope, Request
from proxy.history.view import Kind, Role

_TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
_IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def opening(draw: Draw) -> list[Json]:
    return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"Fix it. {draw.text()}"}]


def step(draw: Draw, bulk: int = 1) -> list[Json]:
    """Return an assistant's turn and the messages that answer it. Texts are repeated up to `bulk` times."""

    def text() -> str:
        return draw.text() * (1 + draw.below(bulk) if draw.one_in(2) else 1)

    def content() -> str | list[Json]:
        if draw.one_in(6):
            return [{"type": "text", "text": text()}, *[_IMAGE] * draw.one_in(8)]
        return text()

    def call(number: int) -> Json:
        arguments = json.dumps({draw.pick(("path", "command", "text")): text()}, ensure_ascii=draw.one_in(2))
        if draw.one_in(6):
            arguments = draw.pick(
                (arguments[: draw.below(len(arguments))], json.dumps(draw.value()), "1e999")
            )
        function = {"name": draw.pick(("read", "bash", "edit")), "arguments": arguments}
        return {"id": f"call_{draw.below(3)}_{number}", "type": "function", "function": function}

    calls = [call(number) for number in range(draw.pick((1, 0, 1, 2)))]
    said: Json = {"role": "assistant", "content": None if calls and draw.one_in(2) else f"So. {text()}"}
    said |= {"tool_calls": calls} if calls else {}
    said |= {"reasoning_content": text()} if draw.one_in(5) else {}
    results = [{"role": "tool", "tool_call_id": call["id"], "content": content()} for call in calls]
    words = [{"role": "user", "content": content() or "Go on."}] if not calls or draw.one_in(8) else []
    return [said, *results, *words]


def body_of(dialect: Dialect, messages: list[Json]) -> Json:
    return deepcopy({"model": "m", **wire.request(dialect.name, messages, _TOOLS, 512)})


def damaged_body(draw: Draw, dialect: Dialect, steps: int, bulk: int = 1) -> Json:
    """Return a request whose messages may be missing, doubled or out of order, with junk in any field."""
    messages = opening(draw) + [message for _ in range(draw.below(steps)) for message in step(draw, bulk)]
    for _ in range(draw.below(3)):
        moved = messages[at := 1 + draw.below(len(messages) - 1)]
        if len(messages) > 2 and not draw.one_in(3):
            del messages[at]
        if draw.one_in(2):
            messages.insert(1 + draw.below(len(messages)), deepcopy(moved))
    body = body_of(dialect, messages)
    for _ in range(draw.below(4)):
        draw.damage(body)
    return body


def read(dialect: Dialect, raw: bytes) -> Request:
    return Envelope.open(dialect, raw).read(Reader(dialect, estimate))


def as_received(request: Request) -> Request:
    """Encode the request and read it afresh, as the server that receives it would."""
    return read(request.dialect, request.encode())


def is_paired(request: Request) -> bool:
    """Return whether each call has its result, and each result its call, before anyone else speaks."""
    waiting: Counter[str] = Counter()
    previous = None
    for entry in request.history.entries:
        goes_on = request.history.split_turns and entry.role is previous is Role.ASSISTANT
        if (waiting and entry.role is not Role.TOOL and not goes_on) or set(entry.results) - set(waiting):
            return False
        waiting = waiting - Counter(entry.results) + Counter(entry.calls)
        previous = entry.role
    return not waiting


def texts(request: Request, *roles: Role) -> list[str]:
    history = request.history
    chosen = (index for index, entry in enumerate(history.entries) if entry.role in roles)
    return [part.text for index in chosen for part in history.parts(index) if part.kind is Kind.TEXT]
