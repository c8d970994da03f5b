import pytest

from proxy.dialects import MESSAGES, RESPONSES
from proxy.history.voices import is_output
from proxy.pipeline.conversations import Conversations
from tests.agents import assistant, request_of, spoken_in, system, user, work

COMMAND = assistant("Let me look.\n```bash\nls\n```")
LISTING = "src/a.py\nsrc/b.py\n"


def test_the_opening_is_the_first_run_of_user_messages():
    thread = request_of([system(), system(), user("Environment."), user("The task."), *work(2)]).thread
    assert thread.opening == range(2, 4)
    assert thread.steps == [0, 2]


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
    assert request_of({"input": items}, RESPONSES).thread.steps == [0, 7]


@pytest.mark.parametrize(
    ("before", "text", "expected"),
    [
        (COMMAND, LISTING, True),
        (assistant("Done."), "I ran this command:\n\nls\n\nAnd got this output:\n\na.py", True),
        (assistant("```read\npath: a.py\n```"), LISTING, True),
        (assistant("Looking.\nlist_files('src')"), LISTING, True),
        (COMMAND, "<returncode>0</returncode>\n<output>ok</output>", True),
        (assistant("Reading."), "[read_file for 'a.py'] Result:\nx = 1", True),
        (COMMAND, "No, use the other folder instead.", False),
        (assistant("Try:\n```python\nprint(1)\n```"), LISTING, False),
        (assistant("Which files?"), LISTING, False),
    ],
)
def test_output_is_told_from_the_users_words(before, text, expected):
    assert is_output(request_of([user("Go."), before, user(text)]).history, 2) is expected


def test_an_agent_with_tools_gets_no_unlabelled_output():
    body = {"messages": [user("Go."), COMMAND, user(LISTING)], "tools": [{"type": "function"}]}
    assert not is_output(request_of(body).history, 2)


def recognised(conversations, request):
    return conversations.recognise(request.thread, "agent", "route", "model", now=0).id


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
