"""A remembered cut survives what real clients do to their histories, and goes to no one else."""

import json
import random
from itertools import pairwise, takewhile

import pytest

from proxy.compactor.memory import Cuts
from tests.agents import Offline, assistant, code, prose, request_of, system, text_of, turns, user, work

HISTORY = [system("Today is Monday."), user("The task."), *work(30)]


@pytest.fixture
async def proxy():
    proxy = Offline(8192)
    proxy.last = (await proxy.follow(HISTORY))[-1]
    assert proxy.last.cut.gone
    return proxy


def respelled(message):
    calls = [
        made
        | {
            "function": made["function"]
            | {"arguments": json.dumps(json.loads(made["function"]["arguments"]), indent=1)}
        }
        for made in message.get("tool_calls", ())
    ]
    return message | {"tool_calls": calls} if calls else message


EDITS = {
    "a retry": lambda history: history,
    "a new date": lambda history: [system("Today is Tuesday."), *history[1:]],
    "a shorter first message": lambda history: [history[0], user("Task."), *history[2:]],
    "names on results": lambda history: [m | {"name": "read"} if m["role"] == "tool" else m for m in history],
    "arguments serialised anew": lambda history: list(map(respelled, history)),
    "content as parts": lambda history: [
        m | {"content": [{"type": "text", "text": m["content"]}]} if m["content"] else m for m in history
    ],
    "a rewind": lambda history: history[:-2],
    "a branch": lambda history: history[:-2] + work(1, seed=9),
}


@pytest.mark.parametrize("edit", EDITS)
async def test_the_cut_survives(proxy, edit):
    prompt = await proxy.send(EDITS[edit](HISTORY))
    assert prompt.compacted_from is None
    assert prompt.cut == proxy.last.cut


async def test_no_rewind_needs_a_new_cut():
    proxy = Offline(8192)
    first = await proxy.follow(HISTORY)
    for history in reversed(turns(HISTORY)):
        prompt = await proxy.send(history)
        assert prompt.compacted_from is None
        assert prompt.cut in [then.cut for then in first]
        assert prompt.request.body["messages"][-1] == history[-1]


async def test_a_side_request_does_not_move_the_cut(proxy):
    question = [assistant("Done."), user("Summarise this, given:\n" + prose(random.Random(0), 4000))]
    side = await proxy.send([system("You write summaries."), *HISTORY[1:], *question])
    assert side.compacted_from
    assert (await proxy.send(HISTORY)).request.body == proxy.last.request.body


async def test_a_cut_is_not_used_for_a_history_that_differs_in_what_it_hides(proxy):
    other = [*HISTORY[:3], HISTORY[3] | {"content": "def other_agents_text():"}, *HISTORY[4:]]
    assert (await proxy.send(other)).compacted_from is not None


async def test_a_short_history_does_not_get_the_cut_of_a_long_one_with_the_same_replies():
    proxy, rest = Offline(4096), [assistant("OK."), user("Go on.")]
    assert (await proxy.send([user(prose(random.Random(0), 9000)), *rest])).cut
    assert not (await proxy.send([user(prose(random.Random(1), 900)), *rest])).cut


@pytest.mark.parametrize("place", [1, 3, 7])
@pytest.mark.parametrize("clock", ["<now>9:{turn}</now>", "It is {word} o'clock."])
async def test_a_clock_in_one_old_message_forces_no_cut(place, clock):
    messages = [
        system(),
        user("Look around."),
        *work(2),
        assistant("Done."),
        user("Fix it."),
        *work(40, first=2),
    ]
    cuts = []
    for is_running in (0, 1):
        proxy = Offline(8192)
        cuts.append(0)
        for turn, history in enumerate(turns(messages)[4:]):
            now = clock.format(turn=turn * is_running, word="ten " * (turn * is_running % 3))
            history[place] = history[place] | {"content": f"{now}\n{history[place]['content']}"}
            cuts[-1] += (await proxy.send(history)).compacted_from is not None
    assert 2 <= cuts[1] <= cuts[0] + 1


async def test_two_thousand_conversations_keep_their_cuts():
    rng, messages = random.Random(0), [system(), user("The task.")]
    for number in range(60):
        messages += [*work(3, lines=9, first=3 * number), assistant(prose(rng, 60)), user(prose(rng, 30))]
    prompt, cuts, timeline = await Offline(16384).send(messages), Cuts(), request_of(messages).timeline
    assert len(prompt.cut.steps) > 60
    for conversation in range(2000):
        cuts.remember(conversation, timeline, prompt.cut)
    assert all(cuts.recall(conversation, timeline, fits_whole=False) for conversation in range(2000))


def cached_share(before, after):
    return len(list(takewhile(bool, map(str.__eq__, before, after)))) / len(after)


async def test_a_cut_leaves_the_front_of_the_last_one_in_the_cache():
    rng, messages = random.Random(0), [system(), user("The task.")]
    for number in range(40):
        messages += [*work(2, first=2 * number), assistant("Done."), user(prose(rng, 40))]
    prompts = await Offline(8192).follow(messages)
    shared = [
        cached_share(text_of(before.request), text_of(after.request))
        for before, after in pairwise(prompts)
        if before.cut and after.compacted_from
    ]
    assert len(shared) > 3
    assert sum(shared) / len(shared) > 0.4


async def test_agents_with_the_same_opening_never_get_each_others_text():
    proxy = Offline(4096)
    agents = {
        seed: turns([system(), user("The task."), *work(2), *work(30, seed, first=2)]) for seed in (1, 2)
    }
    for turn in range(len(agents[1])):
        for seed, other in ((1, 2), (2, 1)):
            prompt = await proxy.send(agents[seed][turn])
            assert f"module_{other}_" not in text_of(prompt.request)
    assert "module_2_" in text_of(prompt.request)


async def test_aider_keeps_its_files_its_task_and_its_cut():
    rng, proxy, done, prompts = random.Random(0), Offline(8192), [], []
    preamble = [
        system(),
        user("Change get_factorial()."),
        assistant("Done."),
        user("I switched."),
        assistant("Ok."),
    ]
    for number in range(60):
        files = user(f"I have added these files to the chat.\n\napp.py\n```\n{code(rng, 60)}\n```")
        asked = f"Request {number}: {prose(rng, 120)}"
        nod = assistant("Ok, any changes I propose will be to those files.")
        prompts.append(
            await proxy.send([*preamble, *done, files, nod, user(f"{asked}\n\nReminder: use blocks.")])
        )
        done += [user(asked), assistant(prose(rng, 150))]

        sent = prompts[-1].request.body["messages"]
        assert files in sent
        assert done[0]["content"] in text_of(prompts[-1].request)
        assert [m["role"] for m in sent[1:]] == ["user", "assistant"] * (len(sent) // 2 - 1) + ["user"]
    assert 2 <= sum(prompt.compacted_from is not None for prompt in prompts) <= 8


async def test_attached_files_stay_when_the_steps_around_them_go():
    rng = random.Random(0)
    files = user(f"app.py\n```\n{code(rng, 60)}\n```")
    chat = [message for _ in range(40) for message in (assistant(prose(rng, 200)), user(prose(rng, 20)))]
    prompt = await Offline(4096).send(
        [user("Go."), assistant("Yes?"), files, assistant("Ok."), user("Now."), *chat]
    )
    sent = prompt.request.body["messages"]
    assert sent[2] == files
    assert [m["role"] for m in sent] == ["user", "assistant"] * (len(sent) // 2) + ["user"]
