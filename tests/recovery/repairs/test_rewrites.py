"""What holds for every repair of a history, in every API, and for every loosening of a schema."""

import copy
import json
import random
import re
from contextlib import suppress
from itertools import pairwise

import pytest

from proxy.errors import Failure
from proxy.recovery.repairs import Repair, repaired
from proxy.recovery.repairs.flaw import Guess
from proxy.recovery.repairs.table import FLAWS
from tests.agents import call, request_of, turns, user
from tests.support.flawed import dialect_of, in_api, messy_history, read, tool
from tests.support.wires import CHAT, RESPONSES

ODD_ITEMS = 600
ALL = [Repair(flaw) for flaw in FLAWS if not flaw.targets]
STRICT = [repair for repair in ALL if repair.flaw.guess is Guess.LOSSLESS]


def repair(wire, messages, repairs):
    request = request_of(wire.body(in_api(wire, messages)), dialect_of(wire))
    before = copy.deepcopy(request.body)
    after = repaired(request, repairs)[0]
    assert request.body == before
    return after


def mixes(count):
    """Seeded histories, each with some of the repairs."""
    for seed in range(count):
        rng = random.Random(seed)
        yield messy_history(rng, 6), rng.sample(ALL, rng.randrange(1, len(ALL)))


def test_every_word_stays_and_each_result_stays_with_its_call(whole):
    for messages, repairs in mixes(40):
        body = repair(whole, messages, repairs).body

        said = (sorted(re.findall(r"said\d+", json.dumps(each))) for each in (messages, body))
        assert next(said) == next(said)
        paths = {}
        for turn in read(body[whole.history]):
            paths |= {call_id: json.loads(arguments)["path"] for call_id, arguments in turn.calls}
            assert turn.role != "tool" or turn.text.split()[0] == paths.pop(turn.answers)
        assert not paths


def test_a_repaired_prompt_starts_with_the_one_before(whole):
    for messages, repairs in mixes(15):
        bodies = [
            repair(whole, turn, repairs).body for turn in turns(messages) if turn[-1]["role"] != "system"
        ]
        for earlier, later in pairwise(bodies):
            old, new = earlier[whole.history], later[whole.history]
            assert (old, earlier | {whole.history: new}) == (new[: len(old)], later)


def test_together_they_give_what_the_strictest_template_wants_and_one_pass_is_enough(whole):
    for messages, _ in mixes(40):
        request = repair(whole, messages, STRICT)

        sent = read(request.body[whole.history])
        order = "".join("c" if turn.calls else turn.role[0] for turn in sent)
        assert re.fullmatch("s?u(ct)*(au(ct)*)*", order), order
        ids = [call_id for turn in sent for call_id, _ in turn.calls]
        assert len(ids) == len(set(ids)) == order.count("c")
        assert all(re.fullmatch("[A-Za-z0-9]{9}", call_id) for call_id in ids)
        assert all(turn.text or turn.calls for turn in sent)
        assert repaired(request, STRICT) == (request, [])


KINDS = ["text", "input_text", "tool_use", "tool_result", "thinking", "image", "message", "reasoning"]
KINDS += ["function_call", "function_call_output", "custom_tool_call", "computer_call_output", "refusal"]
KEYS = [
    "type",
    "text",
    "content",
    "id",
    "call_id",
    "tool_use_id",
    "output",
    "summary",
    "function_call",
    "$ref",
]


def anything(rng, depth=2):
    if depth and rng.random() < 0.6:
        return rng.choice(
            [[odd_object(rng, depth - 1) for _ in range(rng.randrange(3))], odd_object(rng, depth - 1), ["x"]]
        )
    return rng.choice([None, "", "a", "a", 7, True])


def odd_object(rng, depth):
    return {key: anything(rng, depth) for key in rng.sample(KEYS, 3)} | {"type": rng.choice(KINDS)}


