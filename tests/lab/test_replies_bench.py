"""The benchmark of replies: its scripted model writes what the server parses, and its faults are real."""

import pytest

from lab import faults
from lab.bench.replies import main
from lab.bench.replies.cases import FAULTY, TOOLS
from lab.bench.replies.trial import Model
from lab.markup import MARKUPS, Turn
from lab.puppet import puppet
from lab.sdk import Call, Question, Step, ask

TURN = Turn(
    "The file is missing, so I will write it.", calls=[Call("write", {"path": "a", "content": "b\nc"})]
)
STEPS = [Step(Call("read", {"path": "a"}), "There is no such file.")]


@pytest.mark.parametrize("template", MARKUPS)
def test_the_server_reads_back_what_the_model_means(template):
    markup = MARKUPS[template]
    with puppet(lambda prompt: markup.go_on(markup.split(prompt)[1], TURN), template, "-c", "2048") as server:
        answer = ask(server.url, "chat", Question("Go.", STEPS, TOOLS), stream=False)
        (prompt,) = server.prompts

    assert (answer.thinking.strip(), answer.calls) == (TURN.thought * markup.thinks, TURN.calls)
    assert not faults.is_told_something(prompt, [STEPS[0].result], "")


@pytest.mark.parametrize("markup", MARKUPS.values(), ids=MARKUPS)
def test_the_model_goes_on_from_any_point_and_acts_once_its_thought_is_closed(markup):
    whole = markup.write(TURN)
    assert all(whole[:at] + markup.go_on(whole[:at], TURN) == whole for at in range(len(whole)))
    closed = markup.write(Turn("Enough of that."))
    assert markup.go_on(closed, TURN).strip() == markup.call(TURN.calls[0])


def test_a_habit_lasts_until_the_prompt_says_something_new():
    case = next(case for case in FAULTY if case.name == "The same call keeps failing")
    model, result, opening = Model(case, "qwen2_5"), case.steps[-1].result, "<|im_start|>assistant\n"

    assert all("make totals" in model(f"{result}<|im_end|>\n{opening}") for _ in range(2))
    assert "src/tax.py" in model(f"{result}\nAny words at all will do.<|im_end|>\n{opening}")


def test_with_no_proxy_a_slip_ends_the_task_and_a_good_reply_passes(capsys):
    assert main(["--run", "none", "--templates", "qwen3_8", "--only", "thinking"]) == 0

    printed = capsys.readouterr().out
    assert "| Thinking meets the window | 0 of 1 |" in printed
    assert "| A call is in open thinking | 0 of 1 |" in printed
    assert "| Thinking goes through a table | 0 of 1 |" in printed
