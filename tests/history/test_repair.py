import json
import random

import pytest

from proxy.dialects import CHAT, DIALECTS, RESPONSES
from proxy.history.markers import NO_CALL, NO_RESULT
from proxy.history.repair import pair_calls, repair_arguments
from tests.agents import assistant, call, calling, random_history, request_of, result, text_of, user


def mended(arguments, dialect=CHAT):
    request = request_of(
        [user("Go."), calling(call("c1", "write", arguments)), result("c1", "Bad.")], dialect
    )
    return json.loads(request.edited(repair_arguments(request.history)).history.parts(1)[0].text)


def paired(messages, dialect=CHAT):
    request = request_of(messages, dialect)
    return request.edited(pair_calls(request.history))


@pytest.mark.parametrize("dialect", [CHAT, RESPONSES], ids=["chat", "responses"])
@pytest.mark.parametrize("half", ['{"path": "a.py", "content": "def f', "{", '{"a": NaN}', "{} {}"])
def test_half_a_call_says_that_it_was_cut_off(half, dialect):
    arguments = mended(half, dialect)
    assert "cut off" in arguments.pop("error")
    assert arguments == {"began_with": half}


@pytest.mark.parametrize("empty", ["", " \n"])
def test_empty_arguments_become_an_empty_object(empty):
    assert mended(empty) == {}


def test_half_a_character_inside_arguments_is_replaced():
    assert mended('{"text": "hi \\ud83d"}') == {"text": "hi \ufffd"}


def test_only_the_broken_call_changes():
    whole = call("c1", "read", '{ "path":"a" }') | {"extra_content": {"signature": "s"}}
    request = request_of([user("Go."), calling(whole, call("c2", "read", "{"))])
    assert request.edited(repair_arguments(request.history)).body["messages"][1]["tool_calls"][0] == whole


def test_a_call_with_no_result_gets_one_that_says_so():
    turn = calling(call("c1", "a", {}), call("c2", "b", {}))
    sent = paired([user("Go."), turn, result("c2", "Fine."), user("Stop.")]).body["messages"]
    assert sent[2:] == [result("c2", "Fine."), result("c1", NO_RESULT), user("Stop.")]


def test_a_result_with_no_call_becomes_marked_text():
    sent = paired([user("Go."), result("c9", "42 files"), assistant("I see."), user("More.")]).body[
        "messages"
    ]
    assert sent == [user(f"Go.\n\n{NO_CALL}\n42 files"), assistant("I see."), user("More.")]


def test_a_request_that_is_only_a_stray_result_is_left_to_the_client():
    assert pair_calls(request_of([user("Go."), result("c1", "x")]).history) is None


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
@pytest.mark.parametrize("seed", range(10))
def test_any_damage_is_paired_up_and_no_output_is_lost(seed, dialect):
    rng = random.Random(seed)
    whole = random_history(rng, 20)
    assert pair_calls(request_of(whole, dialect).history) is None
    assert repair_arguments(request_of(whole, dialect).history) is None

    damaged = whole[:2] + [message for message in whole[2:] if rng.random() < 0.6] + [result("stray", "!")]
    repaired = paired([*damaged, user("Go on.")], dialect)
    assert pair_calls(repaired.history) is None
    assert all(message["content"] in text_of(repaired) for message in damaged if message["role"] == "tool")
