"""Histories that outgrow the window or arrive damaged, in every API."""

import json
import re
from itertools import pairwise

import pytest

from tests import agents
from tests.support import acts
from tests.support.proxy import changes, kinds
from tests.support.wires import CHAT, CHAT_STREAM, RESPONSES, RESPONSES_STREAM, TASK, TEXT, user, words

UNPAIRED = acts.reject(
    "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
    "'tool_call_id'. The following tool_call_ids did not have response messages: call_lost"
)
BROKEN_ARGUMENTS = acts.reject("Failed to parse tool call arguments as JSON: parse error at line 1", 500)


async def test_a_long_history_is_compacted_and_keeps_its_thread(wire, upstream, serve):
    upstream.as_llama(4096)
    history = wire.work(30)
    proxy = await serve()

    answer = await proxy.ask(wire, history)

    (asked,) = upstream.asked
    assert wire.text(answer) == TEXT
    assert asked.tokens <= 4096 - 1024
    assert TASK in json.dumps(asked.history[0])
    assert asked.history[-2:] == history[-2:]
    assert "compact" in kinds(answer)


async def test_between_compactions_each_prompt_starts_with_the_last(wire, upstream, serve):
    upstream.as_llama(8192)
    proxy = await serve()

    answers = [await proxy.ask(wire, wire.work(steps)) for steps in range(40, 45)]

    assert ["compact" in kinds(answer) for answer in answers] == [True, False, False, False, False]
    for before, after in pairwise(upstream.asked):
        assert after.history[:-2] == before.history


async def test_one_result_larger_than_the_window_is_shortened(wire, upstream, serve):
    upstream.as_llama(4096)
    proxy = await serve()
    answer = await proxy.ask(wire, wire.work(1, size=9000))
    assert wire.text(answer) == TEXT
    assert len(upstream.asked) == 1
    assert "shorten:1" in changes(answer)


async def test_a_paste_that_cannot_fit_is_refused_before_any_stream(wire, upstream, serve):
    upstream.as_llama(4096)
    proxy = await serve(keep_alive_after=0.001)

    answer = await proxy.ask(wire, [user(words(9000))])

    assert answer.status_code == 400
    assert "maximum context length is 4096 tokens" in wire.error(answer)["message"]
    assert len(upstream.asked) == (wire.name == "responses")  # which only its rejection counts exactly


async def test_the_message_after_a_refused_paste_works_even_when_it_joins_the_paste(wire, upstream, serve):
    upstream.as_llama(4096)
    proxy, kind = await serve(), "input_text" if wire in (RESPONSES, RESPONSES_STREAM) else "text"
    blocks = [{"type": kind, "text": text} for text in (words(9000), "Never mind that.")]

    refused, answer = [await proxy.ask(wire, [user(blocks[:count])]) for count in (1, 2)]

    assert (refused.status_code, wire.text(answer)) == (400, TEXT)
    assert "Never mind that." in upstream.asked[-1].prompt


async def test_tools_that_cannot_fit_are_named(upstream, serve):
    upstream.as_llama(4096)
    tools = [{"type": "function", "function": {"name": f"tool_{n}", "parameters": {}}} for n in range(900)]
    answer = await (await serve()).ask(CHAT, [user(TASK)], tools=tools)
    assert re.search(r"the 900 tools \d+ .* a window of \d+", CHAT.error(answer)["message"])


async def test_while_the_window_is_unknown_nothing_is_compacted(wire, upstream, serve):
    proxy = await serve()
    await proxy.ask(wire, wire.work(60))
    assert upstream.asked[0].history == wire.work(60)


@pytest.mark.parametrize("wire", [CHAT, CHAT_STREAM, RESPONSES, RESPONSES_STREAM], ids=str)
@pytest.mark.parametrize("arguments", ["", '{"path": "src/ha'])
async def test_half_a_tool_call_is_repaired_before_it_is_sent(wire, arguments, upstream, serve):
    proxy = await serve()

    answer = await proxy.ask(wire, [user(TASK), wire.call("c1", arguments), wire.result("c1", "bad call")])

    (asked,) = upstream.asked
    call = asked.history[1]
    function = call["tool_calls"][0]["function"] if "tool_calls" in call else call
    assert "path" not in json.loads(function["arguments"])
    assert "repair:arguments" in changes(answer)


