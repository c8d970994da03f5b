"""Builds histories that strict upstreams refuse, and reads a forwarded body without the proxy's code."""

import json
from typing import NamedTuple

from proxy import dialects
from tests.agents import assistant, call, calling, prose, result, spoken_in, system, user

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def dialect_of(wire):
    return next(dialect for dialect in dialects.DIALECTS if dialect.name == wire.name)


def in_api(wire, messages):
    """Return a chat history as this API's items. Unlike `spoken_in`, this keeps each flaw."""
    items = []
    for message in messages:
        follows_result = wire.name == "messages" and items and read(items[-1:])[-1].role == "tool"
        if follows_result and message["role"] in ("tool", "user"):  # as Claude Code sends them
            (spoken,) = spoken_in(dialect_of(wire), [message])["messages"]
            items[-1] = spoken | {"content": items[-1]["content"] + spoken["content"]}
        elif wire.name != "chat" and (message["role"] == "tool" or "tool_calls" in message):
            items += spoken_in(dialect_of(wire), [message])[wire.history]
        else:
            items.append({"type": "message"} | message if wire.name == "responses" else message)
    return items


def tool(wire, parameters):
    named = {"name": "read", "description": "Read a file."}
    if wire.name == "messages":
        return named | {"input_schema": parameters}
    function = named | {"parameters": parameters}
    return {"type": "function"} | ({"function": function} if wire.name == "chat" else function)


def picture(wire, data=PIXEL):
    url = f"data:image/png;base64,{data}"
    return {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "responses": {"type": "input_image", "image_url": url},
        "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
    }[wire.name]


def text(wire, words):
    return {"type": "input_text" if wire.name == "responses" else "text", "text": words}


def messy_history(rng, steps, size=8):
    """Return a random history with flaws.

    Each text starts with `said` and a unique number, and each result names the file of its call, so that a
    test can trace them.
    """
    numbers = iter(range(10**6))

    def say():
        return f"said{next(numbers)}. {prose(rng, size)}"

    messages = [system(say()) for _ in range(rng.randrange(3))]
    messages += [assistant(say())] * (rng.random() < 0.2) + [user(say())]
    for _ in range(steps):
        messages += [assistant(rng.choice(["", say()])) for _ in range(rng.choice([0, 0, 1, 2]))]
        ids = rng.sample(
            ["call_0", "call_1", "abcdefghi", f"toolu_{next(numbers):020}"], rng.choice([0, 1, 1, 3])
        )
        paths = {call_id: f"file{next(numbers)}" for call_id in ids}
        calls = [call(call_id, "read", {"path": path}) for call_id, path in paths.items()]
        messages.append(calling(*calls, text=rng.choice([None, "", say()])) if calls else assistant(say()))
        messages += [result(call_id, f"{paths[call_id]} {say()}") for call_id in rng.sample(ids, len(ids))]
        messages += [rng.choice([user, user, system])(say()) for _ in range(rng.choice([not ids, 1, 2]))]
    return messages


class Turn(NamedTuple):
    role: str
    text: str = ""
    calls: tuple = ()
    """Each call's id and arguments."""
    answers: str = ""
    has_reasoning: bool = False


def read(items):
    """Return the turns that a chat template would be given for these items, in any of the APIs."""
    turns = []
    for item in items:
        blocks = item["content"] if isinstance(item.get("content"), list) else []
        kind, own = item.get("type"), _text(item.get("content"))
        if kind == "function_call_output" or item.get("role") == "tool":
            turns.append(
                Turn(
                    "tool",
                    own or _text(item.get("output")),
                    answers=item.get("call_id") or item["tool_call_id"],
                )
            )
        elif kind in ("function_call", "reasoning"):
            turn = turns.pop() if turns and turns[-1].role == "assistant" else Turn("assistant")
            calls = ((item["call_id"], item["arguments"]),) if kind == "function_call" else ()
            turns.append(
                turn._replace(calls=turn.calls + calls, has_reasoning=turn.has_reasoning or not calls)
            )
        else:
            results = [block for block in blocks if block["type"] == "tool_result"]
            turns += [Turn("tool", _text(each["content"]), answers=each["tool_use_id"]) for each in results]
            calls = [(each["id"], each["function"]["arguments"]) for each in item.get("tool_calls", ())]
            calls += [
                (each["id"], json.dumps(each["input"])) for each in blocks if each["type"] == "tool_use"
            ]
            thinks = "reasoning_content" in item or any(block["type"] == "thinking" for block in blocks)
            if item["role"] == "assistant" and turns[-1:] == [Turn("assistant", has_reasoning=True)] and kind:
                thinks = turns.pop().has_reasoning
            if own or not results:
                turns.append(Turn(item["role"], own, tuple(calls), has_reasoning=thinks))
    return turns


def _text(content):
    if isinstance(content, list):
        return "\n\n".join(block["text"] for block in content if block["type"].endswith("text"))
    return content or ""
