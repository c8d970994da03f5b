"""Rules change a copy of the body, and only where they should."""

import copy
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.dialects.strip_rules import strip_rule
from proxy.param_filter import Rule, apply_rules
from proxy.param_filter.rules import Condition, fingerprint
from tests.strategies import junk

TO_MAX_TOKENS = Rule(("max_completion_tokens",), rename_to="max_tokens")


@pytest.mark.parametrize(
    "path", ["messages[].name", "messages.*.name", "messages[*].name", " messages[].name "]
)
def test_a_wildcard_covers_every_item_and_only_changed_items_are_copied(path: str) -> None:
    body: dict[str, Any] = {"messages": [{"role": "user", "name": "ann"}, {"role": "assistant"}, 7]}

    changed, applied = apply_rules(body, [strip_rule(path), strip_rule("seed")])

    assert changed == {"messages": [{"role": "user"}, {"role": "assistant"}, 7]}
    assert changed["messages"][1] is body["messages"][1]
    assert [str(rule) for rule in applied] == ["strip:messages[].name"]


def test_the_name_of_a_function_stays_in_its_result() -> None:
    body = {"messages": [{"role": "function", "name": "read"}]}
    assert apply_rules(body, [strip_rule("messages[].name")])[0] is body


@pytest.mark.parametrize(
    "path",
    ["store", "text.verbosity", "output_config.effort", "system[].cache_control", "tools[].function.strict"],
)
def test_optional_fields_can_be_configured_away(path: str) -> None:
    assert str(strip_rule(path)) == f"strip:{path}"


@pytest.mark.parametrize(
    ("paths", "reason"),
    [
        ("model messages input tools stream n stop grammar guided_choice provider.order", "essential"),
        ("system instructions text text.format output_config output_config.format.schema", "essential"),
        ("messages[].role messages[].tool_calls[].id input[].name input[].encrypted_content", "essential"),
        ("tools[].function.parameters.title tools[].input_schema.title", "essential"),
        ("max_tokens n_predict max_output_tokens", "reply cap"),
        ("messages[0].name messages.0.name", "every item"),
        (". a..b *.name messages[] a[b] é a.b.c.d.e.f.g.h.i", "not a path"),
    ],
)
def test_other_paths_are_refused_with_the_reason(paths: str, reason: str) -> None:
    for path in paths.split():
        with pytest.raises(ValueError, match=reason):
            strip_rule(path)


@pytest.mark.parametrize(
    ("moved", "present", "kept"), [(50, 90, 50), (90, 50, 50), (None, 50, 50), (50, None, 50), (50, -1, 50)]
)
def test_of_two_caps_the_lower_survives_a_rename(moved: Any, present: Any, kept: int) -> None:
    body = {"max_completion_tokens": moved, "max_tokens": present}
    assert apply_rules(body, [TO_MAX_TOKENS])[0] == {"max_tokens": kept}


def test_a_rule_has_a_label_and_a_description() -> None:
    conditions = (Condition("tools"), Condition("stream", on=False))
    rule = Rule(("reasoning_effort",), set_to="none", only_value=fingerprint("low"), conditions=conditions)

    assert str(TO_MAX_TOKENS) == "rename:max_completion_tokens>max_tokens"
    assert str(rule) == "set:reasoning_effort=none"
    assert rule.describe() == (
        "set reasoning_effort to none, only for the value that was refused and with tools "
        "and without streaming"
    )
    assert len(str(strip_rule(".".join(["k" * 60] * 8)))) <= 96


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from("abc"), junk([None, True, 0, 1.5, "", "a"], "abc")))
def test_on_any_json_rules_never_mutate_and_a_second_pass_changes_nothing(body: dict[str, Any]) -> None:
    rules = [strip_rule(path) for path in ("c", "a.b", "a[].c", "b[].a[].b", "b.a.c")]
    before = copy.deepcopy(body)

    changed, applied = apply_rules(body, rules)

    assert body == before
    assert (changed is body) == (changed == body) == (not applied)
    assert apply_rules(changed, rules)[0] is changed
