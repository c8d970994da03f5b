"""What an agent works from survives every cut and a restart, whatever the agent, its language and its API."""

import random
from itertools import pairwise

import pytest

from proxy.dialects import CHAT, DIALECTS
from tests.agents import Offline, assistant, code, prose, step, system, text_of, turns, user, work

RNG = random.Random(0)
OPTIONS = f"There are two ways.\n\nA: lock the row. {prose(RNG, 90)}\n\nB: add a key.\n1. Derive it.\n2. Expire it.\n\nC: queue. {prose(RNG, 90)}\n\nWhich?"  # noqa: E501
RULES = f"# Releases\n\n{prose(RNG, 150)}\nNever edit the vendor folder.\n{prose(RNG, 150)}"
REPORT = f"{prose(RNG, 120)} The renewal job swallows timeouts. {prose(RNG, 120)}"
ISSUE = f"Fix this.\n<issue>\n{code(RNG, 60)}\n</issue>"
ITEMS = ["Rename the loader", "Update the guide", "Remove the flag"]


def listed(tool, name, text, status, items=ITEMS, number=900):
    return step(number, tool, {name: [{text: item, status: "pending"} for item in items]}, "Saved.")


def added(*items):
    return [
        m for n, item in enumerate(items) for m in step(900 + n, "TaskCreate", {"subject": item}, f"#{n + 1}")
    ]


# What comes before a long run of reading, and what must then be in each prompt, in this order.
STATES = {
    "a choice": ([assistant(OPTIONS), user("B, but skip 2.")], [OPTIONS, "B, but skip 2."]),
    "a choice, then continue": (
        [assistant(OPTIONS), user("用方案 B。"), *work(3, 7, first=900), assistant("继续吗"), user("继续")],
        [OPTIONS, "用方案 B。", "继续"],
    ),
    "a finished task": (
        [
            assistant(f"I reset the database. {prose(RNG, 300)}"),
            user("New job: chart the refunds for each week."),
        ],
        ["I reset the database.", "New job: chart"],
    ),
    "a long task, then continue": (
        [assistant("Yes?"), user(REPORT * 2), assistant("Shall I?"), user("weiter")],
        [REPORT * 2, "weiter"],
    ),
    "a task with code, then a wordy nudge": (
        [
            assistant("Yes?"),
            user(ISSUE),
            assistant("Is that all?"),
            user(f"Please carry on. {prose(RNG, 40)}"),
        ],
        [ISSUE],
    ),
    "todowrite": (listed("todowrite", "todos", "content", "status"), ITEMS),
    "update_plan": (listed("update_plan", "plan", "step", "status"), ITEMS),
    "a list under unknown names": (listed("aufgaben", "punkte", "titel", "stand"), ITEMS),
    "a list in Chinese": (
        step(900, "计划", '{"项目": [{"内容": "重命名加载器", "状态": "待办"}, {"内容": "更新指南"}]}', "好"),
        ["重命名加载器", "更新指南"],
    ),
    "a list of plain lines": (step(900, "schritte", {"liste": ITEMS}, "OK"), ITEMS),
    "an answer with no question mark": (
        step(900, "confirm", {"text": "Drop the archive."}, "Nein, bloß nicht."),
        ["bloß nicht"],
    ),
    "a list that is merged": (
        listed("todo", "todos", "content", "status")
        + step(901, "todo", {"merge": True, "todos": [{"id": "1", "status": "completed"}]}, "Saved."),
        [*ITEMS, '"completed"'],
    ),
    "checkboxes": (
        step(900, "update_todo_list", {"todos": "\n".join(f"[ ] {i}" for i in ITEMS)}, "OK"),
        ITEMS,
    ),
    "items added one by one": (
        added(*ITEMS) + step(909, "TaskUpdate", {"taskId": "1", "status": "completed"}, "Updated."),
        [*ITEMS, '"completed"'],
    ),
    "one tool for each item": (
        [
            m
            for n, item in enumerate(ITEMS)
            for m in step(900 + n, "todo", {"action": "add", "text": item}, "OK")
        ]
        + step(909, "todo", {"action": "toggle", "id": 1}, "Todo #1 completed"),
        [*ITEMS, "Todo #1 completed"],
    ),
    "a plan inside a program": (
        step(900, "exec", {"input": f"const plan = {ITEMS};\nawait tools.update_plan({{plan}});"}, "{}"),
        ITEMS,
    ),
    "an approved plan": (step(900, "ExitPlanMode", {"plan": REPORT}, "Approved."), [REPORT]),
    "an answer": (
        step(900, "AskUserQuestion", {"questions": [{"question": "Drop the archive?"}]}, "No, keep it all."),
        ["Drop the archive?", "No, keep it all."],
    ),
    "an answer through an unknown tool": (
        step(900, "demander", {"texte": "Supprimer les archives ?"}, "Non, gardez tout."),
        ["Supprimer les archives ?", "Non, gardez tout."],
    ),
    "a refused call": (
        step(900, "bash", {"command": "rm -r logs"}, "The user rejected this call and said: the logs stay."),
        ["the logs stay."],
    ),
    "words like output": (
        [assistant("Fixed."), user("Exit code 1\nagain. Never touch the migrations.")],
        ["Never touch the migrations."],
    ),
    "a skill as a result": (step(900, "skill", {"name": "release"}, RULES), [RULES]),
    "a skill that is read": (step(900, "read", {"path": "skills/release/SKILL.md"}, RULES), [RULES]),
    "a skill beside a result": (
        [*step(900, "Skill", {"skill": "release"}, "Launching."), user(RULES)],
        [RULES],
    ),
    "rules from an unknown tool": (step(900, "handbuch", {"thema": "release"}, RULES), [RULES]),
    "a report": (step(900, "task", {"prompt": prose(RNG, 900)}, REPORT), [REPORT]),
    "a report from an unknown tool": (step(900, "erkunden", {"auftrag": prose(RNG, 60)}, REPORT), [REPORT]),
    "a failing test": (
        step(900, "bash", {"command": "pytest"}, f"{code(RNG, 90)}\nE AssertionError: 3 != 4\n1 failed"),
        ["AssertionError: 3 != 4"],
    ),
}


