"""Writes replies in OpenAI's chat completions API."""

from collections.abc import Iterable, Iterator

from lab.wire.writer import Json, Said, Writer


class ChatWriter(Writer):
    name = "chat"
    path = "/v1/chat/completions"

    def reply(self, said: Said) -> Json:
        message: Json = {"role": "assistant", "content": said.text if said.has_text else None}
        if said.thinking:
            message["reasoning_content"] = said.thinking
        if said.calls:
            message["tool_calls"] = [tool_call(*call) for call in said.numbered_calls]
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(said)}
        return _envelope(said, "chat.completion", [choice]) | _usage(said)

    def events(self, said: Said, *, include_usage: bool = True) -> list[Json]:
        events = [_chunk(said, delta) for delta in _deltas(said)]
        events.append(_chunk(said, {}, _finish_reason(said)))
        if include_usage and said.prompt is not None:
            events.append(_envelope(said, "chat.completion.chunk", []) | _usage(said))
        if said.has_timings:
            events[-1]["timings"] = timings(said)
        return events

    def frames(self, events: Iterable[Json]) -> list[bytes]:
        return [*super().frames(events), b"data: [DONE]\n\n"]


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def timings(said: Said) -> Json:
    """Return the token counts that llama-server reports in its `timings` field."""
    read = said.prompt - said.cached if said.prompt and said.cached else said.prompt
    return {"cache_n": said.cached or 0, "prompt_n": read, "predicted_n": said.written}


def _deltas(said: Said) -> Iterator[Json]:
    yield {"role": "assistant"}
    if said.thinking:
        yield from ({"reasoning_content": piece} for piece in said.split(said.thinking))
    yield from ({"content": piece} for piece in said.split(said.text))
    for index, (call_id, name, arguments) in enumerate(said.numbered_calls):
        yield {"tool_calls": [{"index": index} | tool_call(call_id, name, "")]}
        for piece in said.split(arguments):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _chunk(said: Said, delta: Json, finish_reason: str | None = None) -> Json:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return _envelope(said, "chat.completion.chunk", [choice])


def _envelope(said: Said, kind: str, choices: list[Json]) -> Json:
    reply_id = f"chatcmpl-1{said.id_suffix}"
    return {"id": reply_id, "object": kind, "created": 1, "model": said.model, "choices": choices}


def _finish_reason(said: Said) -> str:
    if said.cut_off:
        return "length"
    return "tool_calls" if said.calls else "stop"


def _usage(said: Said) -> Json:
    if said.prompt is None:
        return {}
    usage: Json = {"prompt_tokens": said.prompt, "completion_tokens": said.written}
    if said.cached is not None:
        usage["total_tokens"] = said.prompt + said.written
        usage["prompt_tokens_details"] = {"cached_tokens": said.cached}
    return {"usage": usage}
