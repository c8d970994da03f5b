"""Requests and replies in all three dialects, written with no help from the code that they are to test."""

import json
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
LAST_WORD = "finis"
"""Ends the text of each reply in the soak, so that a client can tell whether it has had it all."""


def request(api: str, messages: list[Json], tools: list[Json], cap: int) -> Json:
    """A chat history that opens with its system prompt, as this API has it."""
    if api == "chat":
        return {"messages": messages, "tools": tools, "max_tokens": cap}
    system, functions = messages[0]["content"], [tool["function"] for tool in tools]
    if api == "responses":
        items = [item for message in messages[1:] for item in _items(message)]
        tools = [{"type": "function", **function} for function in functions]
        return {"instructions": system, "input": items, "tools": tools, "max_output_tokens": cap}
    tools = [{"name": function["name"], "input_schema": function["parameters"]} for function in functions]
    return {"system": system, "messages": _turns(messages[1:]), "tools": tools, "max_tokens": cap}


def _items(message: Json) -> Iterator[Json]:
    if message["role"] == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": message["content"],
        }
    elif message["content"] or not message.get("tool_calls"):
        yield {"type": "message", "role": message["role"], "content": message["content"]}
    for call in message.get("tool_calls", []):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _turns(messages: list[Json]) -> list[Json]:
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += _blocks(message)
    return turns


def _blocks(message: Json) -> Iterator[Json]:
    content = message["content"]
    if message["role"] == "tool":
        yield {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
    elif content:
        yield from content if isinstance(content, list) else [{"type": "text", "text": content}]
    for call in message.get("tool_calls", []):
        try:
            given = json.loads(call["function"]["arguments"])
            json.dumps(given, allow_nan=False)
        except ValueError:
            given = {}
        yield {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": given}


def reply(api: str, text: str, prompt: int | None) -> Json:
    """With no `prompt`, it has no usage."""
    names = ("prompt_tokens", "completion_tokens") if api == "chat" else ("input_tokens", "output_tokens")
    usage = {} if prompt is None else {"usage": dict(zip(names, (prompt, 8), strict=True))}
    if api == "chat":
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return {"object": "chat.completion", "choices": [choice], **usage}
    if api == "responses":
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        return {"object": "response", "status": "completed", "output": [item], **usage}
    return {
        "type": "message",
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        **usage,
    }


def events(api: str, words: list[str], prompt: int | None) -> list[Json]:
    """An opening, an event for each word, and the events that end the reply."""
    whole = reply(api, "".join(words), prompt)
    usage = {"usage": whole["usage"]} if "usage" in whole else {}
    if api == "chat":
        deltas = [{"role": "assistant"}, *({"content": word} for word in words)]
        return [
            *({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
            {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
            *([{"choices": [], **usage}] if usage else []),
        ]
    if api == "responses":
        return [
            {"type": "response.created", "response": {"status": "in_progress"}},
            *({"type": "response.output_text.delta", "delta": word} for word in words),
            {"type": "response.completed", "response": whole},
        ]
    return [
        {"type": "message_start", "message": {"content": [], **usage}},
        *({"type": "content_block_delta", "delta": {"type": "text_delta", "text": word}} for word in words),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 8}},
        {"type": "message_stop"},
    ]


def framed(api: str, stream: list[Json], newline: str = "\n") -> list[bytes]:
    """Each event as it goes over the wire."""
    texts = [
        (f"event: {event['type']}\n" if isinstance(event.get("type"), str) else "")
        + f"data: {json.dumps(event, ensure_ascii=False)}\n\n"
        for event in stream
    ]
    texts += ["data: [DONE]\n\n"] if api == "chat" else []
    return [text.replace("\n", newline).encode(errors="backslashreplace") for text in texts]