def in_order(prompt, *texts):
    places = [text_of(prompt.request).rfind(text) for text in texts]
    return -1 not in places and places == sorted(places)


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
@pytest.mark.parametrize("name", STATES)
async def test_it_survives(name, dialect):
    state, needed = STATES[name]
    start = [system(), user("Reset the database."), *work(2, 5, first=800), *state]
    histories, proxy = turns([*start, *work(40)])[-40::3], Offline(8192)
    prompts = [await proxy.send(history, dialect) for history in histories]
    restarted = await Offline(8192).send(histories[-1], dialect)
    assert sum(prompt.compacted_from is not None for prompt in prompts) >= 2
    assert all(in_order(prompt, *needed) for prompt in [*prompts, restarted])


async def test_only_the_latest_list_stays():
    lists = [
        *listed("todo", "todos", "content", "status", ["Old one", "Old two"], 899),
        *STATES["todowrite"][0],
    ]
    lists[0]["tool_calls"][0]["function"]["name"] = "todowrite"
    prompt = await Offline(8192).send([user("Go."), *work(9, 1), *lists, *work(200)])
    assert "Old one" not in text_of(prompt.request)


async def test_a_test_that_passes_now_is_not_shown_failing():
    runs = step(900, "bash", {"command": "pytest"}, f"{code(RNG, 40)}\nValueError: bad width")
    runs += step(901, "bash", {"command": "pytest 2>&1 | tail"}, "3 passed")
    seen = text_of((await Offline(8192).send([user("Go."), *runs, *work(40)])).request)
    assert "3 passed" in seen
    assert "bad width" not in seen


