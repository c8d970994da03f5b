"""Fuzzes the diagnosis of errors.

It must take any answer, propose only rules that are safe and change the request, and keep no prompt text.
"""

import json
import time
from copy import deepcopy
from typing import Any

from lab.fuzz import histories
from lab.fuzz.draw import Draw
from lab.wire import Json
from proxy.dialects import DIALECTS, Dialect
from proxy.recovery.diagnosis import CapTooLarge, Overflow, RejectedParameters, diagnose, message_of

_SECRET = "the heron keeps its password under the third stone"
_MOST_SECONDS = 1
_ESSENTIAL = ("model", "stream", "tool_choice", "response_format", "n", "stop", "provider")
_OPTIONS: Json = {
    "stream": True,
    "tool_choice": "auto",
    "response_format": {"type": "json_object"},
    "n": 2,
    "stop": ["x"],
    "provider": {"zdr": True},
    "temperature": 0.2,
    "top_k": 4,
    "logprobs": True,
    "reasoning_effort": "high",
    "chat_template_kwargs": {"reasoning_effort": "max"},
    "user": _SECRET,
    "max_completion_tokens": 9000,
    "stream_options": {"include_usage": True},
}
_FIELDS = (*_OPTIONS, "max_tokens", "model", "messages", "messages[2].reasoning_content", "tools.0.type", "")
_NUMBERS = (
    "8192",
    "0",
    "-1",
    "1",
    "131,072",
    "32k",
    "1.5",
    "1e9",
    "٣٢",
    "²",
    "9" * 30,
    "9" * 5000,
    "1,,2",
    "",
)
_WORDINGS = (
    "This model's maximum context length is # tokens. However, you requested # tokens "
    "(# in the messages, # in the completion).",
    "request (# tokens) exceeds the available context size (# tokens), try increasing it",
    "prompt is too long: # tokens > # maximum",
    "input length and `@` exceed context limit: # + # > #",
    "@ is too large: #. This model supports at most # completion tokens",
    "Range of @ should be [#, #]",
    "Unsupported parameter: '@' is not supported with this model. Use '@' instead.",
    "Unsupported value: '@' does not support # with this model. Only the default (#) value is supported.",
    "Unrecognized request arguments supplied: @, @",
    "@ is not supported with @ + @",
    "@: Extra inputs are not permitted",
    "@ must be set to false for non-streaming calls",
    "Failed to parse tool call arguments as JSON",
    "An assistant message with 'tool_calls' must be followed by tool messages",
    "Context size has been exceeded.",
    "Rate limit reached: # tokens per min",
    f"Invalid input: {_SECRET}",
)


def check(draw: Draw) -> None:
    dialect = draw.pick(DIALECTS)
    messages = [*histories.opening(draw), *histories.step(draw), {"role": "user", "content": _SECRET}]
    sent = histories.body_of(dialect, messages)
    sent |= {name: draw.value() if draw.one_in(8) else _OPTIONS[name] for name in _OPTIONS if draw.one_in(2)}
    status, payload = draw.pick((400, 200, 401, 413, 422, 429, 500, 503)), _payload(draw)
    before, began = deepcopy(sent), time.process_time()
    diagnosis = diagnose(status, payload, sent, dialect.fields)
    assert time.process_time() - began < _MOST_SECONDS, "it took long enough to stall other streams"
    assert isinstance(message_of(payload), str)
    assert sent == before, "the request was changed"
    assert _SECRET not in repr(diagnosis), "the diagnosis holds prompt text"
    assert status not in (401, 429) or diagnosis is None, "an error about the account was diagnosed"
    if isinstance(diagnosis, Overflow | CapTooLarge):
        sizes = [size for name, size in vars(diagnosis).items() if name != "is_input_limit"]
        assert all(size is None or (type(size) is int and 0 < size < 1 << 40) for size in sizes), diagnosis
    if isinstance(diagnosis, RejectedParameters):
        _check_rules(diagnosis, sent, dialect)


def _check_rules(diagnosis: RejectedParameters, sent: Json, dialect: Dialect) -> None:
    assert diagnosis.rules, "a cure with no rule"
    for rule in diagnosis.rules:
        cured = rule.apply(sent)
        assert cured != sent, f"{rule} changes nothing"
        assert all(cured.get(name) == sent.get(name) for name in _ESSENTIAL), f"{rule} drops an essential"
        assert len(dialect.items(cured)) == len(dialect.items(sent)), f"{rule} drops a message"
        assert any("max_" in name for name in cured), f"{rule} drops the cap"


def _message(draw: Draw) -> str:
    words = " ".join(draw.pick(_WORDINGS) for _ in range(1 + draw.below(2))).split(" ")
    for _ in range(draw.below(3)):
        at = draw.below(len(words))
        words[at] = draw.pick((draw.text(), draw.pick(words), ""))
    if draw.one_in(32):  # a long run is what makes a pattern backtrack
        at = draw.below(len(words))
        words[at] = (words[at] + draw.pick((" ", ""))) * 3000
    fillings = {"#": _NUMBERS, "@": _FIELDS}
    text = "".join(draw.pick(fillings[char]) if char in fillings else char for char in " ".join(words))
    return text[:100_000]


def _payload(draw: Draw) -> bytes:
    error: Any = {"message": _message(draw), "param": draw.pick(_FIELDS)}
    error["code"] = draw.pick(
        (None, 400, "context_length_exceeded", "unsupported_parameter", "unknown_parameter")
    )
    if draw.one_in(3):
        error |= {
            "type": "exceed_context_size_error",
            "n_ctx": draw.value(0),
            "n_prompt_tokens": draw.value(0),
        }
    location = ["body", *draw.pick(_FIELDS).split(".")]
    body = draw.pick(
        (
            {"error": error},
            [{"error": error}],
            {
                "error": {
                    "message": "Provider returned error",
                    "metadata": {"raw": json.dumps({"error": error})},
                }
            },
            {
                "detail": [
                    {"type": "extra_forbidden", "loc": location, "msg": error["message"], "input": _SECRET}
                ]
            },
            {"message": f"Error code: 400 - {error!r}"},
        )
    )
    for _ in range(draw.below(3)):
        draw.damage(body)
    data = json.dumps(body).encode()
    if draw.one_in(4):
        return draw.pick(
            (data[: draw.below(len(data))], b"<html>%b</html>" % data, b"[" * 5000, draw.raw(64))
        )
    return data
