"""Replies that go wrong on a real llama-server, read back through the official SDKs."""

import asyncio
import json
import re

import httpx
import pytest

from lab import faults, sdk
from lab.bench.replies.cases import FAULTY, GOOD, TOOLS, WINDOW
from lab.bench.replies.trial import Trial, Way
from lab.markup import MARKUPS, Turn
from lab.puppet import puppet
from lab.sdk import Call, Question, Step
from proxy.dialects.events import Stop
from proxy.reply.reply import Closing
from tests.live.qwen import QWEN, saying
from tests.reply.exchange import begun
from tests.support.proxy import changes, eventually
from tests.support.wires import CHAT, MESSAGES, RESPONSES, RESPONSES_STREAM, STREAMED, events_in, user

READ = Call("read", {"path": "src/tax.py"})
RATES = "\n".join(f"RATE_{n} = {n * 7 % 100}  # district {n}" for n in range(60))
FILLER = [Step(Call("read", {"path": f"part{n}.py"}), faults.code(1500, 1500 * n)) for n in range(14)]


async def ask(proxy, question, api="chat", stream=True):
    return await asyncio.to_thread(sdk.ask, proxy.url, api, question, stream=stream)


@pytest.mark.parametrize("template", MARKUPS)
async def test_every_faulty_task_is_finished_and_no_good_reply_is_changed(template, serve):
    """The cases rotate through the APIs, streamed and not. The longest run on only one template."""
    is_long = re.compile("window|without end").search
    cases = [case for case in (*FAULTY, *GOOD) if template in case.templates]
    cases = [case for case in cases if template == "qwen3_8" or not is_long(case.name)]
    with puppet(str, template, "-c", str(WINDOW), "-np", "1") as server:
        trial, wrong = Trial(server, template, (await serve(upstream=server.url)).url, strict=True), {}
        for number, case in enumerate(cases, list(MARKUPS).index(template)):
            way = Way(*sdk.WAYS[number % len(sdk.WAYS)])
            verdict = await asyncio.to_thread(trial.task if case in FAULTY else trial.good_reply, case, way)
            wrong |= {f"{case.name} ({way})": verdict.fault} if verdict.fault else {}
    assert wrong == {}


@pytest.mark.parametrize("wire", STREAMED, ids=str)
def test_the_servers_stream_gives_the_same_bytes_wherever_it_is_split(wire, server):
    server.play(saying(Turn("Hm é.", "Both 語.", [READ, Call("read", {"path": "b"})])))
    body = wire.body(tools=[wire.tool("read", TOOLS[0]["parameters"])])
    recorded = httpx.post(server.url + wire.path, json=body, trust_env=False).content

    def through(pieces):
        reply = begun(wire, inspects=True)
        sent = b"".join([*map(reply.feed, pieces), reply.end()])
        reply.count_tokens()
        reply.conclude(Closing(reply.draft.unseen_text(), reply.draft.calls, Stop.DONE), is_an_answer=True)
        return re.sub(rb'_[0-9a-f]{32}"|_at": \d+|"model": "[^"]*"', b"", sent + reply.last_events())

    whole = through([recorded])
    assert wire is RESPONSES_STREAM or whole == recorded
    assert through([bytes([byte]) for byte in recorded]) == whole
    assert all(through([recorded[:at], recorded[at:]]) == whole for at in range(0, len(recorded), 97))


async def test_a_reply_that_is_not_streamed_has_the_fields_of_the_servers_own(whole, server, proxy):
    def shape(value):
        if isinstance(value, dict):
            return {key: shape(item) for key, item in value.items()}
        return list(map(shape, value)) if isinstance(value, list) else type(value)

    def holds(ours, theirs):
        if isinstance(theirs, dict):
            return all(key in ours and holds(ours[key], item) for key, item in theirs.items())
        return all(map(holds, ours, theirs)) if isinstance(theirs, list) else ours == theirs

    server.play(saying(Turn("Hm.", "Reading.", [READ])))
    body = whole.body(tools=[whole.tool("read", TOOLS[0]["parameters"])])
    direct = (await asyncio.to_thread(httpx.post, server.url + whole.path, json=body, trust_env=False)).json()
    answer = await proxy.post(whole.path, body)
    assert (answer.headers["x-elbowroom-changes"], answer.headers["content-type"]) == (
        "ask:stream",
        "application/json",
    )
    assert holds(shape(answer.json()), shape(direct)), (answer.json(), direct)


