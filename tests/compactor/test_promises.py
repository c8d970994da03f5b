"""It fits, it keeps the cache and it keeps the thread, for any history in any dialect."""

import random
import re
from itertools import pairwise

import pytest

from proxy.dialects import DIALECTS
from proxy.errors import Failure
from proxy.history.repair import pair_calls
from tests.agents import (
    Offline,
    assistant,
    call,
    calling,
    code,
    prose,
    random_history,
    request_of,
    result,
    step,
    system,
    text_of,
    turns,
    user,
    work,
)

MARKS = re.compile(r"\[elbowroom: Excerpts.*?End of the excerpts\.\]|\[elbowroom: [^\]]*\]", re.DOTALL)


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
@pytest.mark.parametrize("seed", range(4))
async def test_every_turn_of_a_random_history(seed, dialect):
    rng = random.Random(seed)
    window, messages = rng.choice([4096, 8192]), random_history(rng, 50)
    prompts = await Offline(window).follow(messages, dialect)

    assert any(prompt.compacted_from for prompt in prompts)
    for history, prompt in zip(turns(messages), prompts, strict=True):
        seen, words = text_of(prompt.request), [m["content"] for m in history if m["role"] == "user"]
        assert prompt.request.history.weight <= window - window // 4
        assert words[0] in seen
        assert words[-1] in seen
        assert history[-1]["content"][-40:] in seen
        assert prompt.request.history.fixed == request_of(history, dialect).history.fixed
        assert pair_calls(prompt.request.history) is None
    for before, after in pairwise(prompts):
        if after.compacted_from is None:
            items = dialect.items(before.request.body)
            assert dialect.items(after.request.body)[: len(items)] == items


@pytest.mark.parametrize("seed", range(6))
async def test_what_stays_is_the_historys_own_text_in_its_order_and_role(seed):
    messages = random_history(random.Random(seed), 60)
    sent = (await Offline(4096).send(messages)).request.body["messages"]
    originals = iter(messages)
    for message in sent:
        stretches = [text.strip() for text in MARKS.split(message["content"] or "")]
        assert any(
            original | {"content": None, "tool_calls": []} == message | {"content": None, "tool_calls": []}
            and all(made in original.get("tool_calls", ()) for made in message.get("tool_calls", ()))
            and all(text in (original["content"] or "") for text in stretches)
            for original in originals
        ), message
    gone = sum(int(count) for count in re.findall(r"\[elbowroom: (\d+) steps? left out", str(sent)))
    assert (
        gone
        == sum(m["role"] == "assistant" for m in messages) - sum(m["role"] == "assistant" for m in sent)
        > 0
    )


async def test_an_old_image_leaves_a_marker():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    look = [user([{"type": "text", "text": "What is this?"}, image]), assistant("A cat.")]
    sent = (await Offline(4096).send([*look * 40, look[0]])).request.body["messages"]
    assert sent[-1] == look[0]
    assert sent[0]["content"][1]["text"].startswith("[elbowroom: an attachment is left out]")


async def test_a_history_that_fits_is_the_same_request():
    prompt = await Offline(8192).send([system(), user("Go."), *work(5)])
    assert prompt.request.raw is not None
    assert not prompt.cut


async def test_a_result_larger_than_the_window_keeps_its_head_and_tail():
    output = "FIRST LINE\n" + code(random.Random(0), 5000) + "\nLAST LINE"
    proxy, messages = Offline(8192), [user("Go."), *step(0, "bash", {"command": "make"}, output)]
    prompt = await proxy.send(messages)

    shown = prompt.request.body["messages"][-1]["content"]
    assert shown.startswith("FIRST LINE\n")
    assert shown.endswith("\nLAST LINE")
    assert "of this output are left out here" in shown
    assert 4000 < prompt.count.tokens <= 6144
    later = await proxy.send(messages + step(1, "bash", {"command": "ls"}, "a.py"))
    assert later.request.body["messages"][:3] == prompt.request.body["messages"]


async def test_of_parallel_results_the_last_stays_whole():
    rng = random.Random(0)
    outputs = [code(rng, 400), code(rng, 400), code(rng, 150)]
    calls = [call(f"c{n}", "read", {"path": f"{n}.py"}) for n in range(3)]
    prompt = await Offline(8192).send(
        [user("Go."), calling(*calls), *map(result, ["c0", "c1", "c2"], outputs)]
    )
    shown = [message["content"] for message in prompt.request.body["messages"][2:]]
    assert [text == output for text, output in zip(shown, outputs, strict=True)] == [False, False, True]


