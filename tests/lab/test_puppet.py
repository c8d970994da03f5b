"""The scripted model on a real llama-server, read through the official SDKs."""

import pytest

from lab.puppet import puppet, rest_of
from lab.sdk import WAYS, Call, Question, Step, ask, tool

REPLY = (
    "I need the file.\n</think>\n\nLet me look.\n\n"
    "<tool_call>\n<function=read>\n<parameter=path>\na.py\n</parameter>\n</function>\n</tool_call>"
)
QUESTION = Question("Fix it.", [Step(Call("read", {"path": "b.py"}), "import a")], [tool("read", "path")])


def test_the_server_parses_the_scripted_reply_in_every_api():
    with puppet(lambda prompt: REPLY, "qwen3_8", "-c", "1024") as server:
        answers = [ask(server.url, api, QUESTION, stream=stream, strict=False) for api, stream in WAYS]
        assert server.tokens_written() == sum(answer.usage.written for answer in answers)
        assert [server.count(prompt) for prompt in server.prompts] == [each.usage.prompt for each in answers]

    for answer in answers:
        assert (answer.thinking.strip(), answer.text.strip()) == ("I need the file.", "Let me look.")
        assert (answer.calls, answer.ending) == ([Call("read", {"path": "a.py"})], "calls")


def test_a_new_script_takes_over_and_its_error_is_raised():
    with pytest.raises(ZeroDivisionError), puppet(lambda prompt: "One.", "qwen2_5", "-c", "1024") as server:
        assert ask(server.url, "chat", Question("Count."), stream=False).text == "One."
        server.play(lambda prompt: "Two.")
        assert ask(server.url, "chat", Question("Go on."), stream=False).text == "Two."
        assert ["Go on." in prompt for prompt in server.prompts] == [True]
        server.play(lambda prompt: 1 / 0)
        ask(server.url, "chat", Question("Fail."), stream=False)


def test_a_reply_goes_on_from_where_its_prompt_ends():
    assert rest_of(REPLY, "<think>\n" + REPLY[:60]) == REPLY[60:]
    assert rest_of(REPLY, "<think>\nAnother thought." + REPLY[16:90]) == REPLY[90:]
    assert rest_of(REPLY, "<think>\n") is None
