"""One request through the official SDK of each API, streamed or not, and its reply in one plain form.

    answer = ask(server.url, "responses", Question("Fix it.", tools=[tool("read", "path")]), stream=True)

The SDKs' own errors are raised. A stream is read with the SDK's helper that assembles the reply, so a stream
that the helper can't follow raises too.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, get_args

import anthropic
import openai

from lab.wire import Json

Api = Literal["chat", "responses", "messages"]
Ending = Literal["done", "calls", "cut"]

APIS: tuple[Api, ...] = get_args(Api)
WAYS = [(api, stream) for api in APIS for stream in (True, False)]
"""Every pair of an API and whether the reply is streamed."""

_TIMEOUT = 600
_MESSAGES_CAP = 32000  # Messages requires a cap, and this is the one that Claude Code sends.
# llama-server closes a connection straight after a stream, so none is used twice.
_HEADERS = {"connection": "close"}


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Any
    """A JSON object, or the raw text if the client got arguments that are not JSON."""


@dataclass(frozen=True)
class Step:
    """An earlier call of the model, with the result that it got."""

    call: Call
    result: str
    text: str = ""


@dataclass(frozen=True)
class Question:
    words: str
    steps: Sequence[Step] = ()
    tools: Sequence[Json] = ()
    """The tools on offer. Each has a `name`, a `description` and `parameters`."""
    system: str = "You are a coding agent. Work until the task is done."
    cap: int | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Further fields of the request's body. They take the place of any of the same name."""


@dataclass(frozen=True)
class Usage:
    prompt: int
    written: int


@dataclass(frozen=True)
class Answer:
    text: str
    thinking: str
    calls: Sequence[Call]
    ending: Ending | None
    """How the reply ended, or None if it ended in a way that `Ending` does not name."""
    usage: Usage | None


class InconsistentStream(Exception):
    """The events of a stream add up to something other than the reply that it ends with."""


def tool(name: str, *strings: str) -> Json:
    """Return a tool whose arguments have these names, and are all required strings."""
    properties = {argument: {"type": "string"} for argument in strings}
    schema = {"type": "object", "properties": properties, "required": list(strings)}
    return {"name": name, "description": f"The {name} tool.", "parameters": schema}


def ask(url: str, api: Api, question: Question, *, stream: bool, strict: bool = True) -> Answer:
    """Send the question and return its answer.

    Without `strict`, a Responses stream is read as Codex reads it, and needs no indexes in its events.
    """
    if api == "responses":
        return _responses(url, question, stream, strict)
    return (_chat if api == "chat" else _messages)(url, question, stream)


def chat_messages(question: Question) -> list[Json]:
    messages: list[Json] = [
        {"role": "system", "content": question.system},
        {"role": "user", "content": question.words},
    ]
    for call_id, step in _numbered(question):
        function = {"name": step.call.name, "arguments": _json_text(step.call.arguments)}
        call = {"id": call_id, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": step.text, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": step.result})
    return messages


def _chat(url: str, question: Question, stream: bool) -> Answer:
    tools = [{"type": "function", "function": each} for each in question.tools]
    body = _body(question, messages=chat_messages(question), tools=tools, max_tokens=question.cap)
    api = _openai(url).chat.completions
    reply: Any
    if stream:
        with api.stream(**body, stream_options={"include_usage": True}) as events:
            reply = events.until_done().current_completion_snapshot
    else:
        reply = api.create(**body)
    message, usage = reply.choices[0].message, reply.usage
    endings: dict[str, Ending] = {"stop": "done", "tool_calls": "calls", "length": "cut"}
    return Answer(
        message.content or "",
        getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None) or "",
        [_call(each.function.name, each.function.arguments) for each in message.tool_calls or []],
        endings.get(reply.choices[0].finish_reason),
        usage and Usage(usage.prompt_tokens, usage.completion_tokens),
    )