async def test_a_call_with_no_result_is_repaired_once_the_upstream_has_refused_it(wire, upstream, serve):
    history = [user(TASK), wire.call("call_lost", "{}"), user("Go on")]
    upstream.will(UNPAIRED)
    proxy = await serve()

    answers = [await proxy.ask(wire, history) for _ in range(2)]

    refused, replayed, later = upstream.asked
    assert refused.history == history
    assert "No result was recorded" in replayed.prompt
    assert later.history == replayed.history
    assert all("repair:pairs" in changes(answer) for answer in answers)


async def test_a_repair_that_would_change_nothing_is_not_replayed(wire, upstream, serve):
    upstream.will(UNPAIRED)
    proxy = await serve()
    answer = await proxy.ask(wire, wire.work(2))
    assert (answer.status_code, len(upstream.asked)) == (400, 1)


async def test_half_a_character_is_replaced_once_the_upstream_has_refused_it(wire, upstream, serve):
    complaint = "parse error: invalid string: surrogate U+D800..U+DBFF must be followed by U+DC00..U+DFFF"
    upstream.will(acts.reject(complaint, 500))
    proxy = await serve()

    answer = await proxy.ask(wire, [user("cut \ud83d")])

    assert wire.text(answer) == TEXT
    assert [asked.history for asked in upstream.asked] == [[user("cut \ud83d")], [user("cut \ufffd")]]


async def test_broken_arguments_near_the_window_are_an_overflow_once(wire, upstream, serve):
    upstream.usually = BROKEN_ARGUMENTS
    proxy = await serve(context_window=16_384, completion_reserve_tokens=1024)

    answer = await proxy.ask(wire, wire.work(45))

    first, second = upstream.asked
    assert second.tokens < 0.75 * first.tokens
    assert "Failed to parse" in wire.error(answer)["message"]


async def test_broken_arguments_far_from_the_window_are_passed_on(wire, upstream, serve):
    upstream.will(BROKEN_ARGUMENTS)
    proxy = await serve(context_window=16_384)
    answer = await proxy.ask(wire, wire.work(10))
    assert (answer.status_code, len(upstream.asked)) == (500, 1)


async def test_a_crowded_window_is_warned_about_once(upstream, serve, log):
    upstream.as_llama(4096)
    proxy = await serve()
    for _ in range(2):
        await proxy.ask(CHAT, [{"role": "system", "content": words(3300)}, user(TASK)])
    (warning,) = log.warnings
    assert "of a 4096 window" in warning
    assert "a window of 16384 would do" in warning


async def test_a_summary_goes_into_the_prompt(wire, upstream, serve):
    upstream.as_llama(4096)
    proxy = await serve(summarize=True)

    answer = await _first_compacted(proxy, wire)

    previous, question, compacted = upstream.asked[-3:]
    assert "summary" in changes(answer)
    assert question.history[:-2] == previous.history
    assert question.tokens + question.cap <= 4096
    assert json.dumps(TEXT)[1:-1] in json.dumps(compacted.history)


@pytest.mark.parametrize("act", [acts.reject("No.", 500), acts.reply(" "), acts.after(acts.Gate())])
async def test_a_summary_that_fails_is_empty_or_is_late_costs_nothing_else(act, upstream, serve):
    upstream.as_llama(4096)
    await _first_compacted(await serve(), CHAT)
    *before, plain = upstream.asked
    upstream.will(*[acts.reply()] * len(before))
    upstream.usually = lambda request: act if "Write the notes" in request.prompt else acts.reply()

    answer = await _first_compacted(await serve(summarize=True, summary_timeout=0.3), CHAT)

    assert CHAT.text(answer) == TEXT
    assert upstream.asked[-1].history == plain.history


async def _first_compacted(proxy, wire):
    for steps in range(1, 60):
        if "compact" in kinds(answer := await proxy.ask(wire, wire.work(steps))):
            return answer
    raise AssertionError("nothing was compacted")


async def test_the_user_is_warned_once_of_files_that_cannot_fit_together(upstream, serve, caplog):
    upstream.as_llama(4096)
    proxy, history, told = await serve(), [user("Do they agree?")], []
    for number in range(9):
        lines = (f"zone_{number % 3}_limit_{line} = compute({line})" for line in range(900))
        history += agents.step(number, "read", {"path": f"zone{number % 3}.py"}, "\n".join(lines))
        told.append("unfit" in kinds(await proxy.ask(CHAT, history)))
    assert sum(told) > 1
    assert caplog.text.count("do not fit the window together") == 1
    assert "zone" not in caplog.text