async def test_the_file_being_edited_outlasts_later_reading():
    text = code(RNG, 40)
    edit = step(901, "edit", {"path": "src/core.py", "old": "a\nb", "new": "c\nd"}, "Edited.")
    messages = [
        user("Go."),
        *work(20, 3),
        *step(900, "read", {"path": "src/core.py"}, text),
        *edit,
        *work(12, first=20),
    ]
    assert text in text_of((await Offline(8192).send(messages)).request)


@pytest.mark.parametrize(
    "wrap", [system, lambda text: user(f"<system-reminder>\n{text}\n</system-reminder>")]
)
async def test_notices_keep_their_order(wrap):
    messages = [system(), user("Plan it.")]
    for number in range(3):
        messages += [
            wrap("Plan mode is active."),
            *work(9, first=20 * number),
            assistant("Ready."),
            user("Go."),
        ]
        messages += [wrap("Exited plan mode."), *work(9, first=20 * number + 9)]
    for history, prompt in zip(turns(messages), await Offline(4096).follow(messages), strict=True):
        said, seen = str(history), text_of(prompt.request)
        assert (said.rfind("Exited") > said.rfind("is active")) == (
            seen.rfind("Exited") > seen.rfind("is active")
        )


@pytest.mark.parametrize(
    "wrap", ["<environment_details>\n{}\n</environment_details>", "<lage>\n{}\n</lage>", "{}"]
)
async def test_boilerplate_does_not_push_out_words(wrap):
    messages, status = [user("Go."), assistant("Yes?"), user("Leave billing alone.")], prose(RNG, 90)
    for number in range(80):
        messages += [*work(1, lines=9, first=number), user(wrap.format(f"Time: 10:{number}\n{status}"))]
        messages += [assistant("Done."), user(f"Also do {prose(RNG, 9)}")] * (number % 10 == 0)
    prompt = await Offline(4096).send(messages)
    assert in_order(prompt, "Leave billing alone.", *(m["content"] for m in messages if "Also do" in str(m)))


@pytest.mark.parametrize("tag", ["feedback", "antwort"])
async def test_an_agent_with_no_native_calls_keeps_feedback_and_its_list(tag):
    def reading(number):
        call = assistant(f"<read_file>\n<path>src/{number}.py</path>\n</read_file>")
        return [call, user(f"[read_file for 'src/{number}.py'] Result:\n{code(RNG, 30)}")]

    messages = [user("<task>\nAdd a check.\n</task>"), *reading(0)]
    messages += [assistant("<attempt_completion>\n<result>It is in.</result>\n</attempt_completion>")]
    messages += [
        user(f"[attempt_completion] Result:\n<{tag}>\nNow move to UTC, and leave billing alone.\n</{tag}>")
    ]
    messages += [
        assistant("<todos>\n[ ] Find dates\n[ ] Convert them\n</todos>"),
        user("[todos] Result:\nSaved."),
    ]
    messages += [message for number in range(1, 40) for message in reading(number)]
    assert in_order(
        (await Offline(8192).follow(messages))[-1], "It is in.", "Now move to UTC", "Convert them"
    )


def instructed(count, words=8):
    rng, messages, said = random.Random(0), [system(), user("The task.")], []
    for number in range(count):
        said.append(f"Rule {number}:\n  {prose(rng, words)}")
        messages += [*work(2, first=2 * number), assistant("Done."), user(said[-1])]
    return messages, said


async def test_every_instruction_stays_word_for_word():
    messages, said = instructed(40)
    assert in_order((await Offline(8192).follow(messages))[-1], *said)


async def test_the_first_and_the_latest_instructions_stay_when_not_all_can():
    messages, said = instructed(100, words=60)
    seen = text_of((await Offline(8192).send(messages)).request)
    kept = [words in seen for words in said[1:]]
    assert kept == sorted(kept)
    assert 20 < sum(kept) < 100
    assert seen.index("The task.") < seen.index("Done.") < seen.index(said[0])