@pytest.mark.parametrize(
    ("wire", "fields", "key"),
    [
        (MESSAGES, {"stop_sequences": ["END"], "max_tokens": 2000}, "stop_sequence"),
        (CHAT, {"reasoning_format": "none"}, "choices"),
    ],
    ids=["the stop sequence that was met", "the opening tag of thinking in the text"],
)
async def test_a_reply_that_is_not_streamed_keeps_what_a_stream_could_lose(wire, fields, key, server, proxy):
    server.play(saying(Turn("Hm.", "Here END there.")))
    body = wire.body(**fields)
    direct = await asyncio.to_thread(httpx.post, server.url + wire.path, json=body, trust_env=False)
    assert (await proxy.post(wire.path, body)).json()[key] == direct.json()[key] is not None


@pytest.mark.parametrize(("api", "stream"), sdk.WAYS)
async def test_the_clients_cap_holds_over_all_attempts_and_is_reported(api, stream, server, proxy):
    server.play(saying(Turn("Hm.", calls=[Call("write", {"path": "a", "content": faults.code(9000)})])))
    answer = await ask(proxy, Question(f"Go, {api} {stream}.", FILLER[:5], TOOLS, cap=1900), api, stream)
    assert (answer.ending, answer.calls, answer.usage.written) == ("cut", [], 1900)
    assert len(server.prompts) == 2


async def test_the_next_turn_has_the_cut_and_the_cache_of_a_continued_reply(server, proxy, log):
    write = Call("write", {"path": "new.py", "content": faults.code(6500, 40_000)})
    server.play(
        saying(lambda said: Turn("Done.", "Done.") if "Written." in said else Turn("Hm.", calls=[write]))
    )
    before, steps = server.tokens_written(), FILLER[:6]

    answer = await ask(proxy, Question("Write it.", steps, TOOLS))
    assert answer.calls == [write]
    assert server.tokens_written() - before == answer.usage.written < 1.1 * server.count(QWEN.call(write))
    await ask(proxy, Question("Write it.", [*steps, Step(write, "Written.")], TOOLS))

    _, continued, following = (QWEN.split(prompt)[0] for prompt in server.prompts)
    assert following.startswith(continued)
    await eventually(lambda: len(log.requests) == 2)
    assert "mend:window" in log.requests[0]["changes"]
    assert log.requests[1]["cached"] >= server.count(continued) - 8


async def test_a_closed_thought_is_not_read_again(server, proxy):
    turn = Turn(faults.prose(2000), calls=[READ])
    server.play(lambda prompt: QWEN.call(READ) if prompt.rstrip().endswith("</think>") else turn.thought)
    answer = await proxy.ask(CHAT, [user("Go on.")], tools=[CHAT.tool("read", TOOLS[0]["parameters"])])
    assert (CHAT.calls(answer), changes(answer)) == ([("read", READ.arguments)], ["mend:empty", "replay:1"])
    assert answer.json()["timings"]["prompt_n"] < 8


@pytest.mark.parametrize(
    ("template", "first"),
    [
        ("mistral_large_4", "[THINK]I need that file."),
        ("gptoss", MARKUPS["gptoss"].write(Turn("Hm.", "Now let me read it:"))),
    ],
    ids=["it thinks again after its thought is closed", "no call can follow its announcement"],
)
async def test_a_model_that_cannot_just_go_on_is_asked(template, first, serve):
    def script(prompt):
        return (
            first if len(server.prompts) == 1 else MARKUPS[template].write(Turn("Once more.", calls=[READ]))
        )

    with puppet(script, template, "-c", "2048", "-np", "1") as server:
        answer = await ask(await serve(upstream=server.url), Question("Go.", tools=TOOLS))
        assert "[elbowroom: You" in server.prompts[-1]
    assert (answer.calls, "Once more" in answer.text) == ([READ], False)


def rewriting(said):
    """Act as a model that writes back as much of the file as it sees."""
    seen = "\n".join(line for line in RATES.splitlines() if line in said)
    return Turn("Hm.", calls=[Call("write", {"path": "rates.py", "content": f"# Rates\n{seen}"})])


@pytest.mark.parametrize(("api", "stream"), sdk.WAYS)
async def test_a_file_that_was_cut_comes_back_before_it_is_overwritten(api, stream, server, proxy):
    server.play(saying(rewriting))
    steps = [Step(Call("read", {"path": "rates.py"}), RATES), *FILLER]
    answer = await ask(proxy, Question(f"Add a title, {api} {stream}.", steps, TOOLS), api, stream)
    assert answer.calls == [Call("write", {"path": "rates.py", "content": f"# Rates\n{RATES}"})]
    assert len(server.prompts) == 2


@pytest.mark.parametrize("fields", [{}, {"store": True}], ids=str)
async def test_a_model_that_insists_on_damaging_a_file_is_not_believed(fields, server, proxy):
    server.play(saying(Turn("Hm.", calls=[Call("write", {"path": "big.py", "content": "# Title"})])))
    steps = [Step(Call("read", {"path": "big.py"}), faults.code(30_000))]
    answer = await ask(proxy, Question("Add a title.", steps, TOOLS, fields=fields))
    assert (answer.calls, answer.ending) == ([], "done")
    assert "would have damaged big.py" in answer.text
    assert "small edits" in server.prompts[-1]


