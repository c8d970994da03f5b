"""Every known wording gets its diagnosis, and keeps it however it travels and whatever the prompt holds."""

import copy
import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.param_filter import Fields, apply_rules
from proxy.recovery.diagnosis import (
    BrokenArguments,
    BrokenText,
    CapTooLarge,
    Diagnosis,
    Loading,
    MisplacedSystem,
    Overflow,
    PoolExhausted,
    RejectedParameters,
    UnpairedCalls,
    diagnose,
    message_of,
)
from tests.strategies import junk

CHAT = Fields(("n_predict", "max_completion_tokens", "max_tokens"), "messages", frozenset({"system"}))
RESPONSES = Fields(("max_output_tokens",), "input", frozenset({"instructions", "text"}))

PLAIN_KINDS = {
    MisplacedSystem: "misplaced system",
    BrokenArguments: "broken arguments",
    BrokenText: "broken text",
    Loading: "loading",
    PoolExhausted: "pool exhausted",
    UnpairedCalls: "unpaired calls",
}


@dataclass(frozen=True)
class Case:
    status: int
    body: str
    sent: dict[str, Any]
    means: str

    @property
    def fields(self) -> Fields:
        return RESPONSES if "input" in self.sent else CHAT

    def meaning(self, body: str | None = None, sent: dict[str, Any] | None = None) -> str:
        return in_words(diagnose(self.status, (body or self.body).encode(), sent or self.sent, self.fields))


def in_words(diagnosis: Diagnosis | None) -> str:
    match diagnosis:
        case None:
            return "pass on"
        case Overflow(window, prompt):
            return f"overflow {window or '?'} {prompt or '?'}"
        case CapTooLarge(limit):
            return f"cap {limit or '?'}"
        case RejectedParameters(rules):
            return " ".join(map(str, rules))
    return PLAIN_KINDS[type(diagnosis)]


def envelope(message: str) -> str:
    return json.dumps({"error": {"message": message}})


def load(name: str) -> list[Case]:
    cases = []
    for entry in tomllib.loads(Path(__file__).with_name(name).read_text("utf-8"))["error"]:
        sent = {"model": "m", "user": "decoy", "seed": 1, **json.loads(entry.get("sent", "{}"))}
        if "input" not in sent:
            sent.setdefault("messages", [{"role": "user", "content": "hi"}])
        body = entry.get("body") or envelope(entry["message"])
        cases.append(Case(entry.get("status", 400), body, sent, entry["means"]))
    return cases


CASES = load("reported.toml") + load("variants.toml")


def with_prompt(case: Case, text: str) -> dict[str, Any]:
    history = case.sent[case.fields.history]
    earlier = history if isinstance(history, list) else []
    return {**case.sent, case.fields.history: [*earlier, {"role": "user", "content": text}]}


@pytest.mark.parametrize("case", CASES, ids=lambda case: message_of(case.body.encode())[:60])
def test_an_error_gets_its_diagnosis(case: Case) -> None:
    assert case.meaning() == case.means


@pytest.mark.parametrize(
    "wrap",
    [
        lambda body: json.dumps({"error": {"message": "Provider returned error", "metadata": {"raw": body}}}),
        lambda body: envelope(f"litellm.BadRequestError: OpenAIException - {body}. Received Model Group=m"),
        lambda body: json.dumps({"type": "response.failed", "response": {"error": json.loads(body)}}),
        lambda body: f"event: error\r\ndata: {body}\r\n\r\n",
        lambda body: "\ufeff" + body,
    ],
    ids=["raw", "relayed", "response.failed", "event", "bom"],
)
def test_a_further_envelope_changes_nothing(wrap: Any) -> None:
    assert [case.body for case in CASES if case.meaning(wrap(case.body)) != case.means] == []


def test_an_error_is_still_heard_when_the_prompt_holds_it_too() -> None:
    for case in CASES:
        for pasted in (case.body, message_of(case.body.encode())):
            assert case.meaning(sent=with_prompt(case, f"Why do I get this?\n{pasted}")) == case.means, pasted


@pytest.mark.parametrize(
    "echo", ["Content was flagged: {}", "Cannot render the message '{}' here", "Bad content: {!r} (id 7)"]
)
def test_an_error_that_the_upstream_only_echoes_from_the_prompt_is_passed_on(echo: str) -> None:
    for case in CASES:
        for pasted in (case.body, message_of(case.body.encode())):
            body = envelope(echo.format(pasted))
            assert case.meaning(body, with_prompt(case, pasted)) == "pass on", body


KEPT = ["model", "tools", "tool_choice", "stream", "n", "stop", "response_format", "provider", "grammar"]
OPTIONAL = ["temperature", "thinking", "reasoning_effort", "store", "max_tokens", "logprobs", "messages"]
cases, names = st.sampled_from(CASES), st.sampled_from(KEPT + OPTIONAL)
values = junk(
    [None, True, False, 0, -1, 0.5, 2**70, float("nan"), "", "low", "developer", "\ud83d"],
    ["role", "type", "name", "content", "format", "effort", "strict", "cache_control", "é", "[]"],
)


@settings(max_examples=600)
@given(cases, st.dictionaries(names, values, max_size=4), st.data())
def test_no_mix_of_errors_and_requests_raises_mutates_or_loses_an_essential_field(
    case: Case, fields: dict[str, Any], data: st.DataObject
) -> None:
    sent = case.sent | fields
    body = case.body.replace(data.draw(st.sampled_from(list(case.sent))), data.draw(names))
    if other := data.draw(st.none() | cases):
        body = body[: data.draw(st.integers(0, len(body)))] + other.body[data.draw(st.integers(0, 200)) :]
    before = copy.deepcopy(sent)

    diagnosis = diagnose(400, body.encode(), sent, case.fields)

    if isinstance(diagnosis, RejectedParameters):
        assert all(apply_rules(sent, [rule])[1] for rule in diagnosis.rules)
        assert all(str(rule).isascii() and rule.describe().isascii() for rule in diagnosis.rules)
        cured, _ = apply_rules(sent, diagnosis.rules)
        assert all(key in cured for key in [*KEPT, case.fields.history] if key in sent)
        assert all(cured[key] is sent[key] for key in KEPT if key in sent and key != "tools")
        if any(cap in sent for cap in case.fields.caps):
            assert any(cap in cured for cap in case.fields.caps)
    assert repr(sent) == repr(before)


@pytest.mark.parametrize(
    ("message", "is_input_limit"),
    [
        ("Input tokens exceed the configured limit of 272000 tokens.", True),
        ("The input token count (2845475) exceeds the maximum number of tokens allowed (1048576).", True),
        ("Range of input length should be [1, 204800]", True),
        ("prompt token count of 65446 exceeds the limit of 64000", True),
        ("prompt is too long: 208656 tokens > 200000 maximum", False),
        ("Input length (160062 tokens) exceeds the maximum allowed length (59862 tokens).", False),
        ("Request 182387 input tokens exceeds the model's maximum context length 202750", False),
        ("prompt tokens (6000) + max_tokens (4000) exceeds the limit of 8192 tokens", False),
    ],
)
def test_a_limit_is_on_the_input_alone_only_if_the_error_says_so(message: str, is_input_limit: bool) -> None:
    diagnosis = diagnose(400, envelope(message).encode(), {"messages": []}, CHAT)
    assert isinstance(diagnosis, Overflow)
    assert diagnosis.is_input_limit == is_input_limit
