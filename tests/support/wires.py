"""The three APIs as they are on the wire, written here without the proxy's own dialects."""

import json
from contextlib import suppress
from dataclasses import dataclass

TEXT = "Hello there \u2028 wörld"
TASK = "Please fix the failing test"
SIGNATURE = "c2lnbmVk"
"""What a provider attaches to its thinking, and wants back."""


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
    thinking: str = ""
    calls: tuple = ()
    """Each is a tool's name and its arguments. Arguments that are a string go out as they are."""
    is_incomplete: bool = False
    """Responses gives this status to a reply that OpenAI cuts off. llama-server never does."""

    @property
    def has_text(self):
        """A reply that holds thinking or calls has no empty text beside them."""
        return bool(self.text) or not (self.thinking or self.calls)

    @property
    def numbered_calls(self):
        """Each call's id, name and the text of its arguments."""
        return [
            (f"call_{at}", name, given if isinstance(given, str) else json.dumps(given, ensure_ascii=False))
            for at, (name, given) in enumerate(self.calls)
        ]


@dataclass(frozen=True)
class Wire:
    """In every stream, the first event only opens it and the first four hold some text."""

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
        assert self.ending in answer.content or b"response.incomplete" in answer.content
        return "".join(map(self.text_of_event, events_in(answer.content)))

    def calls(self, answer):
        """The name and the parsed arguments of each call in a reply, which must be a whole one."""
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
        """The error in an answer's body or among its events."""
        is_stream = "event-stream" in answer.headers.get("content-type", "")
        bodies = events_in(answer.content) if is_stream else [answer.json()]
        return next((body["error"] for body in bodies if body.get("error")), None)

    def error_event(self, error):
        return sse({"error": error})


class Chat(Wire):
    name, path, history, cap, ending = "chat", "/v1/chat/completions", "messages", "max_tokens", b"[DONE]"

    def call(self, call_id, arguments):
        return {"role": "assistant", "content": None, "tool_calls": [self._call(call_id, "read", arguments)]}

    def result(self, call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def tool(self, name, schema):
        return {"type": "function", "function": {"name": name, "parameters": schema}}

    def reply(self, said):
        message = assistant(said.text if said.has_text else None)
        message |= {"reasoning_content": said.thinking} if said.thinking else {}
        message |= {"tool_calls": [self._call(*call) for call in said.numbered_calls]} if said.calls else {}
        choice = {"index": 0, "message": message, "finish_reason": self._reason(said)}
        return self._object("chat.completion", [choice]) | self._usage(said)

    def events(self, said, body=None):
        def chunk(delta, reason=None, **more):
            choice = {"index": 0, "delta": delta, "finish_reason": reason}
            return sse(self._object("chat.completion.chunk", [choice]) | more)

        timings = {"timings": {"cache_n": 0, "prompt_n": said.prompt, "predicted_n": said.written}}
        timings = timings if said.has_timings else {}
        events = [chunk(delta) for delta in self._deltas(said)]
        if said.prompt is not None and (body or {}).get("stream_options") == {"include_usage": True}:
            events.append(chunk({}, self._reason(said)))
            events.append(sse(self._object("chat.completion.chunk", []) | self._usage(said) | timings))
        else:
            events.append(chunk({}, self._reason(said), **timings))
        return [*events, b"data: [DONE]\n\n"]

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

    def _deltas(self, said):
        yield {"role": "assistant"}
        yield from ({"reasoning_content": piece} for piece in pieces(said.thinking))
        yield from ({"content": piece} for piece in pieces(said.text))
        for index, (call_id, name, arguments) in enumerate(said.numbered_calls):
            yield {"tool_calls": [{"index": index} | self._call(call_id, name, "")]}
            for piece in pieces(arguments):
                yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}

    def _call(self, call_id, name, arguments):
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}

    def _object(self, kind, choices):
        return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": "m", "choices": choices}

    def _reason(self, said):
        return "length" if said.cut_off else "tool_calls" if said.calls else "stop"

    def _usage(self, said):
        usage = {"prompt_tokens": said.prompt, "completion_tokens": said.written}
        return {} if said.prompt is None else {"usage": usage}


