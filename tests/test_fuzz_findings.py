"""What `lab fuzz` has found, and a check that its targets still run."""

import json
from importlib import import_module
from random import Random

import pytest

from lab.fuzz.command import TARGETS
from lab.fuzz.draw import Draw
from lab.fuzz.histories import read
from proxy.dialects import CHAT, MESSAGES
from proxy.history.repair import pair_calls
from tests.agents import Offline, call, user, work

TASK = {"role": "user", "content": "Fix it."}


def request_of(dialect, *messages):
    return read(dialect, json.dumps({"messages": [TASK, *messages]}).encode())


def uses(*ids):
    blocks = [{"type": "tool_use", "id": call_id, "name": "read", "input": {}} for call_id in ids]
    return {"role": "assistant", "content": blocks}


def results(*pairs):
    blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": text} for call_id, text in pairs]
    return {"role": "user", "content": blocks}


def test_two_calls_with_one_id_and_two_results_need_no_repair():
    request = request_of(MESSAGES, uses("a", "a"), results(("a", "one"), ("a", "two")))

    assert pair_calls(request.history) is None


def test_a_call_with_two_results_in_one_message_does_not_lose_both():
    request = request_of(MESSAGES, uses("a"), results(("a", "one"), ("a", "two")))

    assert pair_calls(request.history) is None


def test_a_call_in_a_message_of_the_users_gets_no_result():
    request = request_of(MESSAGES, uses("a") | {"role": "user"})

    assert pair_calls(request.history) is None


def test_a_chat_user_makes_no_calls():
    request = request_of(CHAT, user("Hi.") | {"tool_calls": [call("a", "read", {})]})

    assert request.history.entries[1].calls == ()


async def test_a_cut_that_gave_up_reserve_is_not_planned_anew_for_a_retry(monkeypatch):
    proxy = Offline(32768)
    body = {"messages": [TASK, *work(5), *work(1, lines=2150, first=5)], "max_tokens": 32000}
    first = await proxy.send(body)
    assert first.needs_cut

    monkeypatch.setattr("proxy.pipeline.shape.cutting.plan", lambda *_: pytest.fail("planned anew"))
    assert (await proxy.send(body)).request.body == first.request.body


@pytest.mark.parametrize("target", TARGETS)
def test_the_target_holds_on_its_first_inputs(target):
    check = import_module(f"lab.fuzz.{target}").check
    for seed in range(10):
        check(Draw(Random(seed).randbytes(200)))
