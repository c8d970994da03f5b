"""The promises hold for unruly histories too: tags, scripts, lists, long arguments and runs of one role."""

import random

import pytest

from proxy.budget.counting import estimate
from proxy.dialects import CHAT, DIALECTS
from proxy.errors import Failure
from proxy.history.repair import pair_calls, repair_arguments
from tests.agents import Offline, assistant, call, calling, code, prose, result, system, turns, user

TOOLS = ["bash", "read", "todowrite", "task", "skill", "question", "edit", "TaskCreate"]
TAGS = ["system-reminder", "task", "feedback", "unknown", "environment_details", "skill"]


def text(rng):
    size, tag = int(rng.choice([3, 10, 40, 200, 900, 3000]) * rng.random()) + 1, rng.choice(TAGS)
    kinds = [
        lambda: prose(rng, size),
        lambda: prose(rng, size) + rng.choice(["?", "\n```bash\nls\n```"]),
        lambda: code(rng, size // 5 + 1),
        lambda: "不要删除这个文件。" * (size // 6 + 1),
        lambda: "-" * 4 * size + "QUJD" * size,
        lambda: rng.choice(["continue", "ok", "?", " ", "\n\n"]),
        lambda: f"<{tag}>\n{text(rng)}\n</{tag}>\n",
        lambda: f"{text(rng)}\n\n{text(rng)}",
    ]
    return rng.choice(kinds)()


def arguments(rng):
    todos = [{"content": prose(rng, 5), "status": "open"}] * rng.randrange(30)
    long = text(rng)
    return rng.choice(
        [{}, {"id": 1}, {"command": long}, {"path": "a.py", "old": long}, {"todos": todos}, {"a": [[long]]}]
    )


def history(rng, dialect):
    messages, has_calls = [system()] * rng.randrange(2) + [user(text(rng))], rng.random() < 0.7
    for number in range(16):
        if has_calls and rng.random() < 0.65:
            ids = [f"c{number}_{each}" for each in range(rng.choice([1, 1, 1, 4]))]
            calls = [call(id_, rng.choice(TOOLS), arguments(rng)) for id_ in ids]
            messages += [calling(*calls, text=rng.choice([None, text(rng)]))]
            messages += [result(id_, rng.choice(["", text(rng), text(rng)])) for id_ in ids]
            messages += [user(text(rng))] * (rng.random() < 0.2)
        else:
            messages += [assistant(text(rng)), *(user(text(rng)) for _ in range(rng.choice([1, 1, 1, 2, 6])))]
        messages += [system(text(rng))] * (dialect is CHAT and rng.random() < 0.1)
    return messages


@pytest.mark.parametrize("seed", range(9))
async def test_it_fits_and_keeps_the_cache(seed):
    rng, dialect = random.Random(seed), DIALECTS[seed % 3]
    window = rng.choice([4096, 8192])
    proxy, before = Offline(window), []
    for messages in turns(history(rng, dialect)):
        answered = max(
            (at for at, message in enumerate(messages) if message["role"] == "assistant"), default=0
        )
        pasted = sum(
            estimate(message["content"]) for message in messages[answered:] if message["role"] == "user"
        )
        try:
            prompt = await proxy.send(messages, dialect)
        except Failure:
            assert pasted > 0.7 * window
            before = []
            continue
        items = dialect.items(prompt.request.body)
        assert prompt.count.tokens <= 0.75 * window or pasted > window / 2
        assert prompt.compacted_from or items[: len(before)] == before
        assert pair_calls(prompt.request.history) is repair_arguments(prompt.request.history) is None
        assert (await proxy.send(messages, dialect)).request.body == prompt.request.body
        before = items