@pytest.mark.parametrize("label", ["<returncode>0</returncode>\n<output>\n", "OBSERVATION:\n", ""])
async def test_output_in_a_user_message_is_bulk(label):
    rng, messages = random.Random(0), [system(), user("Fix the parser.")]
    for number in range(30):
        messages += [assistant(f"Next.\n```bash\ncat f{number}.py\n```"), user(label + code(rng, 40))]
    messages += [assistant("Next.\n```bash\ncat huge.py\n```"), user(label + code(rng, 3000))]
    prompt = await Offline(8192).send(messages)

    assert prompt.count.tokens <= 6144
    assert "Fix the parser." in text_of(prompt.request)
    assert "f29.py" in text_of(prompt.request)


async def test_what_the_user_has_just_pasted_is_never_clipped():
    rng = random.Random(0)
    before = [user("Hello."), assistant("Here:\n```python\nprint(1)\n```")]
    fits, too_large = (user("Review this:\n" + code(rng, lines)) for lines in (270, 2000))

    prompt = await Offline(4096).send([*before, *work(9), assistant("Done."), fits])
    assert prompt.request.body["messages"][-1] == fits
    assert 3072 < prompt.count.tokens < 4096  # the reserve gave way
    with pytest.raises(Failure, match="maximum context length is 4096 tokens") as refusal:
        await Offline(4096).send([*before, too_large])
    assert (refusal.value.status, refusal.value.code) == (400, "context_length_exceeded")


async def test_a_large_cap_gives_way_before_a_result_is_shortened():
    messages = [user("Go."), *work(5), *work(1, lines=2150, first=5)]
    prompt = await Offline(32768).send({"messages": messages, "max_tokens": 32000})
    assert prompt.count.tokens > prompt.budget.trigger
    assert prompt.request.body["messages"][-1] == messages[-1]
    assert prompt.reply_room >= 4096


async def test_a_long_run_of_user_messages_can_be_cut():
    rng = random.Random(0)
    messages = [user(f"{prose(rng, 60)} ({number})") for number in range(200)]
    prompt = await Offline(4096).send(messages)
    assert prompt.count.tokens <= 3072
    assert prompt.request.body["messages"][-1] == messages[-1]


async def test_a_history_with_no_user_is_cut_and_gets_none():
    prompt = await Offline(4096).send([system(), *work(30)])
    assert prompt.count.tokens <= 3072
    assert {message["role"] for message in prompt.request.body["messages"]} == {"system", "assistant", "tool"}


@pytest.mark.parametrize(("cap", "lines", "turns_apart"), [(None, 30, 12), (32000, 30, 12), (32000, 90, 6)])
async def test_a_large_fixed_part_does_not_thrash(cap, lines, turns_apart):
    proxy, fixed = Offline(32768), system(prose(random.Random(0), 16000))
    messages = [fixed, user("Go."), *work(100, lines=lines)]
    prompts = [await proxy.send({"messages": turn, "max_tokens": cap}) for turn in turns(messages)]
    cuts = [number for number, prompt in enumerate(prompts) if prompt.compacted_from]
    assert 14000 < prompts[-1].budget.fixed < 16000
    assert not prompts[-1].budget.is_crowded
    assert len(cuts) >= 3
    assert min(later - earlier for earlier, later in pairwise(cuts)) >= turns_apart


async def test_an_old_paste_gives_way_to_a_new_one():
    rng = random.Random(0)
    pastes = [user("Review this:\n" + code(rng, 200)) for _ in range(2)]
    prompt = await Offline(4096).send(
        [user("Hi."), assistant("OK."), pastes[0], assistant("Fine."), pastes[1]]
    )
    assert prompt.request.body["messages"][-1] == pastes[1]
    assert prompt.count.tokens <= 3072


async def test_a_threshold_that_the_fixed_part_exceeds_does_not_cut_at_every_turn():
    messages = [system(prose(random.Random(0), 4000)), user("Go."), *work(40)]
    prompts = await Offline(16384, threshold=0.25).follow(messages)
    assert sum(prompt.compacted_from is not None for prompt in prompts) <= 2


async def test_a_cut_that_would_change_nothing_is_not_made():
    prompt = await Offline(4096).send([user(prose(random.Random(0), 3800))])
    assert prompt.count.tokens > prompt.budget.trigger
    assert prompt.compacted_from is None
    assert prompt.request.raw
