"""The three APIs as they are on the wire, written here without the proxy's own dialects."""

import json
from dataclasses import dataclass

TEXT = "Hello there \u2028 wörld"
TASK = "Please fix the failing test"


def sse(data, name=None):
    label = f"event: {name}\n" if name else ""
    return f"{label}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def named(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def events_in(stream):
    lines = (line for line in stream.splitlines() if line.startswith(b"data: {"))
    return [json.loads(line[6:]) for line in lines]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def words(count):
    return " ".join(["word"] * count)


def pieces(text):
    return [text[start : start + 6] for start in range(0, len(text), 6)]


@dataclass(frozen=True)
class Said:
    """What a reply holds. With no `prompt` it reports no usage."""

    text: str = TEXT
    prompt: object = None
    written: int = 4
    cut_off: bool = False
    has_timings: bool = False
    """As llama-server adds them to a chat stream's last chunk."""


@dataclass(frozen=True)
class Wire:
    """In every stream, the first event only opens it and the third is past the first content."""

    streams: bool

    def __str__(self):
        return f"{self.name}-{'stream' if self.streams else 'whole'}"

    def body(self, history=None, *, cap=None, **fields):
        body = {"model": "m", self.history: [user(TASK)] if history is None else history}
        return body | ({"stream": True} if self.streams else {}) | ({self.cap: cap} if cap else {}) | fields

    def work(self, steps, size=200):
        """A task, and so many tool calls with results of `size` tokens."""
        history = [user(TASK)]
        for step in range(steps):
            call_id = f"call{step:05}"
            history += [self.call(call_id, json.dumps({"path": f"src/file{step}.py"}))]
            history += [self.result(call_id, f"result {step} {words(size)}")]
        return history

    def text(self, answer):
        """The text of a reply, which must be a whole one."""
        assert answer.status_code == 200, answer.text
        assert self.error(answer) is None, answer.text
        if not self.streams:
            return self.text_of_reply(answer.json())
        assert self.ending in answer.content
        return "".join(map(self.text_of_event, events_in(answer.content)))

    def error(self, answer):
        """The error in an answer's body or among its events."""
        is_stream = "event-stream" in answer.headers.get("content-type", "")
        bodies = events_in(answer.content) if is_stream else [answer.json()]
        return next((body["error"] for body in bodies if body.get("error")), None)

    def error_event(self, error):
        return sse({"error": error})