@pytest.mark.parametrize(
    "bulk",
    [
        [assistant("Noted."), user("This is the log:\n" + code(RNG, 400))],
        [*step(900, "Skill", {"skill": "charts"}, "Launching."), user(prose(RNG, 9000))],
        work(1, lines=450, first=900),
    ],
    ids=["paste", "skill", "result"],
)
async def test_bulk_does_not_push_out_the_words_before_it(bulk):
    messages, said = instructed(20, words=40)
    assert in_order(await Offline(8192).send([*messages, *bulk, *work(1, first=901)], CHAT), *said)


@pytest.mark.parametrize(
    ("tool", "output"),
    [
        ("bash", "user/models.py:{}:    def name(self):"),
        ("bash", "user\t0m0.{}s"),
        ("bash", "The user denied_{} does not exist."),
        ("bash", "<answer>\n{}\n</answer>"),
        ("ask_docs", "See chapter {}."),
    ],
)
async def test_output_that_passes_for_the_users_words_does_not_push_out_their_request(tool, output):
    request = "A new task.\n" + "\n".join(
        f"{n}. `check_{n}()` returns ERR_{n} if x[{n}] > 7." for n in range(40)
    )
    start, later = [user("Go."), *work(2), assistant("Done."), user(request)], []
    for number in range(16):
        later += [*step(100 + number, tool, {"q": number}, output.format(number)), *work(1, first=number + 2)]
    prompts = await Offline(8192).follow(start + later)
    assert prompts[-1].cut
    assert all(request in text_of(prompt.request) for prompt in prompts[3:])


SUMMARY = "\n\n".join(f"## Part {n}\n\n- `src/a{n}.py`: {prose(RNG, 90)}" for n in range(8))


@pytest.mark.parametrize(
    "opening",
    [
        [user("What did we do so far?"), assistant(SUMMARY), user("Continue if you have next steps.")],
        [user(f"This session is being continued from an earlier one. Here is its summary:\n{SUMMARY}")],
        [user("Go."), user(f"Another language model began this, and produced a summary:\n{SUMMARY}")],
        [user(f"<state_snapshot>\n{SUMMARY}\n</state_snapshot>"), assistant("Got it."), user("Go on.")],
    ],
    ids=["opencode", "claude code", "codex", "qwen"],
)
async def test_a_clients_own_summary_outlasts_later_requests(opening):
    later, _ = instructed(6, words=12)
    prompts = await Offline(8192).follow([*opening, *later[2:], *work(30, first=50)])
    assert all(SUMMARY in text_of(prompt.request) for prompt in prompts[1:])


@pytest.mark.parametrize(
    "stale",
    [
        [assistant("Noted."), user("This is the log:\n" + code(RNG, 150))],
        step(900, "task", {"prompt": "Look."}, prose(RNG, 1500)),
        step(900, "bash", {"command": "pytest"}, f"Traceback:\n{code(RNG, 150)}\nValueError: no"),
    ],
    ids=["paste", "report", "trace"],
)
async def test_the_last_steps_stay_unbroken(stale):
    start = [user("Go."), *stale, assistant(REPORT), user("That is settled. Now tidy up all the modules.")]
    messages = start + work(20, lines=70)
    for history, prompt in list(zip(turns(messages), await Offline(8192).follow(messages), strict=True))[6:]:
        assert prompt.request.body["messages"][-6:] == history[-6:]


async def test_on_a_tight_window_cuts_are_several_turns_apart():
    """Three steps fit behind this opening, but a cut that kept all three would leave no room for the next."""
    prompts = await Offline(8192).follow(
        [system(prose(RNG, 2000)), user(prose(RNG, 700)), *work(18, lines=70)]
    )
    cuts = [turn for turn, prompt in enumerate(prompts) if prompt.compacted_from]
    assert len(cuts) > 3
    assert all(later - earlier >= 2 for earlier, later in pairwise(cuts))


async def test_a_run_too_long_to_stay_before_a_large_read_keeps_its_end():
    run = step(900, "bash", {"command": "sh check.sh"}, f"{code(RNG, 200)}\nNext is south.py")
    prompt = await Offline(8192).send([user("Go."), *work(9), *run, *work(1, lines=300, first=9)])
    assert "Next is south.py" in text_of(prompt.request)
