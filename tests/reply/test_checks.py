"""The checks, on drafts that are made by hand."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.faults import CIRCLE, code, prose
from proxy.dialects.events import Call, Event, EventKind, Stop
from proxy.dialects.toolbox import Toolbox
from proxy.reply.checks import Case, review
from proxy.reply.checks.announcement import announces_action
from proxy.reply.checks.case import Check, Problem, Retry
from proxy.reply.draft import Draft
from proxy.reply.prefill import rewound
from proxy.reply.runaway import RunawayWatch, circle_start
from tests.reply.exchange import request_of
from tests.support.wires import CHAT, user

TODO = {
    "type": "object",
    "properties": {
        "count": {"type": "integer"},
        "done": {"type": "boolean"},
        "note": {"type": ["string", "null"]},
        "limit": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "label": {"anyOf": [{"type": "number"}, {"type": "string", "maxLength": 1}]},
        "items": {"type": "array", "items": {"$ref": "#/$defs/item"}},
        "owner": {"type": "string", "pattern": "^@\\p{L}+$"},
    },
    "$defs": {"item": {"type": "object", "properties": {"size": {"type": "integer"}}, "required": ["size"]}},
}


def call(name, arguments):
    return Call("id", name, arguments if isinstance(arguments, str) else json.dumps(arguments))


def draft_of(thinking="", text="", calls=()):
    draft = Draft(frozenset({"read", "todo"}))
    for event in (Event(EventKind.THINKING, thinking), Event(EventKind.TEXT, text)):
        draft.add(event)
    for number, each in enumerate(calls):
        draft.add(Event(EventKind.CALL, key=number, call=each))
        draft.add(Event(EventKind.ARGUMENTS, each.arguments, number))
    return draft


def verdict(*calls, text="", history=None, schema=TODO, **facts):
    tools = Toolbox({"read": None, "edit": None, "todo": schema})
    past = request_of(CHAT, history).timeline
    return review(Case(draft_of("Hm.", text, calls), calls, Stop.DONE, tools, past, **facts))


def problem(*calls, **facts):
    found = verdict(*calls, **facts).problem
    return found and found.name


# Arguments


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"count": "5", "done": "true"}, {"count": 5, "done": True}),
        ({"limit": "1.5"}, {"limit": 1.5}),
        ({"limit": "null"}, {"limit": None}),
        ({"items": '[{"size": "2"}]', "note": "7"}, {"items": [{"size": 2}], "note": "7"}),
        ('"{\\"count\\": 1}"', {"count": 1}),
    ],
)
def test_a_value_in_a_string_is_converted_where_the_schema_takes_no_string(sent, meant):
    found = verdict(call("todo", sent))
    assert (json.loads(found.calls[0].arguments), found.fixes, found.problem) == (meant, ("types",), None)


@pytest.mark.parametrize(
    ("sent", "told"),
    [
        ({"count": "007"}, "count: '007' is not of type 'integer'"),
        ({"count": "1.5"}, "count: '1.5' is not of type 'integer'"),
        ({"label": "12"}, "label: '12'"),
        ({"note": 7}, "note: 7 is not of type"),
        ({"items": [{}]}, "items[0]: 'size' is a required property"),
        ({"owner": "me"}, "owner: 'me' does not match"),
        ('{"count": 1,}', "not valid JSON"),
    ],
)
def test_any_other_fault_goes_back_to_the_model(sent, told):
    found = verdict(call("todo", sent))
    (note,) = found.problem.retries[0].draft.notes
    assert found.calls == (call("todo", sent),)
    assert told in note.words + "".join(note.results)


def test_a_valid_call_keeps_its_bytes():
    valid = call("todo", '{ "limit":1.50, "owner": "@zoë", "other": "5" }')
    assert (verdict(valid).calls, problem(valid)) == ((valid,), None)


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "http://127.0.0.1:9/schema.json"},
        {"type": "no such type"},
        {"properties": {"owner": {"pattern": "("}}},
        {"properties": {"owner": {"pattern": "^(a|a)+$"}}},
        {"$ref": "#"},
        "object",
    ],
)
def test_a_schema_that_cannot_be_used_finds_no_fault(schema):
    assert problem(call("todo", {"owner": "a" * 60 + "!"}), schema=schema) is None


@pytest.mark.parametrize(
    ("rule", "fits", "does_not_fit"),
    [({"multipleOf": 0.01}, 19.99, 19.995), ({"minimum": 0, "exclusiveMinimum": True}, 0.5, -1)],
)
def test_a_number_is_judged_as_it_was_written(rule, fits, does_not_fit):
    schema = {"properties": {"price": rule}}
    assert problem(call("todo", {"price": fits}), schema=schema) is None
    assert problem(call("todo", {"price": does_not_fit}), schema=schema) == "arguments"


def test_an_unknown_tool_goes_back_to_the_model():
    assert problem(call("search", {})) == "arguments"


def test_on_a_provider_no_call_is_looked_at():
    calls = (call("todo", {"count": "5"}),) * 2
    found = verdict(*calls, mends=False)
    assert (found.calls, found.problem) == (calls, None)


# Copies


@pytest.mark.parametrize(
    ("written", "run"),
    [
        ("a" * 12, "a"),
        ("aaaab", "aaaab"),
        ("aaaaab", "ab"),
        ("aba", "aba"),
        ("ab" * 4, "ab" * 4),
        ("ab" * 5, "ab"),
        ("cab" * 5 + "cd", "cabd"),
    ],
)
def test_many_copies_run_once_and_a_few_may_be_meant(written, run):
    found = verdict(*(call("read", {"path": letter}) for letter in written))
    assert "".join(json.loads(each.arguments)["path"] for each in found.calls) == run


def test_a_reply_that_repeats_a_call_without_end_is_stopped_and_many_different_calls_are_not():
    assert RunawayWatch().must_stop(draft_of(calls=[call("read", {})] * 32))
    assert not RunawayWatch().must_stop(draft_of(calls=[call("read", {"path": n}) for n in range(64)]))


# Loops


def rounds(paths, result=lambda number: "No such file."):
    history = [user("Go.")]
    for number, path in enumerate(paths):
        history += [
            CHAT.call(f"c{number}", json.dumps({"path": path})),
            CHAT.result(f"c{number}", result(number)),
        ]
    return history


@pytest.mark.parametrize(
    ("history", "path", "is_loop"),
    [
        (rounds("aaaa"), "a", True),
        (rounds("xyabcabcabcabc"), "a", True),
        (rounds("aaaa", lambda n: f"Failed in {n}.5s at 10:00:0{n}"), "a", True),
        (rounds("aaa"), "a", False),
        (rounds("aaaa"), "b", False),
        (rounds("abababab"), "b", False),
        (rounds("aaaaaa", lambda n: f"Step {n} of 9"), "a", False),
        ([*rounds("aaaa"), user("Once more, please.")], "a", False),
    ],
)
def test_a_call_is_a_loop_if_it_goes_on_with_a_cycle_whose_results_stay_the_same(history, path, is_loop):
    assert problem(call("read", {"path": path}), history=history) == ("loop" if is_loop else None)


def test_a_model_that_has_just_been_told_of_its_loop_may_go_on():
    assert problem(call("read", {"path": "a"}), history=rounds("a" * 9), was_told_of_loop=True) is None


# Announcements and circles


@pytest.mark.parametrize(
    "text",
    [
        "Now let me open the tax module:",
        "The rounding is wrong. I'll fix it in tax.py.",
        "Let\u2019s re-run the tests.\n",
        "**Next, the tests:**",
        "现在我来读取这个文件\uff1a",
    ],
)
def test_an_announcement(text):
    assert announces_action(text)


@pytest.mark.parametrize(
    "text",
    [
        "The totals are right now. Let me know if I should add a test.",
        "Shall I run the tests?",
        "Once you confirm the rate, I will update the module.",
        "If it fails again, I'll look at the logs.",
        "Tell me the rate and I'll update it.",
        "I'll leave the rest as it is.",
        "Let me check the file. It is fine, so nothing has changed.",
        "Run this:\n```sh\nmake\n```",
    ],
)
def test_a_final_answer(text):
    assert not announces_action(text)


def test_a_circle_is_cut_back_to_its_first_round():
    start = circle_start((useful := prose(3000)) + CIRCLE * 30)
    assert len(useful) + len(CIRCLE) <= start < len(useful) + 2 * len(CIRCLE)


def test_a_circle_in_changing_order_is_found():
    sentences = [
        f"Perhaps {reason} is what makes the totals wrong, so I should check that first. "
        for reason in ("the tax", "the discount", "rounding")
    ]
    assert circle_start("".join(random.Random(1).choices(sentences, k=200))) is not None


@pytest.mark.parametrize(
    "thinking",
    [
        prose(20_000),
        code(20_000),
        code(1500) * 4,
        "\n".join(f"| district {n} | unchanged | {n % 7} |" for n in range(300)),
    ],
    ids=["prose", "code", "four drafts", "a table"],
)
def test_long_thinking_is_no_circle(thinking):
    assert all(circle_start(thinking[:end]) is None for end in range(0, len(thinking), 400))


# Going on with half a call

_values = st.recursive(
    st.text() | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6
)


@given(st.dictionaries(st.text(), _values), st.data())
def test_half_a_call_is_rewound_to_the_inside_of_a_string_that_was_written(arguments, data):
    whole = json.dumps(arguments, ensure_ascii=False)
    half = whole[: data.draw(st.integers(0, len(whole)))]
    for kept in rewound([call("write", half)]):
        assert half.startswith(kept.arguments)
        assert "HERE" in json.dumps(json.loads(f"{kept.arguments}HERE{whole[len(kept.arguments) :]}"))


@pytest.mark.parametrize(
    ("half", "kept"),
    [
        ('{"a": "x y \\n  ', '{"a": "x y'),
        ('{"a": "x </par', '{"a": "x'),
        ('{"a": "<p>x</p>', '{"a": "<p>x</p>'),
        ('{"a": "x\\ud83d', '{"a": "x'),
        ('{"a": "x", "n": 12', '{"a": "x'),
        ('{"a": "x", "ke', '{"a": "x'),
        ('{"a": "', None),
    ],
)
def test_half_a_call_never_ends_where_the_server_would_repeat_something(half, kept):
    assert [each.arguments for each in rewound([call("write", half)])] == [kept] * bool(kept)


@pytest.mark.parametrize(("found", "retry"), [("other", "mine"), ("mine", "other")])
def test_a_check_cannot_use_a_name_that_the_report_has_no_words_for(found, retry):
    check = Check(lambda _: Problem(found, (Retry(retry, Draft()),)), "mine", "a fault", {"mine": "Mended."})
    with pytest.raises(AssertionError, match="'other'"):
        check.run(None)


# Good replies that look like faults


def test_text_that_only_names_the_tool_of_a_call_is_kept():
    text = 'The manifest is:\n{"name": "read", "version": "1.0"}\n\n- See [docs]'
    assert "See [docs]" in verdict(call("read", {"path": "LICENCE"}), text=text).unseen_text


def test_a_copy_in_the_text_of_a_call_with_several_lines_is_left_out():
    text = "<function=read>\n<parameter=code>\nimport os\nprint(1)\n</parameter>\n</function>"
    found = verdict(call("read", {"code": "import os\nprint(1)"}), text=text)
    assert (found.unseen_text, found.fixes) == ("", ("stray_call",))


def test_a_grid_in_the_thinking_is_no_circle():
    assert circle_start("The grid is:\n" + "\n".join(["0 " * 40] * 40)) is None


@pytest.mark.parametrize(("has_stop_sequences", "found"), [(True, None), (False, "empty")])
def test_a_stop_sequence_may_end_a_completion_at_once(has_stop_sequences, found):
    past = request_of(CHAT, None).timeline
    case = Case(draft_of(), (), Stop.DONE, Toolbox({}), past, has_stop_sequences=has_stop_sequences)
    assert getattr(review(case).problem, "name", None) == found
