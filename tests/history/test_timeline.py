from proxy.conversation.conversations import Conversations
from proxy.dialects import MESSAGES, RESPONSES
from tests.agents import request_of, spoken_in, system, user, work


def test_the_first_step_is_the_users_opening():
    timeline = request_of([system(), system(), user("Environment."), user("The task."), *work(2)]).timeline
    assert timeline.steps == [range(2), range(2, 4), range(4, 6)]


def test_reasoning_calls_and_outputs_are_one_step_even_when_they_interleave():
    def made(call_id):
        return {"type": "function_call", "call_id": call_id, "name": "f", "arguments": "{}"}

    def output(call_id):
        return {"type": "function_call_output", "call_id": call_id, "output": "x"}

    thought = {"type": "reasoning", "encrypted_content": "sealed", "summary": []}
    items = [
        user("Go."),
        thought,
        made("a"),
        made("b"),
        output("a"),
        made("c"),
        output("b"),
        output("c"),
        thought,
    ]
    assert request_of({"input": items}, RESPONSES).timeline.steps == [range(1), range(1, 8), range(8, 9)]


def recognised(conversations, request):
    return conversations.recognise(request.timeline, "agent", "route", "model", now=0).id


def test_a_cache_marker_that_moves_does_not_make_a_new_conversation():
    conversations, ids = Conversations(), set()
    for turn in range(4):
        body = spoken_in(MESSAGES, [user("Go."), *work(turn)])
        body["messages"][-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
        ids.add(recognised(conversations, request_of(body, MESSAGES)))
    assert len(ids) == 1


def test_agents_that_open_alike_part_when_their_histories_do():
    conversations = Conversations()
    ids = [
        [recognised(conversations, request_of([user("Go."), *work(turn, seed)])) for seed in (1, 2)]
        for turn in range(4)
    ]
    assert ids[1] == ids[2] == ids[3]
    assert ids[1][0] != ids[1][1]
