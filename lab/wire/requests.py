"""Turns a chat history into the body of a request in any of the three APIs."""

import json
from collections.abc import Iterator

from lab.wire.writer import Json


def request(api: str, messages: list[Json], tools: list[Json], cap: int) -> Json:
    """Return the prompt and cap fields of a request. `messages` must open with the system prompt."""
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
    """Yield the Responses items for one chat message."""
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
    """Return the messages as Anthropic has them, with results in the user's turns and alternating roles."""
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
