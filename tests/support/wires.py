"""The three APIs as a test's client uses them: it builds a request, and reads the answer.

The replies of the mock upstream come from the writers in `lab.wire`. Nothing here uses the proxy's own
dialects, which these tests judge.
"""

import json
from dataclasses import dataclass, replace

import lab.wire
from lab.wire import sse
from lab.wire.chat import tool_call

TEXT = "Hello there \u2028 wörld"
TASK = "Please fix the failing test"


def named(kind, **fields):
    """Frame an event of this type, as Responses and Messages send it."""
    return sse({"type": kind, **fields})


def events_in(stream):
    lines = (line for line in stream.splitlines() if line.startswith(b"data: {"))
    return [json.loads(line[6:]) for line in lines]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def words(count):
    return " ".join(["word"] * count)


@dataclass(frozen=True)
class Said(lab.wire.Said):
    """What a reply holds. Its text is `TEXT` unless a test gives another."""

    text: str = TEXT


@dataclass(frozen=True)
class Wire:
    """One API, either streamed or not. A subclass names its path and its fields for history and cap."""

    streams: bool

    def __str__(self):
        return f"{self.name}-{'stream' if self.streams else 'whole'}"

    def body(self, history=None, *, cap=None, **fields):
        body = {"model": "m", self.history: [user(TASK)] if history is None else history}
        return body | ({"stream": True} if self.streams else {}) | ({self.cap: cap} if cap else {}) | fields

    def work(self, steps, size=200):
        """Return a history of the task and `steps` tool calls, each with a result of about `size` tokens."""
        history = [user(TASK)]
        for step in range(steps):
            call_id = f"call{step:05}"
            history += [self.call(call_id, json.dumps({"path": f"src/file{step}.py"}))]
            history += [self.result(call_id, f"result {step} {words(size)}")]
        return history

    def reply(self, said):
        """Return the body of a reply that is not streamed."""
        return lab.wire.WRITERS[self.name].reply(self._with_cache(said))

    def events(self, said, body=None):
        """Return the bytes of each event in a stream that answers the request `body`.

        In every API, the first event only opens the stream, and the first four include some of the text.
        """
        writer = lab.wire.WRITERS[self.name]
        include_usage = (body or {}).get("stream_options") == {"include_usage": True}
        return writer.frames(writer.events(self._with_cache(said), include_usage=include_usage))

    def text(self, answer):
        """Return the text of a reply, and assert that the reply is complete."""
        assert answer.status_code == 200, answer.text
        assert self.error(answer) is None, answer.text
        if not self.streams:
            return self.text_of_reply(answer.json())
        assert self.ending in answer.content or b"response.incomplete" in answer.content
        return "".join(map(self.text_of_event, events_in(answer.content)))

    def calls(self, answer):
        """Return each call's name and parsed arguments, and assert that the reply is complete."""
        self.text(answer)
        if not self.streams:
            return self.calls_of_reply(answer.json())
        calls = {}
        for event in events_in(answer.content):
            for place, name, piece in self.calls_of_event(event):
                earlier_name, arguments = calls.get(place, (None, ""))
                calls[place] = (earlier_name or name, arguments + piece)
        return [(name, json.loads(arguments or "{}")) for name, arguments in calls.values()]

    def error(self, answer):
        """Return the error in an answer's body or among its events, or None."""
        is_stream = "event-stream" in answer.headers.get("content-type", "")
        bodies = events_in(answer.content) if is_stream else [answer.json()]
        return next((body["error"] for body in bodies if body.get("error")), None)

    def error_event(self, error):
        return sse({"error": error})

    def _with_cache(self, said):
        return said


class Chat(Wire):
    name, path, history, cap, ending = "chat", "/v1/chat/completions", "messages", "max_tokens", b"[DONE]"

    def call(self, call_id, arguments):
        return {"role": "assistant", "content": None, "tool_calls": [tool_call(call_id, "read", arguments)]}

    def result(self, call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def tool(self, name, schema):
        return {"type": "function", "function": {"name": name, "parameters": schema}}

    def text_of_reply(self, reply):
        return reply["choices"][0]["message"]["content"] or ""

    def text_of_event(self, event):
        return "".join(choice["delta"].get("content") or "" for choice in event["choices"])

    def calls_of_reply(self, reply):
        functions = [call["function"] for call in reply["choices"][0]["message"].get("tool_calls", [])]
        return [(function["name"], json.loads(function["arguments"])) for function in functions]

    def calls_of_event(self, event):
        for choice in event["choices"]:
            for call in choice["delta"].get("tool_calls", []):
                yield call["index"], call["function"].get("name"), call["function"].get("arguments", "")


class Responses(Wire):
    name, path, history, cap = "responses", "/v1/responses", "input", "max_output_tokens"
    ending = b"response.completed"

    def call(self, call_id, arguments):
        return {"type": "function_call", "call_id": call_id, "name": "read", "arguments": arguments}

    def result(self, call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def tool(self, name, schema):
        return {"type": "function", "name": name, "parameters": schema}

    def text_of_reply(self, reply):
        messages = (item for item in reply["output"] if item["type"] == "message")
        return "".join(part["text"] for message in messages for part in message["content"])

    def text_of_event(self, event):
        return event["delta"] if event["type"] == "response.output_text.delta" else ""

    def calls_of_reply(self, reply):
        calls = (item for item in reply["output"] if item["type"] == "function_call")
        return [(call["name"], json.loads(call["arguments"])) for call in calls]

    def calls_of_event(self, event):
        if event["type"] == "response.output_item.added" and event["item"]["type"] == "function_call":
            yield event["output_index"], event["item"]["name"], event["item"]["arguments"]
        elif event["type"] == "response.function_call_arguments.delta":
            yield event["output_index"], None, event["delta"]


class Messages(Wire):
    name, path, history, cap, ending = "messages", "/v1/messages", "messages", "max_tokens", b"message_stop"

    def call(self, call_id, arguments):
        call = {"type": "tool_use", "id": call_id, "name": "read", "input": json.loads(arguments)}
        return {"role": "assistant", "content": [call]}

    def result(self, call_id, text):
        return user([{"type": "tool_result", "tool_use_id": call_id, "content": text}])

    def tool(self, name, schema):
        return {"name": name, "input_schema": schema}

    def error_event(self, error):
        return named("error", error=error)

    def text_of_reply(self, reply):
        return "".join(block["text"] for block in reply["content"] if block["type"] == "text")

    def text_of_event(self, event):
        return event.get("delta", {}).get("text", "")

    def calls_of_reply(self, reply):
        return [(block["name"], block["input"]) for block in reply["content"] if block["type"] == "tool_use"]

    def calls_of_event(self, event):
        if event.get("content_block", {}).get("type") == "tool_use":
            yield event["index"], event["content_block"]["name"], ""
        elif "partial_json" in event.get("delta", {}):
            yield event["index"], None, event["delta"]["partial_json"]

    def _with_cache(self, said):
        """Report half of the prompt as cached, so that reading only `input_tokens` fails a test."""
        return replace(said, cached=said.prompt // 2) if type(said.prompt) is int else said


WHOLE = [kind(streams=False) for kind in (Chat, Responses, Messages)]
STREAMED = [kind(streams=True) for kind in (Chat, Responses, Messages)]
CHAT, RESPONSES, MESSAGES = WHOLE
CHAT_STREAM, RESPONSES_STREAM, MESSAGES_STREAM = STREAMED