class Responses(Wire):
    name, path, history, cap = "responses", "/v1/responses", "input", "max_output_tokens"
    ending = b"response.completed"

    def call(self, call_id, arguments):
        return {"type": "function_call", "call_id": call_id, "name": "read", "arguments": arguments}

    def result(self, call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def tool(self, name, schema):
        return {"type": "function", "name": name, "parameters": schema}

    def reply(self, said):
        reply = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": "completed"}
        if said.is_incomplete:
            reply |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        usage = {"input_tokens": said.prompt, "output_tokens": said.written}
        reply["output"] = list(self._items(said))
        return reply if said.prompt is None else reply | {"usage": usage}

    def events(self, said, body=None):
        reply = self.reply(said)
        begun = self.reply(Said()) | {"status": "in_progress", "output": []}
        events = [("created", {"response": begun})]
        for index, item in enumerate(reply["output"]):
            events += [(kind, {"output_index": index} | fields) for kind, fields in self._item_events(item)]
        events.append((reply["status"], {"response": reply}))
        return [
            named(f"response.{kind}", sequence_number=at, **fields)
            for at, (kind, fields) in enumerate(events)
        ]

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

    def _items(self, said):
        if said.thinking:
            summary = [{"type": "summary_text", "text": said.thinking}]
            yield {"id": "rs_1", "type": "reasoning", "summary": summary, "encrypted_content": SIGNATURE}
        if said.has_text:
            message = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed"}
            yield message | {"content": [self._part(said.text)]}
        for call_id, name, arguments in said.numbered_calls:
            call = {"id": f"fc_{call_id}", "type": "function_call", "status": "completed"}
            yield call | {"call_id": call_id, "name": name, "arguments": arguments}

    def _item_events(self, item):
        place = {"item_id": item["id"]}
        if item["type"] == "function_call":
            yield "output_item.added", {"item": item | {"status": "in_progress", "arguments": ""}}
            for piece in pieces(item["arguments"]):
                yield "function_call_arguments.delta", place | {"delta": piece}
            yield "function_call_arguments.done", place | {name: item[name] for name in ("name", "arguments")}
        elif item["type"] == "reasoning":
            yield "output_item.added", {"item": {"id": item["id"], "type": "reasoning", "summary": []}}
            place |= {"summary_index": 0}
            yield from self._part_events(
                "reasoning_summary_part", "reasoning_summary_text", place, item["summary"][0]
            )
        else:
            yield "output_item.added", {"item": item | {"status": "in_progress", "content": []}}
            place |= {"content_index": 0}
            yield from self._part_events(
                "content_part", "output_text", place, item["content"][0], logprobs=[]
            )
        yield "output_item.done", {"item": item}

    def _part_events(self, part_kind, text_kind, place, part, **more):
        yield f"{part_kind}.added", place | {"part": part | {"text": ""}}
        for piece in pieces(part["text"]):
            yield f"{text_kind}.delta", place | {"delta": piece} | more
        yield f"{text_kind}.done", place | {"text": part["text"]} | more
        yield f"{part_kind}.done", place | {"part": part}

    def _part(self, text):
        return {"type": "output_text", "text": text, "annotations": []}


class Messages(Wire):
    name, path, history, cap, ending = "messages", "/v1/messages", "messages", "max_tokens", b"message_stop"

    def call(self, call_id, arguments):
        call = {"type": "tool_use", "id": call_id, "name": "read", "input": json.loads(arguments)}
        return {"role": "assistant", "content": [call]}

    def result(self, call_id, text):
        return user([{"type": "tool_result", "tool_use_id": call_id, "content": text}])

    def tool(self, name, schema):
        return {"name": name, "input_schema": schema}

    def reply(self, said):
        reply = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m"}
        reply |= {"content": [block for block, _, _ in self._blocks(said)], "stop_reason": self._reason(said)}
        return reply if said.prompt is None else reply | {"usage": self._usage(said)}

    def events(self, said, body=None):
        events = [named("message_start", message=self.reply(said) | {"content": [], "stop_reason": None})]
        for index, (block, emptied, deltas) in enumerate(self._blocks(said)):
            events.append(named("content_block_start", index=index, content_block=block | emptied))
            events += [named("content_block_delta", index=index, delta=delta) for delta in deltas]
            events.append(named("content_block_stop", index=index))
        written = {} if said.prompt is None else {"usage": {"output_tokens": said.written}}
        ending = named("message_delta", delta={"stop_reason": self._reason(said)}, **written)
        return [*events, ending, named("message_stop")]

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

    def _blocks(self, said):
        """Each block, the fields that are empty when a stream starts it, and the deltas that fill them."""
        if said.thinking:
            block = {"type": "thinking", "thinking": said.thinking, "signature": SIGNATURE}
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(said.thinking)]
            deltas.append({"type": "signature_delta", "signature": SIGNATURE})
            yield block, {"thinking": "", "signature": ""}, deltas
        if said.has_text:
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(said.text)]
            yield {"type": "text", "text": said.text}, {"text": ""}, deltas
        for call_id, name, arguments in said.numbered_calls:
            block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
            with suppress(ValueError):  # Half a call has no input in a whole reply.
                block["input"] = json.loads(arguments)
            deltas = [
                {"type": "input_json_delta", "partial_json": piece} for piece in ["", *pieces(arguments)]
            ]
            yield block, {"input": {}}, deltas

    def _reason(self, said):
        return "max_tokens" if said.cut_off else "tool_use" if said.calls else "end_turn"

    def _usage(self, said):
        cached = said.prompt // 2 if type(said.prompt) is int else 0
        fresh = said.prompt - cached if cached else said.prompt
        return {"input_tokens": fresh, "cache_read_input_tokens": cached, "output_tokens": said.written}


WHOLE = [kind(streams=False) for kind in (Chat, Responses, Messages)]
STREAMED = [kind(streams=True) for kind in (Chat, Responses, Messages)]
CHAT, RESPONSES, MESSAGES = WHOLE
CHAT_STREAM, RESPONSES_STREAM, MESSAGES_STREAM = STREAMED