def test_no_repair_crashes_on_a_request_that_was_accepted(whole):
    rng, items = random.Random(0), []
    for _ in range(ODD_ITEMS):
        item = odd_object(rng, 2) | {"role": rng.choice(["system", "user", "assistant", "tool", "function"])}
        item |= rng.choice(
            [{}, {"content": [odd_object(rng, 1), odd_object(rng, 1)]}, {"tool_calls": [call("a", "f", {})]}]
        )
        item.pop(rng.choice(["type", "role", "none"]), None)
        with suppress(Failure):
            items += request_of(whole.body([item]), dialect_of(whole)).body[whole.history]
    schema = {
        "$defs": {"a": 1},
        "$ref": "#/x/0",
        "items": [odd_object(rng, 2) | {"$defs": {"a": True}}],
        "properties": 1,
    }
    for _ in range(180):
        schema = {"items": schema}
    for number in range(ODD_ITEMS // 8):
        tools = [tool(whole, schema), 7] if number == 0 else []
        request = request_of(
            whole.body(rng.sample(items, rng.randrange(1, 5)), tools=tools), dialect_of(whole)
        )
        for flaw in FLAWS:
            with suppress(Failure):  # a block of the wrong type may be read only once its role has changed
                assert repaired(request, flaw.repairs(request, "at most 1"))[0].history.entries


def test_items_that_only_openai_reads_become_common_ones():
    items = [
        user("Patch it."),
        {
            "type": "reasoning",
            "summary": [{"type": "summary_text", "text": "A plan"}],
            "encrypted_content": "x",
        },
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"type": "custom_tool_call", "call_id": "c1", "name": "apply_patch", "input": "*** Begin"},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "Done"},
    ]
    request = request_of(RESPONSES.body(items), dialect_of(RESPONSES))

    _, thought, marker, made, answer = repaired(request, [r for r in ALL if r.flaw.name == "items"])[0].body[
        "input"
    ]

    assert thought["content"][0]["text"] == "A plan"
    assert "web_search_call is left out" in marker["content"]
    assert (made["type"], made["name"], made["arguments"]) == (
        "function_call",
        "apply_patch",
        '{"input": "*** Begin"}',
    )
    assert answer == RESPONSES.result("c1", "Done")


def loosened(wire, schema):
    answer = {"type": "json_schema", "json_schema": {"schema": schema}}
    request = request_of(wire.body(tools=[tool(wire, schema)], response_format=answer), dialect_of(wire))
    repairs = [each for flaw in FLAWS if flaw.name == "schema" for each in flaw.repairs(request)]
    body = repaired(request, repairs)[0].body
    assert body["response_format"] == answer
    return body["tools"]


def test_only_keywords_go_from_a_schema_and_never_a_parameter_of_the_same_name(whole):
    def schema(**limits):
        word = {"type": "string", "enum": ["a"], "default": {"pattern": "x"}, **limits}
        either = {"anyOf": [{"type": "array", "items": word}, {"type": "null"}]}
        return {
            "type": "object",
            "properties": {"pattern": word, "maxLength": either},
            "required": ["pattern"],
        }

    note = "A word. [It matches the regular expression \\S] [It has at most 9999 characters.]"
    strict = schema(description="A word.", pattern="\\S", maxLength=9999)
    assert loosened(whole, strict) == [tool(whole, schema(description=note))]


ANYTHING = {"description": "[Any JSON value.]"}


@pytest.mark.parametrize(
    ("short", "spelled_out"),
    [
        ({"properties": {"a": True, "b": False}}, {"properties": {"a": ANYTHING}}),
        ({"anyOf": [True, False]}, {"anyOf": [ANYTHING]}),
        ({"type": "array"}, {"type": "array", "items": ANYTHING}),
        ({"type": "any"}, ANYTHING),
        ({"additionalProperties": False, "default": True}, {"additionalProperties": False, "default": True}),
    ],
)
def test_a_shorthand_in_a_schema_is_spelled_out_with_the_same_meaning(short, spelled_out):
    assert loosened(CHAT, {"properties": {"x": short}}) == [tool(CHAT, {"properties": {"x": spelled_out}})]


@pytest.mark.parametrize("reference", ["#/$defs/Item", "#/properties/{}/$defs/Item"])
def test_nested_definitions_of_one_name_keep_their_own_meanings(reference):
    def holder(name):
        return {"type": "array", "items": {"$ref": reference.format(name)}, "$defs": {"Item": {"type": name}}}

    (sent,) = loosened(CHAT, {"properties": {name: holder(name) for name in ("string", "number")}})

    schema = sent["function"]["parameters"]
    for name, own in schema["properties"].items():
        assert "$defs" not in own
        assert schema["$defs"][own["items"]["$ref"].removeprefix("#/$defs/")] == {"type": name}
