"""What a real llama-server or its template leaves out with no error reaches the model through the proxy."""

from contextlib import ExitStack
from functools import cache

import httpx
import pytest

from lab.puppet import puppet
from tests.agents import assistant, call, calling, result, system, user
from tests.support.flawed import in_api, picture, text, tool
from tests.support.proxy import changes, kinds
from tests.support.wires import CHAT, MESSAGES, RESPONSES, words

PATH = {"type": "object", "properties": {"path": {"type": "string"}}}
ASK, RULE = user("Fix the parser."), system("Never touch MARKED.")
REPLIES = {"gptoss": "<|channel|>final<|message|>Done.", "qwen3_8": "Hm.\n</think>\n\nDone."}


def step(*paths, output="x = 1"):
    calls = [call(path.lower().ljust(9, "0"), "read", {"path": path}) for path in paths]
    return [calling(*calls), *(result(each["id"], output) for each in calls)]


@pytest.fixture(scope="module")
def server_with():
    with ExitStack() as stack:
        yield cache(
            lambda name: stack.enter_context(
                puppet(lambda _: REPLIES.get(name, "Done."), name, "-c", "4096", "-np", "1")
            )
        )


async def prompts(proxy, server, wire, history, **fields):
    """What the model reads directly and through the proxy, and the proxy's changes."""
    fields |= {"cap": 50, "tools": [tool(wire, PATH)]}
    assert httpx.post(server.url + wire.path, json=wire.body(history, **fields), timeout=60).is_success
    direct = server.prompts[-1]
    answer = await proxy.ask(wire, history, **fields)
    assert answer.status_code == 200, answer.text
    return direct, server.prompts[-1], changes(answer)


@pytest.mark.parametrize(
    ("template", "history", "repair"),
    [
        ("gptoss", [system(), ASK, assistant("I will."), RULE, ASK], "system"),
        ("gptoss", [system(), RULE, ASK], "system"),
        ("gptoss", [ASK, *step("first", "MARKED")], "calls"),
        ("mistral_nemo", [RULE, ASK, *step("first")], "system"),
    ],
    ids=["a later system message", "a second system message", "a second call", "the system prompt"],
)
async def test_what_a_template_drops_is_repaired_unasked(
    serve, server_with, whole, template, history, repair
):
    server = server_with(template)

    direct, proxied, made = await prompts(
        await serve(upstream=server.url), server, whole, in_api(whole, history)
    )

    assert "MARKED" in proxied
    assert "MARKED" not in direct
    assert f"repair:{repair}" in made and "replay" not in str(made)


async def test_a_system_prompt_that_is_sent_as_the_users_outlasts_the_cuts(serve, server_with):
    server, cuts = server_with("mistral_nemo"), 0
    proxy, history = (
        await serve(upstream=server.url),
        [system(prompt := f"{words(500)} MARKED {words(500)}"), ASK],
    )
    for turn in range(16):
        history += step(f"file{turn}", output=words(400))
        history += [assistant("So far."), user("Go on.")] * (turn % 4 == 3)
        cuts += "compact" in kinds(await proxy.ask(CHAT, history, cap=50, tools=[tool(CHAT, PATH)]))
        assert prompt in server.prompts[-1]
    assert cuts > 1


async def test_a_template_that_drops_nothing_gets_the_request_as_it_was(serve, server_with, whole):
    server, history = server_with("qwen3_8"), in_api(whole, [RULE, ASK, *step("first", "second")])

    direct, proxied, made = await prompts(await serve(upstream=server.url), server, whole, history)

    assert (proxied, made) == (direct, [])


@pytest.mark.parametrize("wire", [MESSAGES, RESPONSES], ids=["messages", "responses"])
async def test_a_model_without_vision_is_told_of_an_image_in_a_result(serve, server_with, wire):
    server = server_with("qwen3_8")
    history = [ASK, wire.call("c1", "{}"), wire.result("c1", [text(wire, "A shot."), picture(wire)])]

    await (await serve(upstream=server.url)).ask(wire, history, cap=50)

    assert "A shot." in server.prompts[-1]
    assert "[An image is left out here" in server.prompts[-1]
    assert "It follows the results" not in server.prompts[-1]


async def test_a_document_is_sent_as_its_text_or_else_marked(serve, server_with):
    server, sources = server_with("qwen3_8"), [("text", "text/plain"), ("base64", "application/pdf")]
    documents = [
        {"type": "document", "source": {"type": kind, "media_type": media_type, "data": "MARKED"}}
        for kind, media_type in sources
    ]
    history = [user([text(MESSAGES, "Read these."), *documents])]

    direct, proxied, _ = await prompts(await serve(upstream=server.url), server, MESSAGES, history)

    assert "MARKED" not in direct
    assert (proxied.count("MARKED"), proxied.count("[A file is left out here")) == (1, 1)


async def test_a_tool_list_that_no_repair_can_save_is_named(serve, server_with, whole, log):
    server = server_with("gemma3")
    proxy = await serve(upstream=server.url)

    for _ in range(2):
        assert (await prompts(proxy, server, whole, [ASK]))[2] == ["dropped:tools"]

    (warning,) = log.warnings
    assert "leaves out the tool list" in warning