class Chat(Wire):
    name, path, history, cap, ending = "chat", "/v1/chat/completions", "messages", "max_tokens", b"[DONE]"

    def call(self, call_id, arguments):
        call = {"id": call_id, "type": "function", "function": {"name": "read", "arguments": arguments}}
        return {"role": "assistant", "content": None, "tool_calls": [call]}

    def result(self, call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def reply(self, said):
        choice = {"index": 0, "message": assistant(said.text), "finish_reason": self._reason(said)}
        return self._object("chat.completion", [choice]) | self._usage(said)

    def events(self, said, body=None):
        def chunk(delta, reason=None, **more):
            choice = {"index": 0, "delta": delta, "finish_reason": reason}
            return sse(self._object("chat.completion.chunk", [choice]) | more)

        timings = {"timings": {"cache_n": 0, "prompt_n": said.prompt, "predicted_n": said.written}}
        timings = timings if said.has_timings else {}
        events = [chunk({"role": "assistant"}), *(chunk({"content": piece}) for piece in pieces(said.text))]
        if said.prompt is not None and (body or {}).get("stream_options") == {"include_usage": True}:
            events.append(chunk({}, self._reason(said)))
            events.append(sse(self._object("chat.completion.chunk", []) | self._usage(said) | timings))
        else:
            events.append(chunk({}, self._reason(said), **timings))
        return [*events, b"data: [DONE]\n\n"]

    def text_of_reply(self, reply):
        return reply["choices"][0]["message"]["content"]

    def text_of_event(self, event):
        return "".join(choice["delta"].get("content", "") for choice in event["choices"])

    def _object(self, kind, choices):
        return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": "m", "choices": choices}

    def _reason(self, said):
        return "length" if said.cut_off else "stop"

    def _usage(self, said):
        usage = {"prompt_tokens": said.prompt, "completion_tokens": said.written}
        return {} if said.prompt is None else {"usage": usage}


class Responses(Wire):
    """As llama-server speaks it: a reply that is cut off is `completed` too."""

    name, path, history, cap = "responses", "/v1/responses", "input", "max_output_tokens"
    ending = b"response.completed"

    def call(self, call_id, arguments):
        return {"type": "function_call", "call_id": call_id, "name": "read", "arguments": arguments}

    def result(self, call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def reply(self, said):
        reply = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": "completed"}
        usage = {"input_tokens": said.prompt, "output_tokens": said.written}
        reply["output"] = [self._item([self._part(said.text)])]
        return reply if said.prompt is None else reply | {"usage": usage}

    def events(self, said, body=None):
        place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
        deltas = [{"delta": piece, "logprobs": []} for piece in pieces(said.text)]
        begun = self.reply(Said()) | {"status": "in_progress", "output": []}
        events = [
            ("response.created", {"response": begun}),
            ("response.output_item.added", {"output_index": 0, "item": self._item([])}),
            ("response.content_part.added", place | {"part": self._part("")}),
            *(("response.output_text.delta", place | delta) for delta in deltas),
            ("response.completed", {"response": self.reply(said)}),
        ]
        return [named(kind, sequence_number=at, **fields) for at, (kind, fields) in enumerate(events)]

    def text_of_reply(self, reply):
        return reply["output"][0]["content"][0]["text"]

    def text_of_event(self, event):
        return event.get("delta", "")

    def _item(self, content):
        return {"id": "msg_1", "type": "message", "role": "assistant", "content": content}

    def _part(self, text):
        return {"type": "output_text", "text": text, "annotations": []}


class Messages(Wire):
    name, path, history, cap, ending = "messages", "/v1/messages", "messages", "max_tokens", b"message_stop"

    def call(self, call_id, arguments):
        call = {"type": "tool_use", "id": call_id, "name": "read", "input": json.loads(arguments)}
        return {"role": "assistant", "content": [call]}

    def result(self, call_id, text):
        return user([{"type": "tool_result", "tool_use_id": call_id, "content": text}])

    def reply(self, said):
        reply = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m"}
        reply |= {"content": [{"type": "text", "text": said.text}], "stop_reason": self._reason(said)}
        return reply if said.prompt is None else reply | {"usage": self._usage(said)}

    def events(self, said, body=None):
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(said.text)]
        written = {} if said.prompt is None else {"usage": {"output_tokens": said.written}}
        return [
            named("message_start", message=self.reply(said) | {"content": [], "stop_reason": None}),
            named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
            *(named("content_block_delta", index=0, delta=delta) for delta in deltas),
            named("content_block_stop", index=0),
            named("message_delta", delta={"stop_reason": self._reason(said)}, **written),
            named("message_stop"),
        ]

    def error_event(self, error):
        return named("error", error=error)

    def text_of_reply(self, reply):
        return reply["content"][0]["text"]

    def text_of_event(self, event):
        return event.get("delta", {}).get("text", "")

    def _reason(self, said):
        return "max_tokens" if said.cut_off else "end_turn"

    def _usage(self, said):
        cached = said.prompt // 2 if type(said.prompt) is int else 0
        fresh = said.prompt - cached if cached else said.prompt
        return {"input_tokens": fresh, "cache_read_input_tokens": cached, "output_tokens": said.written}


WHOLE = [kind(streams=False) for kind in (Chat, Responses, Messages)]
STREAMED = [kind(streams=True) for kind in (Chat, Responses, Messages)]
CHAT, RESPONSES, MESSAGES = WHOLE
CHAT_STREAM, RESPONSES_STREAM, MESSAGES_STREAM = STREAMED
