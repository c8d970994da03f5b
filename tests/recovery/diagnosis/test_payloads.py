"""Any bytes can be diagnosed, quickly, and have a message."""

import json
import time
from typing import Any

import pytest

from proxy.param_filter import Fields
from proxy.recovery.diagnosis import BrokenArguments, Loading, Overflow, diagnose, message_of

CHAT = Fields(("max_completion_tokens", "max_tokens"), "messages")
SENT = {"messages": [{"role": "user", "content": "a: 'b c' " * 100_000}], "seed": 1, "max_tokens": 500}
TOO_LONG = "prompt is too long: 5000 tokens > 4000 maximum"


def error(message: str, **more: Any) -> bytes:
    return json.dumps({"error": {"message": message, **more}}).encode()


@pytest.mark.parametrize(
    "event",
    [
        {"type": "error", "error": {"type": "invalid_request_error", "message": TOO_LONG}},
        {"type": "error", "code": "context_length_exceeded", "message": TOO_LONG, "param": "input"},
        {"type": "response.failed", "response": {"error": {"message": TOO_LONG}, "output": []}},
    ],
)
def test_each_dialects_error_event_is_read(event: dict[str, Any]) -> None:
    assert diagnose(200, json.dumps(event).encode(), SENT, CHAT) == Overflow(4000, 5000)


def test_cut_off_json_is_read_as_far_as_it_goes() -> None:
    assert diagnose(400, error(TOO_LONG, type="invalid_request_error")[:-12], SENT, CHAT) == Overflow(
        4000, 5000
    )


def test_structured_sizes_come_before_the_wording() -> None:
    payload = error(TOO_LONG, type="exceed_context_size_error", n_ctx=256, n_prompt_tokens=300)
    assert diagnose(400, payload, SENT, CHAT) == Overflow(256, 300)


def test_a_rate_limit_inside_a_200_is_passed_on() -> None:
    assert diagnose(200, error(TOO_LONG, code=429), SENT, CHAT) is None


def test_a_loading_model_is_told_from_one_that_failed_to_load() -> None:
    assert diagnose(503, error("Loading model", type="unavailable_error"), SENT, CHAT) == Loading()
    assert diagnose(500, error("error loading model: no such file"), SENT, CHAT) is None


@pytest.mark.parametrize(
    "payload",
    [
        error("Failed to call a function.", failed_generation=TOO_LONG),
        error(f"Failed to parse input at pos 0: {error(TOO_LONG, code='context_length_exceeded').decode()}"),
        error(
            f"[{{'type': 'missing', 'loc': ('body',), 'msg': 'No', 'input': {{'content': '{TOO_LONG}'}}}}]"
        ),
        json.dumps({"detail": [{"loc": ["body"], "msg": "No", "input": {"message": TOO_LONG}}]}).encode(),
    ],
)
def test_a_marked_echo_is_not_read_even_if_it_is_not_from_the_prompt(payload: bytes) -> None:
    assert diagnose(400, payload, SENT, CHAT) is None


def test_broken_arguments_are_not_read_for_what_they_say() -> None:
    payload = error(f"Failed to parse tool call arguments as JSON: last read: '\"rate limit. {TOO_LONG}'")
    assert diagnose(500, payload, SENT, CHAT) == BrokenArguments()


HOSTILE = {
    "empty": b"",
    "binary": bytes(range(256)) * 4000,
    "nested lists": b"[" * 1_000_000,
    "nested objects": b'{"error":' * 100_000 + b"1" + b"}" * 100_000,
    "many errors": json.dumps([{"message": f"'seed' {n} is not supported"} for n in range(50_000)]).encode(),
    "long number": b'{"error":{"n_ctx":' + b"9" * 100_000 + b"}}",
    "wrong types": b'{"error":{"message":[null,1.5,{}],"code":[],"param":{},"loc":3,"n_ctx":true}}',
    "half a character": b'{"error":"\\ud83d"}',
    "huge": error("x" * 20_000_000),
    **{
        f"repeated {piece!r}": error(piece * (300_000 // len(piece)))
        for piece in [
            *(
                "a",
                " ",
                "'",
                "\\",
                "1,",
                "a.",
                "<",
                '{"',
                "a: 'b c' ",
                ", 'input': ",
                "'loc': (",
                "in source:\n",
            ),
            *("max_tokens ", "prompt input ", "tool_call arguments ", "only not ", "seed unknown ", "no "),
        ]
    },
}


def seconds_to_diagnose(payload: bytes) -> float:
    started = time.thread_time()
    diagnose(400, payload, SENT, CHAT)
    assert len(message_of(payload).encode().decode()) <= 500
    return time.thread_time() - started


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_bytes_cost_about_as_much_as_long_prose(name: str) -> None:
    """A pattern that backtracks would cost thousands of times as much, on a slow machine or a quick one."""
    prose = error("The value that you sent is not one that we take. " * 6000)
    assert seconds_to_diagnose(HOSTILE[name]) < 50 * seconds_to_diagnose(prose)


def test_a_deeply_nested_request_is_no_obstacle() -> None:
    nested: Any = "\ud83d"
    for _ in range(5000):
        nested = {"a": [nested]}
    payload = error("Unsupported value: 'metadata' is not valid JSON")

    assert diagnose(400, payload, {"metadata": nested}, CHAT) is not None


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (error("No such\nmodel"), "No such model"),
        (error("Provider error", metadata={"raw": error("No key").decode()}), "No key; Provider error"),
        (b'{"detail":[{"loc":["body","n"],"msg":"Too large","input":9}]}', "body.n: Too large"),
        (b"<html><head><title>502 Bad Gateway</title></head><body>nginx</body></html>", "502 Bad Gateway"),
        (b"upstream connect error", "upstream connect error"),
        (b'{"ok":false}', '{"ok":false}'),
    ],
)
def test_message_of(payload: bytes, message: str) -> None:
    assert message_of(payload) == message
