"""Which requests are one conversation, and so one row."""

import random

import pytest

from proxy.conversation.conversations import Conversations
from proxy.dialects import DIALECTS
from tests.agents import assistant, call, calling, request_of, result, spoken_in, system, user, work

TOOL = {"type": "function", "function": {"name": "read", "parameters": {}}}
OPENING = [system(), user("The task.")]


@pytest.fixture
def known():
    return Conversations()


@pytest.fixture
def ask(known):
    clock = iter(range(10**6))

    def ask(messages, **fields):
        timeline = request_of({"messages": messages} | fields).timeline
        return known.recognise(timeline, "agent", "route", "model", next(clock))

    return ask


def run(ask, turns, seed=0, **fields):
    [conversation] = {ask(OPENING + work(turn, seed), **fields) for turn in range(turns)}
    return conversation


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_words_and_calls_together_are_one_turn_in_every_api(dialect):
    turn = [
        calling(call("a", "read", {}), call("b", "read", {}), text="Both."),
        result("a", "1"),
        result("b", "2"),
    ]
    request = request_of(spoken_in(dialect, OPENING + turn + work(2)), dialect)
    assert request.history.fingerprint.turns == 3


def test_a_retry_a_rewind_an_edit_and_an_added_tool_keep_the_conversation(ask):
    first, history = run(ask, 6, tools=[TOOL]), OPENING + work(6)
    pruned = [
        message | {"content": "Cleared."} if message["role"] == "tool" else message for message in history
    ]
    later = [
        ask(history, tools=[TOOL]),
        ask(history, tools=[TOOL]),
        ask(pruned, tools=[TOOL]),
        ask([system("It has grep too."), *history[1:]], tools=[TOOL, TOOL]),
        ask(history[:6], tools=[TOOL]),
        ask([*history[:6], assistant("Another way."), user("Go on.")], tools=[TOOL]),
    ]
    assert set(later) == {first}


def test_a_first_request_is_a_retry_only_if_the_last_has_failed(ask):
    first = ask(OPENING)
    first.lineage.awaits_retry = True
    assert ask(OPENING) is first
    first.requests = 1
    assert ask(OPENING) is not first


@pytest.mark.parametrize("seeds", [(1, 2, 3), (1, 1, 1)], ids=["they part", "they stay in step"])
@pytest.mark.parametrize("examples", [[], [assistant("An example."), user("Now the task.")]])
@pytest.mark.parametrize("order", range(5))
def test_three_agents_with_one_task_have_three_conversations(seeds, examples, order, ask, known):
    turns, seen = [0, 0, 0], [[], [], []]
    for agent in random.Random(order).sample(range(3), 18, counts=[6] * 3):
        seen[agent].append(ask(OPENING + examples + work(turns[agent], seeds[agent])))
        turns[agent] += 1
    assert len(known.latest()) == len({own[-1] for own in seen}) == 3
    assert len(set(seeds)) == 1 or all(len(set(own[1:])) == 1 for own in seen)


@pytest.mark.parametrize("forks", [1, 2])
def test_an_agent_keeps_its_conversation_when_others_fork_its_history(forks, ask):
    main = run(ask, 8)
    main.server = "its server"
    for turn in range(1, 4):
        others = [ask(OPENING + work(3) + work(turn, seed + 1, first=50)) for seed in range(forks)]
        assert ask(OPENING + work(7 + turn)) is main
    assert len({main, *others}) == 1 + forks
    assert {(other.server, other.routing_key) for other in others} == {("its server", main.routing_key)}


def test_twins_share_no_server_and_no_routing_key(ask):
    first = ask(OPENING)
    first.server = "its server"
    twin = ask(OPENING)
    assert twin.server is None and twin.routing_key != first.routing_key


def test_a_request_for_a_title_is_not_a_turn_of_the_history_that_it_borrows(ask):
    main = run(ask, 3, tools=[TOOL])
    assert ask([system("Give a title."), *OPENING[1:], *work(3)]) is not main
    assert ask(OPENING + work(3), tools=[TOOL]) is main


def test_one_shot_requests_evict_no_agent_and_no_running_request(ask, known):
    agent, running = run(ask, 2), ask([user("A long one.")])
    running.requests = 1
    starting = ask([user("Another task.")], tools=[TOOL])
    for number in range(1000):
        ask([user(f"A title for {number}")])
    assert {agent, running, starting} <= set(known.latest())
    assert len(known.latest()) == len(known._by_opening) < 300


def stamped(task, minute):
    return [system(), user(f"The time is 03:{minute:02}.\n{task}")]


TASKS = ("Make the parser accept trailing commas, and test that.", "Write down how releases are signed here.")


def answered(conversation):
    conversation.turn_count += 1
    return conversation


def test_a_line_that_changes_in_the_first_message_keeps_the_conversation(ask, known):
    seen = [
        [
            answered(ask(stamped(task, 2 * turn + agent) + work(turn, agent)))
            for agent, task in enumerate(TASKS)
        ]
        for turn in range(5)
    ]
    assert seen == [seen[0]] * 5 and len(known.latest()) == len(known._by_opening) == 2


def test_a_failed_request_is_known_again_although_its_first_message_has_changed(ask):
    first = answered(ask(stamped(TASKS[0], 1) + work(3)))
    first.lineage.awaits_retry = True
    assert ask(stamped(TASKS[0], 2) + work(3)) is first


def test_another_task_that_is_met_in_its_second_turn_joins_no_conversation(ask):
    first = answered(ask([system(), user(TASKS[0])]))
    assert ask([system(), user(TASKS[1]), *work(1)]) is not first
    assert ask([system(), user(TASKS[0]), *work(1)]) is first


def test_tasks_from_one_template_keep_their_conversations(ask):
    openings = [[system(), user(f"{' '.join(TASKS)} The ticket is {number}.")] for number in range(3)]
    seen = [[answered(ask(opening + work(turn))) for opening in openings] for turn in range(4)]
    assert seen == [seen[0]] * 4 and len(set(seen[0])) == 3