def _responses(url: str, question: Question, stream: bool, strict: bool) -> Answer:
    items: list[Json] = [{"role": "user", "content": question.words}]
    for call_id, step in _numbered(question):
        if step.text:
            text = {"type": "output_text", "text": step.text}
            items.append({"type": "message", "role": "assistant", "content": [text]})
        call = {"name": step.call.name, "arguments": _json_text(step.call.arguments)}
        items.append({"type": "function_call", "call_id": call_id, **call})
        items.append({"type": "function_call_output", "call_id": call_id, "output": step.result})
    tools = [{"type": "function", **each} for each in question.tools]
    fields = {"instructions": question.system, "input": items, "max_output_tokens": question.cap}
    body = _body(question, tools=tools, **fields)
    api = _openai(url).responses
    if not stream:
        return _from_response(api.create(**body))
    with api.stream(**body) if strict else api.create(**body, stream=True) as opened:
        events: list[Any] = list(opened)
    if not events or events[-1].type not in ("response.completed", "response.incomplete"):
        raise InconsistentStream(f"the stream ends with {events[-1:]}")
    answer = _from_response(events[-1].response)
    # Codex acts on the finished items, and other clients on the deltas.
    if answer.calls != _calls([event.item for event in events if event.type == "response.output_item.done"]):
        raise InconsistentStream("the finished items differ from the response")
    deltas = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    if deltas.strip() != answer.text.strip():
        raise InconsistentStream("the deltas differ from the response")
    return answer


def _from_response(reply: Any) -> Answer:
    thoughts = [item.content or item.summary for item in reply.output if item.type == "reasoning"]
    calls = _calls(reply.output)
    endings: dict[str, Ending] = {"completed": "calls" if calls else "done", "incomplete": "cut"}
    return Answer(
        reply.output_text,
        "".join(part.text for parts in thoughts for part in parts),
        calls,
        endings.get(reply.status),
        reply.usage and Usage(reply.usage.input_tokens, reply.usage.output_tokens),
    )


def _calls(items: Sequence[Any]) -> list[Call]:
    return [_call(item.name, item.arguments) for item in items if item.type == "function_call"]


def _messages(url: str, question: Question, stream: bool) -> Answer:
    turns: list[Json] = [{"role": "user", "content": question.words}]
    for call_id, step in _numbered(question):
        text = [{"type": "text", "text": step.text}] if step.text else []
        call = {"type": "tool_use", "id": call_id, "name": step.call.name, "input": step.call.arguments}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": step.result}
        turns += [{"role": "assistant", "content": [*text, call]}, {"role": "user", "content": [result]}]
    tools = [
        {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
        for each in question.tools
    ]
    cap = question.cap or _MESSAGES_CAP
    body = _body(question, system=question.system, messages=turns, tools=tools, max_tokens=cap)
    api = _anthropic(url).messages
    reply: Any
    if stream:
        with api.stream(**body) as events:
            reply = events.get_final_message()
    else:
        reply = api.create(**body)
    endings: dict[str, Ending] = {"end_turn": "done", "tool_use": "calls", "max_tokens": "cut"}
    usage = reply.usage
    return Answer(
        "".join(block.text for block in reply.content if block.type == "text"),
        "".join(block.thinking for block in reply.content if block.type == "thinking"),
        [Call(block.name, block.input) for block in reply.content if block.type == "tool_use"],
        endings.get(reply.stop_reason),
        usage and Usage(usage.input_tokens + (usage.cache_read_input_tokens or 0), usage.output_tokens),
    )


def _body(question: Question, **fields: object) -> Json:
    given = {name: value for name, value in fields.items() if value}
    return {"model": "m", "extra_body": dict(question.fields), **given}


def _numbered(question: Question) -> Iterator[tuple[str, Step]]:
    """Yield each step with a call id of nine characters, which Mistral's templates insist on."""
    return ((f"call{number:05}", step) for number, step in enumerate(question.steps))


def _json_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _call(name: str, arguments: str) -> Call:
    try:
        return Call(name, json.loads(arguments))
    except ValueError:
        return Call(name, arguments)


@cache
def _openai(url: str) -> openai.OpenAI:
    http = openai.DefaultHttpxClient(trust_env=False, verify=False, timeout=_TIMEOUT, headers=_HEADERS)
    return openai.OpenAI(base_url=f"{url}/v1", api_key="lab", max_retries=0, http_client=http)


@cache
def _anthropic(url: str) -> anthropic.Anthropic:
    http = anthropic.DefaultHttpxClient(trust_env=False, verify=False, headers=_HEADERS)
    # With its default timeout, the SDK refuses a large cap on a request that is not streamed.
    return anthropic.Anthropic(base_url=url, api_key="lab", max_retries=0, http_client=http, timeout=_TIMEOUT)
