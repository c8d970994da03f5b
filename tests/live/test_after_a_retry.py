"""A retry or a continuation holds for its own request. Later turns and all figures stay true."""

import asyncio
import re

import pytest

from lab import faults, sdk
from lab.bench.replies.cases import TOOLS
from lab.markup import Turn
from lab.sdk import Call, Question, Step
from proxy.pipeline.send import sending
from proxy.reply.checks import trigger
from tests.live.qwen import QWEN, saying
from tests.status.seeing import the_row
from tests.support.proxy import eventually

TRIGGER = 3072  # of the server's window of 4,096
READ = Call("read", {"path": "next.py"})
LONG_THOUGHT = faults.prose(11_000)


@pytest.fixture
def ask(server, proxy, log):
    """Gives a function that has the model say a turn, and returns the answer with its log line."""

    async def ask(turn, steps, api="chat", stream=True, cap=None, tools=TOOLS, **fields):
        server.play(turn if callable(turn) else saying(turn))
        logged, question = len(log.requests), Question("Fix the bug.", steps, tools, cap=cap, fields=fields)
        answer = await asyncio.to_thread(sdk.ask, proxy.url, api, question, stream=stream)
        await eventually(lambda: len(log.requests) > logged)
        return answer, log.requests[-1]

    return ask


def reads(count, size=1200, first=0):
    numbers = range(first, first + count)
    return [Step(Call("read", {"path": f"part{n}.py"}), faults.code(size, size * n)) for n in numbers]


def commands(count, size=1200):
    return [
        Step(Call("bash", {"command": f"make t{n}"}), faults.code(size, 50_000 + size * n))
        for n in range(count)
    ]


async def events_of(proxy):
    (conversation,) = (await proxy.get("/elbowroom/report.json")).json()["conversations"]
    return " ".join(event["text"] for event in conversation["events"])


async def test_later_turns_get_their_reserve_back(ask):
    _, line = await ask(Turn(LONG_THOUGHT, calls=[READ]), commands(6))
    assert "mend:window" in line["changes"]
    for count in range(7, 17):
        _, line = await ask(Turn("Hm.", calls=[READ]), commands(count))
        assert line["actual"] < 1.1 * TRIGGER  # a cut is decided on an estimate


async def test_the_figures_are_those_of_the_request_and_not_of_its_continuation(ask, proxy, log):
    await ask(Turn("Hm.", calls=[READ]), reads(5))
    _, line = await ask(Turn(LONG_THOUGHT, calls=[READ]), reads(6))
    assert "mend:window" in line["changes"]
    assert line["estimate"] == pytest.approx(line["actual"], rel=0.1)
    assert (await the_row(proxy))["trigger"] == TRIGGER
    assert not log.warnings


async def test_a_marker_says_how_much_fits_in_a_turn_with_no_draft(ask, server):
    (step,) = reads(1, size=8000)
    await ask(Turn(LONG_THOUGHT, calls=[READ]), [step])
    whole, continued = server.prompts
    assert step.result in whole
    assert int(re.search(r"At most (\d+) lines", continued)[1]) > 0.6 * step.result.count("\n")


async def test_files_that_fit_are_not_called_too_large_because_of_a_draft(ask, server, log):
    files, others = reads(2, size=3000), commands(2, size=3600)
    for steps in (files, files + others):
        await ask(Turn("Hm.", calls=[READ]), steps)
    _, line = await ask(Turn(LONG_THOUGHT, calls=[READ]), files + others + files)
    assert all(step.result in server.prompts[0] for step in files)
    assert "mend:window" in line["changes"]
    assert "do not fit" not in server.prompts[-1] + log.text


async def test_a_continued_reply_that_meets_the_clients_cap_is_not_blamed_on_the_window(ask, proxy):
    answer, line = await ask(Turn(faults.prose(20_000), "Done."), reads(6), cap=1900)
    assert (answer.ending, "mend:window" in line["changes"]) == ("cut", True)
    assert not {"cut_off", "unmended"} & line.keys()
    assert "the agent's own cap" in await events_of(proxy)


@pytest.mark.parametrize(("api", "stream"), sdk.WAYS)
async def test_the_usage_after_a_circle_has_the_prompts_own_size(api, stream, ask):
    plain, _ = await ask(Turn("Hm.", "Fixed."), [], api, stream)

    def circling(prompt):
        return "Fixed." if "</think>" in QWEN.split(prompt)[1] else faults.CIRCLE * 200

    answer, line = await ask(circling, [], api, stream)
    assert "mend:circle" in line["changes"]
    assert answer.usage.prompt == line["actual"] == pytest.approx(plain.usage.prompt, abs=2)
    assert answer.usage.written == line["reply"]


async def test_retries_that_did_no_better_are_not_reported_as_mending(ask, proxy):
    schema = {"type": "object", "properties": {"mode": {"enum": ["a", "b"]}, "n": {"minimum": 5}}}
    tool = {"name": "wait", "description": "Wait.", "parameters": schema}

    def script(prompt):
        conversation, begun = QWEN.split(prompt)
        calls = [] if "was not run" in conversation else [Call("wait", {"n": 1})]
        return QWEN.go_on(begun, Turn("Hm.", calls=calls))

    _, line = await ask(script, [], tools=[tool])
    assert ("mend:empty" in line["changes"], line["unmended"]) == (True, "arguments")
    assert await events_of(proxy) == "The turn ended in a call with invalid arguments."


async def test_a_reply_is_continued_without_an_option_that_the_template_rejects(ask):
    turn, options = Turn(LONG_THOUGHT, calls=[READ]), {"reasoning_effort": "minimal"}
    answer, line = await ask(turn, reads(6), chat_template_kwargs=options)
    assert (answer.calls, line["after"]) == ([READ], ["RejectedParameters", "CutOff"])


async def test_a_continued_file_may_hold_many_tags_that_begin_a_call(ask):
    tags = "".join(f"\nassert parse('<tool_call>{n}') == {n}" for n in range(12))
    write = Call("write", {"path": "test.py", "content": faults.code(6500, 40_000) + tags})
    answer, line = await ask(Turn("Hm.", calls=[write]), reads(6))
    assert (answer.calls, line["changes"].count("mend:trigger")) == ([write], 12)


@pytest.mark.parametrize("stream", [True, False])
async def test_a_paused_reply_that_cannot_be_finished_ends_as_cut_off(stream, ask, monkeypatch):
    def pauses_once(pool, claim, reply):
        return reply.draft.has_calls and not reply.draft.is_carried and reply.source.progress > 40

    monkeypatch.setattr(sending, "_must_pause", pauses_once)
    monkeypatch.setattr(trigger, "_MOST_TRIGGERS", 1)
    write = Call("write", {"path": "test.py", "content": faults.code(4000) + "\nx = '<tool_call>'" * 3})
    answer, line = await ask(Turn("Hm.", calls=[write]), [], stream=stream)
    assert (line["after"][0], answer.ending, answer.calls) == ("Paused", "cut", [])


async def test_a_continuation_that_only_goes_in_circles_leaves_the_reply_cut_off(ask):
    def script(prompt):
        conversation, begun = QWEN.split(prompt)
        if "</think>" in begun or "[elbowroom: Your" in conversation:
            return ""
        return faults.CIRCLE * 200 if len(begun) > 1000 else LONG_THOUGHT

    answer, line = await ask(script, reads(6))
    assert {"mend:window", "mend:circle"} <= set(line["changes"])
    assert (answer.ending, line["unmended"]) == ("cut", "window")
