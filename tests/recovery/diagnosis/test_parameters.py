"""A rule is as wide as its rejection and no wider."""

import json
from typing import Any

import pytest

from proxy.param_filter import Fields, Rule, apply_rules
from proxy.recovery.diagnosis import RejectedParameters, diagnose

CHAT = Fields(("n_predict", "max_completion_tokens", "max_tokens"), "messages")
RESPONSES = Fields(("max_output_tokens",), "input", frozenset({"text"}))
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"properties": {"seed": {}}}}}]

# As llama-server build 9222 sends it.
TEMPLATE_REFUSES_EFFORT = (
    "Unable to generate parser for this template. Automatic parser generation failed: \n------------\n"
    "While executing CallExpression at line 49, column 28 in source:\n"
    "...', 'low') %}↵        {{- raise_exception('Unexpected reasoning effort ' ~ reason...\n"
    "                                           ^\n"
    "Error: Jinja Exception: Unexpected reasoning effort high. "
    "Supported types are xhigh (default), medium, and low."
)


def rules_for(message: str, sent: dict[str, Any], fields: Fields = CHAT) -> tuple[Rule, ...]:
    diagnosis = diagnose(400, json.dumps({"error": {"message": message}}).encode(), sent, fields)
    return diagnosis.rules if isinstance(diagnosis, RejectedParameters) else ()


@pytest.mark.parametrize(
    ("message", "sent", "cured", "accepted"),
    [
        (
            "logprobs is not supported with tools + stream",
            {"logprobs": True, "top_logprobs": 2, "tools": TOOLS, "stream": True},
            {"tools": TOOLS, "stream": True},
            [{"logprobs": True, "tools": TOOLS}, {"logprobs": True, "stream": True, "tools": []}],
        ),
        (
            TEMPLATE_REFUSES_EFFORT,
            {"chat_template_kwargs": {"reasoning_effort": "high", "enable_thinking": True}},
            {"chat_template_kwargs": {"enable_thinking": True}},
            [{"chat_template_kwargs": {"reasoning_effort": "low"}}],
        ),
        (
            "Function tools with reasoning_effort are not supported. Set reasoning_effort to 'none'.",
            {"reasoning_effort": "low", "tools": TOOLS},
            {"reasoning_effort": "none", "tools": TOOLS},
            [{"reasoning_effort": "low"}],
        ),
        (
            "'parallel_tool_calls' is only allowed when 'tools' are specified.",
            {"parallel_tool_calls": False},
            {},
            [{"parallel_tool_calls": False, "tools": TOOLS}],
        ),
        (
            "The 'stream_options' parameter is only allowed when 'stream' is enabled.",
            {"stream_options": {"include_usage": True}},
            {},
            [{"stream_options": {"include_usage": True}, "stream": True}],
        ),
        (
            "`top_p` and `temperature` cannot both be specified for this model.",
            {"temperature": 0, "top_p": 0.9},
            {"temperature": 0},
            [{"top_p": 0.9}],
        ),
        (
            "Unsupported value: 'temperature' does not support 0.2 with this model.",
            {"temperature": 0.2},
            {},
            [{"temperature": 1}],
        ),
        (
            "`temperature` may only be set to 1 when thinking is enabled.",
            {"temperature": 0, "thinking": {"type": "adaptive"}},
            {"thinking": {"type": "adaptive"}},
            [{"temperature": 0}, {"temperature": 0, "thinking": {"type": "disabled"}}],
        ),
        (
            "messages.0.tool.name: Extra inputs are not permitted",
            {"messages": [{"role": "tool", "name": "read"}]},
            {"messages": [{"role": "tool"}]},
            [{"messages": [{"role": "user", "name": "ann"}]}],
        ),
        (
            "output_config: Extra inputs are not permitted",
            {"output_config": {"effort": "low"}},
            {},
            [{"output_config": {"effort": "low", "format": {"type": "json_schema"}}}],
        ),
    ],
)
def test_a_rule_cures_the_request_and_spares_those_that_the_upstream_accepts(
    message: str, sent: dict[str, Any], cured: dict[str, Any], accepted: list[dict[str, Any]]
) -> None:
    rules = rules_for(message, sent)

    assert apply_rules(sent, rules)[0] == cured
    assert all(apply_rules(body, rules) == (body, ()) for body in accepted)


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("guided_json", {"guided_json": {}}),
        ("provider.zdr", {"provider": {"zdr": True}}),
        ("response_format.json_schema.strict", {"response_format": {"json_schema": {"strict": True}}}),
        ("extra_body", {"extra_body": {"guided_regex": "a+"}}),
        ("tools.0.function.name", {"tools": TOOLS}),
        ("tools.0.function.parameters.properties.seed", {"tools": TOOLS, "seed": 1}),
        ("messages.0.tool_call_id", {"messages": [{"role": "tool", "tool_call_id": "c"}]}),
        ("messages.0.content.0.signature", {"messages": [{"content": [{"signature": "s"}]}]}),
        ("messages.0.content.0.input.path", {"messages": [{"content": [{"input": {"path": "p"}}]}]}),
    ],
)
def test_an_essential_field_gets_no_rule(path: str, sent: dict[str, Any]) -> None:
    assert rules_for(f"{path}: Extra inputs are not permitted", sent) == ()


def test_a_cap_with_no_other_name_is_not_dropped() -> None:
    assert rules_for("Unsupported parameter: max_output_tokens", {"max_output_tokens": 9}, RESPONSES) == ()


def test_an_upstream_that_insists_on_storing_the_prompt_does_not_get_its_way() -> None:
    assert rules_for("store must be set to true", {"store": False}) == ()


def test_a_rule_holds_no_text_from_the_request() -> None:
    sent = {"prompt_cache_key": "sk-secret key", "service_tier": "Secret Tier"}

    rules = rules_for("Unsupported value: 'prompt_cache_key' is not supported with 'service_tier'", sent)

    assert rules
    assert "ecret" not in repr(rules)
