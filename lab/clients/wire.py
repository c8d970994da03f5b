"""A scripted reply in each dialect, whole and streamed, shaped as llama-server shapes its own.

Each writer starts from the real server's one-token answer, so the ids and the usage are real.
"""

import json
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lab.clients.task import Json, Reply


@dataclass(frozen=True)
class Dialect:
    cap: str
    """The field that caps a reply."""
    whole: Callable[[Json, Reply], Json]
    """From the real answer and the reply that takes its place."""
    events: Callable[[Json, Json], Iterator[str]]
    """From the request and the whole answer."""


def prompt_tokens(answer: Json) -> tuple[int, int]:
    """The size of the prompt that the real server took or refused, and how much of it was not cached."""
    match answer:
        case {"usage": {"prompt_tokens": size, "prompt_tokens_details": {"cached_tokens": cached}}}:
            return size, size - cached
        case {"usage": {"input_tokens": size, "input_tokens_details": {"cached_tokens": cached}}}:
            return size, size - cached
        case {"usage": {"input_tokens": fresh, "cache_read_input_tokens": cached}}:
            return fresh + cached, fresh
        case {"error": {"n_prompt_tokens": size}}:
            return size, 0
    return 0, 0


def _new_id() -> str:
    return secrets.token_hex(16)


def _data(payload: Json) -> str:
    return f"data: {json.dumps(payload)}\n\n"


def _event(kind: str, **fields: object) -> str:
    return f"event: {kind}\n{_data({'type': kind, **fields})}"


def _chat(real: Json, reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text}
    if reply.call:
        function = {"name": reply.call.name, "arguments": json.dumps(reply.call.arguments)}
        message["tool_calls"] = [{"id": _new_id(), "type": "function", "function": function}]
    finish = "tool_calls" if reply.call else "stop"
    return real | {"choices": [{"index": 0, "message": message, "finish_reason": finish}]}


def _chat_events(request: Json, answer: Json) -> Iterator[str]:
    head = {key: answer[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    choice = answer["choices"][0]

    def chunk(delta: Json, finish: str | None = None) -> Json:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    chunks = [chunk({"role": "assistant", "content": None}), chunk({"content": choice["message"]["content"]})]
    chunks += [
        chunk({"tool_calls": [call | {"index": 0}]}) for call in choice["message"].get("tool_calls", [])
    ]
    chunks.append(chunk({}, choice["finish_reason"]))
    if (request.get("stream_options") or {}).get("include_usage"):
        chunks.append(head | {"choices": [], "usage": answer["usage"]})
    chunks[-1]["timings"] = answer["timings"]
    yield from map(_data, chunks)
    yield "data: [DONE]\n\n"


def _responses(real: Json, reply: Reply) -> Json:
    text = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
    items: list[Json] = [
        {"type": "message", "id": f"msg_{_new_id()}", "role": "assistant", "content": [text]}
    ]
    if reply.call:
        call = {"name": reply.call.name, "arguments": json.dumps(reply.call.arguments)}
        items.append({"type": "function_call", "call_id": f"fc_{_new_id()}", **call})
    return real | {"output": [item | {"status": "completed"} for item in items]}


def _responses_events(_: Json, answer: Json) -> Iterator[str]:
    opening = {"id": answer["id"], "object": "response", "status": "in_progress"}
    yield _event("response.created", response=opening)
    yield _event("response.in_progress", response=opening)
    for item in answer["output"]:
        begun = item | {"status": "in_progress"}
        if item["type"] == "message":
            yield _event("response.output_item.added", item=begun | {"content": []})
            yield _event("response.output_text.delta", item_id=item["id"], delta=item["content"][0]["text"])
        else:
            yield _event("response.output_item.added", item=begun | {"arguments": ""})
            yield _event(
                "response.function_call_arguments.delta", item_id=item["call_id"], delta=item["arguments"]
            )
        yield _event("response.output_item.done", item=item)
    yield _event("response.completed", response=answer)


def _messages(real: Json, reply: Reply) -> Json:
    blocks: list[Json] = [{"type": "text", "text": reply.text}]
    if reply.call:
        blocks.append(
            {"type": "tool_use", "id": _new_id(), "name": reply.call.name, "input": reply.call.arguments}
        )
    return real | {"content": blocks, "stop_reason": "tool_use" if reply.call else "end_turn"}


def _messages_events(_: Json, answer: Json) -> Iterator[str]:
    usage = answer["usage"]
    opening: Json = answer | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    yield _event("message_start", message=opening)
    for index, block in enumerate(answer["content"]):
        if block["type"] == "text":
            begun, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            begun = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield _event("content_block_start", index=index, content_block=begun)
        yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    ending = {"stop_reason": answer["stop_reason"], "stop_sequence": None}
    yield _event("message_delta", delta=ending, usage={"output_tokens": usage["output_tokens"]})
    yield _event("message_stop")


DIALECTS = {
    "/v1/chat/completions": Dialect("n_predict", _chat, _chat_events),
    "/v1/responses": Dialect("max_output_tokens", _responses, _responses_events),
    "/v1/messages": Dialect("max_tokens", _messages, _messages_events),
}
