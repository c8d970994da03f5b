"""Providers that insist on reasoning, or on their own signature, accept what our cuts and notes make."""

import json

from tests.support import acts
from tests.support.proxy import kinds
from tests.support.wires import CHAT, MESSAGES, TEXT, user

CLEAR_THINKING = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
THINKING = {"type": "enabled", "budget_tokens": 1024}


def wants_reasoning(request):
    for message in request.history:
        if message["role"] == "assistant" and not message.get("reasoning_content"):
            return acts.reject("thinking is enabled but reasoning_content is missing in assistant message")
    return acts.reply()


def like_anthropic(request):
    is_thinking = request.json["thinking"]["type"] == "enabled"
    turns = [message["content"] for message in request.history if message["role"] == "assistant"]
    if any(block["type"] == "thinking" and not block["signature"] for turn in turns for block in turn):
        return acts.reject("messages.1.content.0: Invalid `signature` in `thinking` block")
    if is_thinking and turns[-1][0]["type"] == "tool_use":
        return acts.reject("Expected `thinking` or `redacted_thinking`, but found `tool_use`.")
    if not is_thinking and "clear_thinking" in json.dumps(request.json.get("context_management")):
        return acts.reject("`clear_thinking_20251015` strategy requires `thinking` to be enabled or adaptive")
    return acts.reply()


def with_reasoning(history):
    thought = {"reasoning_content": "Let me think about this for a while. " * 60}
    return [message | thought if message["role"] == "assistant" else message for message in history]


def with_thinking(history, signature):
    block = {"type": "thinking", "thinking": "Let me see.", "signature": signature}
    return [
        message | {"content": [block, *message["content"]]} if message["role"] == "assistant" else message
        for message in history
    ]


async def test_reasoning_that_a_cut_has_emptied_is_filled_again(upstream, serve):
    upstream.window, upstream.usually = 8192, wants_reasoning
    todos = {"todos": [{"content": "Fix the parser", "status": "in_progress"}]}
    call = {"id": "p", "type": "function", "function": {"name": "todowrite", "arguments": json.dumps(todos)}}
    plan = [{"role": "assistant", "content": "", "tool_calls": [call]}, CHAT.result("p", "1 todo")]
    task, *work = CHAT.work(40)

    answer = await (await serve()).ask(CHAT, with_reasoning([task, *work[:4], *plan, *work[4:]]))
    assert CHAT.text(answer) == TEXT
    assert {"cut", "repair"} <= kinds(answer)


async def test_thinking_is_turned_off_for_a_call_whose_signature_a_cut_has_voided(upstream, serve):
    upstream.window, upstream.usually = 8192, like_anthropic
    history = with_thinking(MESSAGES.work(60), "signed")
    fields = {"thinking": THINKING, "context_management": CLEAR_THINKING}

    answer = await (await serve()).ask(MESSAGES, history, cap=2000, **fields)
    assert MESSAGES.text(answer) == TEXT
    assert {"cut", "repair"} <= kinds(answer)


async def test_thinking_that_a_local_model_wrote_is_left_out_for_anthropic(upstream, serve):
    upstream.usually = like_anthropic
    answer = await (await serve()).ask(MESSAGES, with_thinking(MESSAGES.work(2), ""), thinking=THINKING)
    assert MESSAGES.text(answer) == TEXT


async def test_the_turn_before_a_note_has_reasoning_if_the_history_does(upstream, serve):
    upstream.usually = wants_reasoning
    upstream.will(acts.reply(""))
    proxy = await serve(mend_replies=True)

    answer = await proxy.ask(CHAT, [*with_reasoning(CHAT.work(1)), user("Go on.")])
    assert (CHAT.text(answer), len(upstream.asked)) == (TEXT, 2)