CODEX_TOOLS = [
    {
        "type": "custom",
        "name": "apply_patch",
        "description": "Edit.",
        "format": {"type": "grammar", "definition": "start: PATCH"},
    },
    {
        "type": "namespace",
        "name": "mcp__tracker__",
        "tools": [{"type": "function", **sdk.tool("find", "id")}],
    },
]


@pytest.mark.parametrize("wire", [RESPONSES, RESPONSES_STREAM], ids=str)
async def test_codexs_tools_reach_the_model_and_its_calls_come_back_in_their_own_form(wire, server, proxy):
    patch = '*** Begin Patch\n*** Add File: a.py\n+print("a")\n*** End Patch'
    calls = [Call("apply_patch", {"input": patch}), Call("mcp__tracker__find", {"id": "12"})]
    server.play(saying(Turn("Hm.", calls=calls)))

    answer = await proxy.ask(wire, tools=CODEX_TOOLS)
    _, *made = (events_in(answer.content)[-1]["response"] if wire.streams else answer.json())["output"]
    results = [
        {"type": f"{item['type']}_output", "call_id": item["call_id"], "output": "Fine."} for item in made
    ]
    await proxy.ask(wire, [user("Go."), *made, *results], tools=CODEX_TOOLS)

    assert [(item["type"], item.get("namespace"), item["name"]) for item in made] == [
        ("custom_tool_call", None, "apply_patch"),
        ("function_call", "mcp__tracker__", "find"),
    ]
    assert (made[0]["input"], json.loads(made[1]["arguments"])) == (patch, {"id": "12"})
    assert "start: PATCH" in server.prompts[0]
    assert all(QWEN.call(call) in server.prompts[-1] for call in calls)


@pytest.mark.parametrize(
    ("api", "choice"),
    [
        ("chat", {"type": "function", "function": {"name": "write"}}),
        ("responses", {"type": "function", "name": "write"}),
        ("messages", {"type": "tool", "name": "write"}),
    ],
)
async def test_a_named_tool_is_the_only_one_and_its_call_can_be_continued(api, choice, server, proxy):
    write = Call("write", {"path": "new.py", "content": faults.code(9500, 40_000)})
    server.play(saying(Turn("Hm.", calls=[write])))
    answer = await ask(proxy, Question(f"Go, {api}.", FILLER[:5], TOOLS, fields={"tool_choice": choice}), api)
    assert (answer.calls, len(server.prompts)) == ([write], 2)
    assert "The bash tool." not in server.prompts[0]


@pytest.mark.parametrize(("api", "none"), [("chat", "none"), ("messages", {"type": "none"})])
async def test_no_call_is_made_where_the_client_has_forbidden_calls(api, none, server, proxy):
    server.play(
        saying(
            lambda said: (
                Turn("Hm.", "In words.")
                if "No tool" in said or "no tool" in said
                else Turn("Hm.", calls=[READ])
            )
        )
    )
    answer = await ask(proxy, Question("Sum it up.", tools=TOOLS, fields={"tool_choice": none}), api)
    assert (answer.text.strip(), answer.calls) == ("In words.", [])


@pytest.mark.parametrize("api", sdk.APIS)
async def test_a_long_thought_leaves_room_for_the_summary(api, server, serve):
    def script(prompt):
        conversation, begun = QWEN.split(prompt)
        if "Write the notes" not in conversation:
            return QWEN.go_on(begun, Turn("Hm.", "Fine."))
        return "The notes." if "</think>" in begun else faults.prose(5000)

    proxy = await serve(upstream=server.url, summarize=True, compaction_threshold=0.8)
    server.play(script)
    for count in range(3, 9):
        await ask(proxy, Question("Read them.", FILLER[:count], TOOLS), api)
    assert "The notes." in server.prompts[-1]


@pytest.mark.parametrize(
    "turn", [Turn("Hm.", "The notes."), Turn("Hm.", "Let me look.\n", [READ])], ids=["notes", "call"]
)
async def test_a_summary_is_never_a_calls_markup(turn, server, serve):
    proxy = await serve(upstream=server.url, summarize=True, compaction_threshold=0.8)
    server.play(saying(lambda said: turn if "Write the notes" in said else Turn("Hm.", "Fine.")))
    for count in range(3, 9):
        await ask(proxy, Question("Read them.", FILLER[:count], TOOLS))
    assert any("Write the notes" in prompt for prompt in server.prompts)
    assert (turn.text.strip() in server.prompts[-1], "src/tax.py" in server.prompts[-1]) == (
        not turn.calls,
        False,
    )
