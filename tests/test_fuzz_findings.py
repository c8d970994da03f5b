"""What `lab fuzz` has found, and a check that its targets still run."""

import json
from base64 import b64decode
from importlib import import_module
from random import Random

import pytest

from lab.fuzz import compaction
from lab.fuzz.command import TARGETS
from lab.fuzz.draw import Draw
from lab.fuzz.histories import read
from proxy.dialects import MESSAGES
from proxy.history.repair import pair_calls

TASK = {"role": "user", "content": "Fix it."}
# The fuzzer's own input: a conversation whose last cut lies between the trigger and the window. It takes
# seven steps of the right sizes to get there.
CUT_ABOVE_THE_TRIGGER = """
9ChYuhDDxNuXKSaVyya3SXgBw4f253TxJYSgPatMlUAOizzfA0FjhrhhD5fSNqDs2tBqRjwbg/7xo8bY9k6q+RugZG8kIKP5rfk3+yZ3+G4x
TeW8hWB+u+qIMPfHXIUnzup1mu6u8oe3s1k4/Cb+Uer5GA4uplYFEOSTFseuX1qIDe8RumqddoZ9GvQ6epEPtRePyaXcvmjajvxRl9LqCx/g
7iMLjpyQqorcvye4wslXEEg31ef5m6a6AoBLLePDm5Amss7zfP5XSQOb74m/CJUJJ4VqF2YaGrhRwSN3dvqTmXH8bPizNn1ses1+amTiF1CL
LuxnkzARJun4aZ22ACjaYTddjthMxDaatuMh/L/wyzeP8f6N/TW9/x0J4uDatnk5ed0lblV0OyVfv9ZubIPC5tj2rMM+35VQ/4ATb5NYLHXg
034VgokM0/iHNPSGxE81KwTEzCxnGX4ypfMtPuhjfl8rFMk7AczXG54zTcJJeuenI4yhvvLloNnoEyh/hfU+ar/uLHeqnY/CKIW8Hn3yNPcK
+5EnuuMGaXZhmRS/g0oOFcDICU0Zc7BTO1CNeGQr5F/CLKcPtNdkDi3dZvPLxJbaWNN1U/sPSN0aI4BqMXa5wliF1/XgXEwpb8p6LP/YqKgV
jA==
"""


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


def test_a_retry_keeps_a_cut_that_gave_up_reserve():
    compaction.check(Draw(b64decode(CUT_ABOVE_THE_TRIGGER)))


@pytest.mark.parametrize("target", TARGETS)
def test_the_target_holds_on_its_first_inputs(target):
    check = import_module(f"lab.fuzz.{target}").check
    for seed in range(10):
        check(Draw(Random(seed).randbytes(200)))
