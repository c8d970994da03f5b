"""What a mock upstream can do with a request.

An act is a list of steps, or a function from the request to an act. A step is bytes to write, a Gate to wait
at, or an End for the connection.
"""

import asyncio
import json
from enum import Enum, auto

from tests.support.wires import TEXT, Said, events_in

JSON, EVENTS = "application/json", "text/event-stream"
LAST_CHUNK = b"0\r\n\r\n"


class End(Enum):
    CLOSE = auto()
    RESET = auto()


class Gate:
    """A step at which the upstream waits, until the test opens the gate or the proxy hangs up."""

    def __init__(self):
        self.reached, self.opened, self.abandoned = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def open(self):
        self.opened.set()


def head(status=200, content_type=EVENTS, headers=None, length=None):
    """Return the bytes of an HTTP response's head. With no `length`, the body is chunked."""
    framing = {"transfer-encoding": "chunked"} if length is None else {"content-length": length}
    fields = {"content-type": content_type} | framing | (headers or {})
    lines = [f"HTTP/1.1 {status} Status", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def answer(body, status=200, content_type=JSON, headers=None):
    """Return an act that sends a complete HTTP response with this body."""
    data = body if isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
    return [head(status, content_type, headers, len(data)) + data]


def stream(*steps, content_type=EVENTS, headers=None):
    """Return an act that streams these steps. Each step that is bytes goes out as one HTTP chunk."""
    chunks = [chunk(step) if isinstance(step, bytes) else step for step in steps]
    return [head(200, content_type, headers), *chunks, LAST_CHUNK]


def reject(message, status=400, **fields):
    return answer({"error": {"message": message, **fields}}, status)


def reply(text=TEXT, *, headers=None, **said):
    """Return an act that replies in the request's own API.

    `said` takes the fields of `Said`. By default the reply reports the prompt's true size.
    """

    def act(request):
        wire, whole = (
            request.wire,
            Said(text, **{"prompt": request.tokens, "has_timings": request.is_to_llama} | said),
        )
        if wire.streams:
            return stream(*wire.events(whole, request.json), headers=headers)
        return answer(wire.reply(whole), headers=headers)

    return act


def cut_off(window):
    """Return an act whose reply is cut off after using all the room that the window and its cap leave."""
    return lambda request: reply(
        "Half a rep", written=min(window - request.tokens, request.cap or window), cut_off=True
    )


def after(gate, act=None):
    """Return an act that waits at the gate, and then performs `act` or else replies."""
    return lambda request: [gate, *steps_of(act or reply(), request)]


def interrupted(step):
    """Return an act whose reply has this step in its middle, after some content."""

    def act(request):
        wire, said = request.wire, Said(prompt=request.tokens)
        if wire.streams:
            events = wire.events(said, request.json)
            return stream(*events[:4], step, *events[4:])
        (whole,) = answer(wire.reply(said))
        return [whole[:-20], step, whole[-20:]]

    return act


def begun(text, step):
    """Return an act that streams this text, and then performs this step in place of the ending."""

    def act(request):
        events = request.wire.events(Said(text, prompt=request.tokens), request.json)
        last = max(
            at for at, event in enumerate(events) if any(map(request.wire.text_of_event, events_in(event)))
        )
        return stream(*events[: last + 1], step)

    return act


def overflow(window):
    """Return an act that refuses the prompt as too long, in llama-server's words."""
    return lambda request: reject(
        f"request ({request.tokens} tokens) exceeds the available context size ({window} tokens)",
        type="exceed_context_size_error",
        n_prompt_tokens=request.tokens,
        n_ctx=window,
    )


def unknown_parameter(name):
    return reject(f"Unrecognized request argument supplied: {name}", type="invalid_request_error")


def steps_of(act, request):
    while callable(act):
        act = act(request)
    return act
