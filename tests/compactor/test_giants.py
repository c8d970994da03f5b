"""No message ends a conversation for good, and none makes planning slow."""

import random

import pytest

from proxy.dialects import DIALECTS
from proxy.errors import Failure
from tests.agents import (
    Offline,
    assistant,
    call,
    calling,
    code,
    prose,
    result,
    step,
    system,
    text_of,
    user,
    work,
)

RNG = random.Random(0)
GIANT = user(f"Explain this, and never use sudo.\n{code(RNG, 2000)}")
every_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)


@every_dialect
@pytest.mark.parametrize("between", [[assistant("The request failed.")], []], ids=["answered", "unanswered"])
async def test_after_a_paste_is_refused_the_next_message_works(dialect, between):
    proxy = Offline(8192)
    for _ in range(2):
        with pytest.raises(Failure, match="maximum context length"):
            await proxy.send([GIANT], dialect)
    prompt = await proxy.send([GIANT, *between, user("Never mind. Say hello.")], dialect)
    assert prompt.count.tokens <= 6144
    assert all(words in text_of(prompt.request) for words in ("never use sudo.", "Never mind. Say hello."))


@pytest.mark.parametrize(
    "moved_on", [[], [assistant("It is code."), user("Now tidy the settings of this project, please.")]]
)
async def test_a_huge_first_message_does_not_force_a_cut_at_every_turn(moved_on):
    prompts = await Offline(8192).follow([user(f"Explain:\n{code(RNG, 560)}"), *moved_on, *work(30)])
    assert 5800 < prompts[0].count.tokens < 8192
    assert sum(prompt.compacted_from is not None for prompt in prompts) <= 6


@every_dialect
@pytest.mark.parametrize(
    "loaded",
    [
        [*step(0, "Skill", {"skill": "config"}, "Launching."), user(prose(RNG, 90_000))],
        [*step(0, "laden", {}, "Geladen."), user(prose(RNG, 90_000))],
        [user(f"Base directory for this skill: config\n\n{prose(RNG, 90_000)}")],
    ],
    ids=["skill", "unknown tool", "slash command"],
)
async def test_a_giant_skill_is_shortened(dialect, loaded):
    prompt = await Offline(8192).send([user("Add a hook."), *loaded], dialect)
    assert 3000 < prompt.count.tokens <= 6144
    assert "Add a hook." in text_of(prompt.request)


@pytest.mark.parametrize("steps", [30, 3000])
@pytest.mark.parametrize("label", ["Assistant tool call", "Assistant tool calls"])
async def test_a_history_written_into_one_message_is_thinned_like_one(steps, label):
    todos = '[{"content":"Rename the loader","status":"pending"},{"content":"Ship it","status":"pending"}]'
    lines = [
        "[User]: Tidy up.",
        f"[Assistant]: A or B? {prose(RNG, 99)} B adds a key. {prose(RNG, 99)}",
        "[User]: B",
    ]
    lines += [f"[{label}]: todowrite(todos={todos})", "[Tool result]: Saved."]
    for number in range(steps):
        lines += [f'[{label}]: read(path="{number}.py")', f"[Tool result]: {code(RNG, 30)}"]
    text = "<conversation>\n" + "\n\n".join(lines) + "\n</conversation>\n\nSummarise it, in this form: ..."
    prompt = await Offline(8192).send([system("You write summaries."), user(text)])
    seen = text_of(prompt.request)
    assert 3500 < prompt.count.tokens <= 6144
    for needed in (
        "[User]: Tidy up.",
        "B adds a key.",
        "[User]: B\n",
        todos,
        lines[-1],
        f'"{steps - 29}.py"',
        "in this form",
    ):
        assert needed in seen


@pytest.mark.parametrize(
    "unit", ["<parameter=a>", "<a>\n", "</a>\n<a>", "```", "f(", "a.", "\n\n", "[", " ", "[User]: \n"]
)
async def test_no_text_makes_planning_quadratic(unit):
    """Work that is quadratic in a text of this size would take minutes."""
    text = unit * (300_000 // len(unit))
    messages = [
        user(text),
        assistant(text),
        user(text),
        assistant(f"{text}\n```"),
        user(text),
        assistant("Done."),
    ]
    assert (await Offline(8192).send([*messages, user("What was a for?")])).count.tokens <= 6144
    calls = step(0, "bash", {"command": text}, text) + step(1, "patch", {"input": text}, f"{text} error")
    assert (await Offline(8192).send([user("Go."), *calls, *work(1, first=2)])).count.tokens <= 6144


async def test_five_thousand_steps_are_as_healthy_as_fifty():
    messages = [system(), user("The task."), *work(2, lines=9), assistant("Done."), user("Keep the API.")]
    prompt = await Offline(4096).send(messages + work(5000, lines=9, first=2))
    assert prompt.count.tokens < 2048
    assert all(text in text_of(prompt.request) for text in ("Keep the API.", "module_0_4995.py"))


async def test_a_step_with_thousands_of_calls_is_planned_in_linear_time():
    ids = [f"c{number}" for number in range(8000)]
    calls = calling(*(call(id_, "TaskUpdate", {"taskId": id_}) for id_ in ids), text="All of them.")
    messages = [
        user("Go."),
        calls,
        *(result(id_, "Updated.") for id_ in ids),
        assistant("Done."),
        user("Next."),
    ]
    assert (await Offline(8192).send(messages)).count.tokens <= 6144
