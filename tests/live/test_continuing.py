"""A reply that meets the window of a real llama-server goes on, and the client gets the same bytes."""

import asyncio
import os
import random
from dataclasses import replace
from functools import partial

import pytest

from lab import faults, sdk
from lab.markup import MARKUPS, Turn
from lab.puppet import puppet
from lab.sdk import Call, Question, Step

WINDOW = 2048
EDITS = {"type": "array", "items": {"type": "object", "properties": {"new": {"type": "string"}}}}
WRITE = {
    "name": "write",
    "description": "The write tool.",
    "parameters": {
        "type": "object",
        "properties": {
            "path": {"type": "string"},
            "mode": {"type": "integer"},
            "content": {"type": "string"},
            "edits": EDITS,
        },
        "required": ["path"],
    },
}
AWKWARD = 'if a < b:\n\n    print("é 語 🙂 \\n")  \n\t<p>x</p> <</pa <|x [y]'
THOUGHT = (
    "First I think it through at some length, so that the reply can be cut anywhere after this.\n\n"
    "Is a <b </t? Yes, up to a point."
)
TURNS = {
    "calls": Turn(
        THOUGHT,
        "I write  both:\n\n1 <t 2 <",
        [
            Call(
                "write",
                {"path": "src/a.py", "mode": 644, "content": AWKWARD + ' {"k": 1}\nup to <tool_call> end'},
            ),
            Call("write", {"path": "b c.py", "edits": [{"new": 'x = "1"\n'}, {"new": "y < 2"}]}),
        ],
    ),
    "text": Turn(
        THOUGHT,
        f"The answer is long enough to be cut in its middle, as here.\n\n{AWKWARD} end",
    ),
}
STALE = [Step(Call("read", {"path": f"old{n}.py"}), faults.code(700, 900 * n)) for n in range(4)]
CUTS_PER_REPLY = int(os.environ.get("CUTS_PER_REPLY", 3))
"""Set it to 1000 to cut at every token."""


def turn_for(template, name):
    """gpt-oss and Llama write one call and no text beside it."""
    turn = TURNS[name]
    is_alone = turn.calls and template in ("gptoss", "llama3_1")
    return replace(turn, text="", calls=turn.calls[:1]) if is_alone else turn


def question(padding):
    """It has no cap, since room would be kept for one."""
    steps = [Step(Call("read", {"path": "pad"}), "pad" + " x" * padding), *STALE]
    return Question("Write it.", steps, [sdk.tool("read", "path"), WRITE], fields={"max_tokens": None})


def go_on(template, turn, prompt):
    markup = MARKUPS[template]
    begun = markup.split(prompt)[1]
    if "to=functions" in begun:  # gpt-oss's template has another header for a call than its model writes
        return (
            markup.write(turn).rpartition("<|message|>")[2].removeprefix(begun.rpartition("<|message|>")[2])
        )
    return markup.go_on(begun, turn)


@pytest.mark.parametrize("template", MARKUPS)
async def test_a_reply_that_is_cut_at_any_token_reaches_the_client_whole(template, serve, log):
    rng, wrong = random.Random(template), []

    async def ask(turn, api, stream, padding):
        """Each request has a proxy of its own, which remembers no cut."""
        proxy = await serve(upstream=server.url, completion_reserve_tokens=16)
        server.play(partial(go_on, template, turn))
        return await asyncio.to_thread(sdk.ask, proxy.url, api, question(padding), stream=stream)

    with puppet(str, template, "-c", str(WINDOW), "-np", "1") as server:
        for turn in (turn_for(template, name) for name in TURNS):
            whole = await ask(turn, "chat", True, 0)
            assert whole.calls == list(turn.calls)
            rooms = range(18, whole.usage.written)
            for room in rng.sample(rooms, min(CUTS_PER_REPLY, len(rooms))):
                api, stream = rng.choice(sdk.WAYS)
                got = await ask(turn, api, stream, WINDOW - room - whole.usage.prompt)
                if replace(got, usage=None) != replace(whole, usage=None):
                    wrong.append((room, api, stream, got))
    assert wrong == []
    mended = [change for line in log.requests for change in line["changes"] if change.startswith("mend:")]
    # Where the server gives no exact count, a prompt that only just fits may be cut before it is sent.
    assert mended.count("mend:window") >= (len(log.requests) - len(TURNS)) / 3
    assert set(mended) <= {"mend:window", "mend:trigger"}


@pytest.mark.parametrize(("name", "before"), [("text", " to be cut"), ("calls", " to <tool_call>")])
async def test_gpt_oss_goes_on_with_words_that_would_begin_a_call_in_a_new_reply(name, before, serve, log):
    turn = turn_for("gptoss", name)
    with puppet(partial(go_on, "gptoss", turn), "gptoss", "-c", str(WINDOW), "-np", "1") as server:
        whole = await asyncio.to_thread(sdk.ask, server.url, "chat", question(0), stream=True)
        room = await asyncio.to_thread(server.count, MARKUPS["gptoss"].write(turn).rpartition(before)[0])
        proxy = await serve(upstream=server.url, completion_reserve_tokens=16)
        got = await asyncio.to_thread(
            sdk.ask, proxy.url, "chat", question(WINDOW - room - whole.usage.prompt), stream=True
        )
    assert replace(got, usage=None) == replace(whole, usage=None)
    assert log.requests[0]["changes"][-2:] == ["mend:window", "mend:trigger"]
