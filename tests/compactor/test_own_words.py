"""The model's own calls and code come back whole or not at all, and a gap is a record of its work."""

import random
import re
from itertools import pairwise

import pytest

from proxy.dialects import DIALECTS
from proxy.history.repair import pair_calls
from proxy.history.view import CALLS, Role
from tests.agents import (
    Offline,
    assistant,
    call,
    calling,
    code,
    prose,
    request_of,
    result,
    step,
    text_of,
    turns,
    user,
    work,
)

every_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
RNG = random.Random(0)
BULK = "value = compute(12, 34)\n" * 400
FENCED = re.compile(r"```.*?```", re.DOTALL)


def own_parts(request):
    history = request.history
    mine = (index for index, entry in enumerate(history.entries) if entry.role is Role.ASSISTANT)
    return [part for index in mine for part in history.parts(index)]


def busy_history(rng):
    messages = [user("Go.")]
    for number in range(24):
        block = f"```python\n{code(rng, rng.choice([3, 40, 200]))}\n```"
        text = f"{prose(rng, 12)} {prose(rng, 30)}\n\n{block}\n\n{prose(rng, 20)}"
        if rng.random() < 0.3:
            messages += [assistant(text), user(rng.choice(["Yes.", prose(rng, 20)]))]
            continue
        sizes = rng.choices([1, 30, 600], [5, 4, 1], k=rng.choice([1, 1, 3]))
        writes = {
            f"c{number}_{n}": {"path": f"src/a{n}.py", "content": code(rng, size)}
            for n, size in enumerate(sizes)
        }
        messages += [
            calling(
                *(call(id_, "write", given) for id_, given in writes.items()), text=rng.choice([None, text])
            )
        ]
        messages += [result(id_, "Written.") for id_ in writes] + [user(prose(rng, 9))] * (rng.random() < 0.2)
    return messages


@pytest.mark.parametrize("seed", range(6))
async def test_no_prompt_holds_a_damaged_copy_of_the_models_own_work(seed):
    dialect, proxy = DIALECTS[seed % 3], Offline(4096)
    for history in turns(busy_history(random.Random(seed))):
        prompt, own = await proxy.send(history, dialect), own_parts(request_of(history, dialect))
        blocks = {block for part in own for block in FENCED.findall(part.text)}
        assert prompt.count.tokens <= 3072
        assert pair_calls(prompt.request.history) is None
        assert prompt.request.history.entries[-1].role is not Role.ASSISTANT
        assert [m["content"] for m in history if m["role"] == "user"][-1] in text_of(prompt.request)
        for part in own_parts(prompt.request):
            if part.kind in CALLS:
                assert part.text in (each.text for each in own)
            else:
                assert any(each.text.startswith(part.text) for each in own)
                assert part.text.count("```") == 2 * len(blocks.intersection(FENCED.findall(part.text)))


@every_dialect
async def test_a_call_that_is_larger_than_the_window_becomes_a_record(dialect):
    written = {"path": "big.py", "content": code(RNG, 3000)}
    prompt = await Offline(4096).send(
        [user("Go."), *work(1), *step(9, "write", written, "Written.")], dialect
    )
    assert text_of(prompt.request).endswith("[elbowroom: 1 step left out. You wrote big.py (Written.).]")


async def test_replies_of_mere_code_go_and_the_roles_still_alternate():
    messages = [user("Answer in code only.")]
    for number in range(20):
        messages += [assistant(f"```python\n{code(RNG, 40)}\n```"), user(f"Now do number {number}.")]
    prompt = await Offline(4096).send(messages)
    sent = prompt.request.body["messages"]
    assert all(one["role"] != other["role"] for one, other in pairwise(sent))
    assert all(message in messages for message in sent if message["role"] == "assistant")
    assert re.findall(r"number (\d+)", text_of(prompt.request)) == [str(number) for number in range(20)]


async def test_reasoning_stays_whole_or_goes():
    thought = prose(RNG, 700)
    messages = [
        m | {"reasoning_content": thought} if m["role"] == "assistant" else m for m in work(30, lines=3)
    ]
    messages[6:6] = [
        assistant("Done.") | {"reasoning_content": thought},
        user("Go on with the other modules now."),
    ]
    sent = (await Offline(4096).send([user("Go."), *messages])).request.body["messages"]
    assert {message.get("reasoning_content") for message in sent} == {None, "", thought}


def run(number, command, output):
    return step(number, "bash", {"command": command}, output)


async def record_of(*steps):
    history = [user("Go."), *(message for each in steps for message in each), *work(14, lines=90)]
    return (await Offline(8192).send(history)).request.body["messages"][0]["content"].rpartition("\n")[2]


async def test_a_gap_names_the_work_in_order_with_the_outcomes_that_results_state():
    edit = step(902, "edit", {"path": "src/a.py", "old": BULK, "new": "b"}, "Done.")
    record = await record_of(
        step(900, "read", {"path": "src/a.py"}, BULK * 2),
        run(901, 'grep "size > self.limit" src', f"{BULK}\n3 failed"),
        edit,
        step(903, "write", {"path": "b.py", "content": BULK * 2}, "Error: permission denied"),
        run(904, "cd src && pytest -q", f"{BULK}\n12 passed in 0.1s\nProcess exited with code 0"),
        run(905, "./deploy", BULK),
    )
    assert (
        'You read src/a.py; ran `grep "size > self.limit" src`; edited src/a.py; '
        "tried to write b.py (Error: permission denied); "
        "ran `pytest -q` (12 passed, exit code 0), `./deploy`; read src/module_0_0.py, "
    ) in record


async def test_a_gap_gives_the_last_conclusion():
    said = run(900, "make", BULK)
    said[0]["content"] = "The limit is off by one in the parser. Let me build it:"
    assert (await record_of(said)).endswith('You said: "The limit is off by one in the parser."]')


@pytest.mark.parametrize("later", [0, 20, 200])
async def test_a_record_never_has_a_change_without_the_command_that_undid_it(later):
    undo = run(900, "./undo", BULK)
    fix = step(901, "edit", {"path": "fix.py", "old": BULK, "new": BULK}, "Done.")
    record = await record_of(
        undo, fix, run(902, "./undo", BULK), *(run(n, f"make t{n}", BULK) for n in range(later))
    )
    assert record.find("./undo") >= record.find("fix.py")
    assert ("fix.py" in record) == (later == 0) or later == 20


async def test_a_failed_script_that_is_too_long_to_stay_leaves_its_error():
    script = f"cat > check.py <<E\n{code(RNG, 300)}\nE\npython check.py"
    record = await record_of(run(900, script, "Traceback:\nNameError: no name 'rates'\nExit code 1"))
    assert "(NameError: no name 'rates', exit code 1)" in record
    assert "check.py" in record
    assert "def " not in record


async def test_every_gap_names_something():
    messages = [user("Go.")]
    for number in range(60):
        messages += [*work(2, first=2 * number), assistant("Done."), user(f"Rule {number}.")]
    gaps = re.findall(
        r"\[elbowroom: \d+ steps? left out(.*)", text_of((await Offline(8192).send(messages)).request)
    )
    assert len(gaps) > 30
    assert all("read" in gap for gap in gaps)
