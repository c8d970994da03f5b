"""A provider refuses a flaw, in words that we know or don't, and the client never sees that."""

import json
import re
from itertools import pairwise

import pytest

from tests.agents import assistant, call, calling, result, system, user
from tests.support import acts
from tests.support.flawed import in_api, read, text, tool
from tests.support.proxy import changes
from tests.support.wires import CHAT, MESSAGES, TEXT, Said

UNHEARD_OF = "Die Anfrage ist fehlerhaft."
ASK, REPLY = user("Fix the parser."), assistant("I have looked.")


def step(*ids):
    return [calling(*(call(each, "read", {}) for each in ids)), *(result(each, "x = 1") for each in ids)]


def order(pattern):
    return lambda sent: re.search(pattern, "".join(turn.role[0] for turn in sent))


def ids(sent):
    return [call_id for turn in sent for call_id, _ in turn.calls]


# The repair, a history, what the provider refuses, and ways in which providers say so.
FLAWS = {
    "two system": (
        "system",
        [system(), system("Be kind."), ASK],
        order(".s"),
        ["Only one system message is allowed", "Conversation roles must alternate"],
    ),
    "late system": (
        "system",
        [ASK, REPLY, system("Plan mode is on."), ASK],
        order(".s"),
        ["Unexpected role 'system' after role 'assistant'"],
    ),
    "two users": (
        "turns",
        [ASK, user("Quickly.")],
        order("uu"),
        ["This model does not support successive user or assistant messages (messages[1] and messages[2])"],
    ),
    "two assistants": ("turns", [ASK, REPLY, REPLY, ASK], order("aa"), ["Consecutive assistant turns"]),
    "user after result": (
        "turns",
        [ASK, *step("abcdefghi"), user("Stop.")],
        order("tu"),
        ["Unexpected role 'user' after role 'tool'"],
    ),
    "assistant first": (
        "turns",
        [REPLY, ASK],
        order("^a"),
        ["A conversation must start with a user message."],
    ),
    "id of the wrong form": (
        "ids",
        [ASK, *step("functions.read:0")],
        lambda sent: not all(each.isalnum() for each in ids(sent)),
        [
            "Tool call id was functions.read:0 but must be a-z, A-Z, 0-9, with a length of 9.",
            "messages.1.content.0.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
            "Invalid 'messages[1].tool_calls[0].id': string too long. Expected maximum length 40",
        ],
    ),
    "repeated id": (
        "ids",
        [ASK, *step("call_0"), *step("call_0")],
        lambda sent: len(set(ids(sent))) < len(ids(sent)),
        [
            "invalid params, duplicate tool_call id: call_0 (2013)",
            "messages.3: `tool_use` ids must be unique",
        ],
    ),
    "parallel calls": (
        "calls",
        [ASK, *step("abcdefghi", "abcdefghj")],
        lambda sent: any(len(turn.calls) > 1 for turn in sent),
        ["This model only supports single tool-calls at once!"],
    ),
    "empty reply": (
        "empty",
        [ASK, assistant(""), ASK],
        lambda sent: any(not turn.text for turn in sent),
        [
            "the message at position 2 with role 'assistant' must not be empty",
            "messages[2] assistant content must contain at least one part",
            "Assistant message must have either content or tool_calls, but not none.",
        ],
    ),
    "prefill": (
        "prefill",
        [ASK, REPLY],
        order("a$"),
        ["This model does not support assistant message prefill."],
    ),
}
NO_REASONING = [
    "thinking is enabled but reasoning_content is missing in assistant tool call message at index 2",
    "The `reasoning_content` in the thinking mode must be passed back to the API.",
    "Missing `reasoning_content` field in the assistant message at message index 2.",
]


def refusing(is_flawed, words):
    return lambda request: acts.reject(words) if is_flawed(request) else acts.reply()


async def cured(proxy, upstream, wire, history, **fields):
    """Return the changes that got this history a reply, and check that the next one needs no replay."""
    first = await proxy.ask(wire, history, **fields)
    count = len(upstream.asked)
    second = await proxy.ask(wire, history, **fields)
    assert wire.text(first) == wire.text(second) == TEXT
    assert [request.body for request in upstream.asked[count:]] == [upstream.asked[count - 1].body]
    return [change for change in changes(first) if change != "ask:usage"]


async def guessed(proxy, wire, history, *, turns=1, **fields):
    """Return the changes that got this history a reply, and check that later turns need no replay."""
    later = first = await proxy.ask(wire, history, **fields)
    for _ in range(turns):
        history = [*history, *([ASK, REPLY] if history[-1].get("role") == "assistant" else [REPLY, ASK])]
        later = await proxy.ask(wire, history, **fields)
    assert wire.text(first) == wire.text(later) == TEXT
    assert changes(later) == changes(first)[:-1]
    return [change for change in changes(first) if change != "ask:usage"]


@pytest.mark.parametrize("flaw", FLAWS)
async def test_a_flaw_is_repaired_whatever_it_is_called(serve, upstream, whole, flaw):
    name, history, is_flawed, wordings = FLAWS[flaw]
    proxy = await serve()
    for number, words in enumerate(wordings):
        upstream.usually = refusing(lambda request: is_flawed(read(request.history)), words)

        made = await cured(proxy, upstream, whole, in_api(whole, history), model=f"m{number}")

        assert made == [f"repair:{name}", "replay:1"], words
    upstream.usually = refusing(lambda request: is_flawed(read(request.history)), UNHEARD_OF)
    assert (await guessed(proxy, whole, in_api(whole, history)))[:-1] == [f"repair:{name}"]


async def test_flaws_that_hide_behind_one_another_are_all_found(serve, upstream, wire):
    history = [system(), system("Be kind."), ASK, ASK, *step("call.0"), user("Stop."), REPLY, ASK]
    checks = [
        FLAWS[flaw][2] for flaw in ("two system", "two users", "user after result", "id of the wrong form")
    ]
    upstream.usually = refusing(
        lambda request: any(check(read(request.history)) for check in checks), UNHEARD_OF
    )

    made = await guessed(await serve(), wire, in_api(wire, history))

    assert made[:-1] == ["repair:system", "repair:turns", "repair:ids"]


async def test_a_wrong_guess_is_taken_back(serve, upstream):
    history = [system(), system("Be kind."), ASK, *step("call.0")]
    upstream.usually = refusing(lambda request: "call.0" in request.prompt, UNHEARD_OF)

    assert await guessed(await serve(), CHAT, history) == ["repair:ids", "replay:3"]
    assert upstream.asked[-1].history[:3] == history[:3]


@pytest.mark.parametrize("words", NO_REASONING)
async def test_a_call_gets_the_reasoning_that_it_lacks_and_thinking_stays_on(serve, upstream, whole, words):
    upstream.usually = refusing(lambda request: not read(request.history)[1].has_reasoning, words)
    history, thinking = in_api(whole, [ASK, *step("call_0")]), {"type": "enabled"}

    assert await cured(await serve(), upstream, whole, history, thinking=thinking) == [
        "repair:reasoning",
        "replay:1",
    ]
    assert upstream.asked[-1].json["thinking"] == thinking


async def test_no_signature_is_made_up(serve, upstream):
    words = "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found `tool_use`."
    upstream.usually = refusing(lambda request: request.json["thinking"]["type"] == "enabled", words)
    history = in_api(MESSAGES, [ASK, *step("call_0")])

    await cured(await serve(), upstream, MESSAGES, history, thinking={"type": "enabled"})

    assert upstream.asked[-1].history == history


@pytest.mark.parametrize(
    "fields", [{}, {"chat_template_kwargs": {"enable_thinking": True}}, {"enable_thinking": True}]
)
async def test_a_prefill_turns_thinking_off_for_that_request_alone(serve, upstream, whole, fields):
    def thinks_before_a_prefill(request):
        return request.history[-1]["role"] == "assistant" and b'"enable_thinking":false' not in request.body

    words = "Assistant response prefill is incompatible with enable_thinking."
    upstream.usually, proxy = refusing(thinks_before_a_prefill, words), await serve()

    assert await cured(proxy, upstream, whole, [ASK, REPLY], **fields) == ["repair:prefill", "replay:1"]
    assert upstream.asked[-1].history == [ASK, REPLY]
    assert changes(await proxy.ask(whole, [ASK], **fields)) == []


async def test_half_a_character_is_replaced_when_the_error_only_says_that_the_json_is_bad(serve, upstream):
    words = "Invalid body: failed to parse JSON value. Please check the value to ensure it is valid JSON."
    upstream.usually = refusing(lambda request: request.history == [user("a\ud83d")], words)

    assert await cured(await serve(), upstream, CHAT, [user("a\ud83d")]) == ["repair:text", "replay:1"]


async def test_an_empty_block_goes(serve, upstream, whole):
    words = "messages: text content blocks must be non-empty"
    upstream.usually = refusing(lambda request: '"text": ""' in request.prompt, words)

    await cured(await serve(), upstream, whole, [user([text(whole, ""), text(whole, "Hello.")])])

    assert upstream.asked[-1].history == [user([text(whole, "Hello.")])]


@pytest.mark.parametrize(
    ("words", "refused"),
    [
        ("Failed to initialize samplers: failed to parse grammar", "long"),
        ("number of repetitions exceeds sane defaults, please reduce the number of repetitions", "long"),
        ("Pattern must start with '^' and end with '$'", "loose"),
        ("Invalid schema for function 'read': '^(?!-).+$' is not a 'regex'.", "ahead"),
        ("Invalid schema for function 'read': 'uri' is not a valid format.", "link"),
        (UNHEARD_OF, "long"),
    ],
)
async def test_a_schema_loses_only_what_was_refused(serve, upstream, whole, words, refused):
    limits = {
        "long": {"maxLength": 10000},
        "short": {"maxLength": 80},
        "loose": {"pattern": "\\S"},
        "plain": {"pattern": "^[a-z]+$"},
        "ahead": {"pattern": "^(?!-).+$"},
        "link": {"format": "uri"},
        "day": {"format": "date"},
    }

    def tools(limits):
        return [tool(whole, {"properties": {name: {"type": "string"} | own for name, own in limits.items()}})]

    upstream.usually = refusing(lambda request: json.dumps(limits[refused])[1:-1] in request.prompt, words)

    await guessed(await serve(), whole, [ASK], turns=2, tools=tools(limits))

    note = {
        "long": "[It has at most 10000 characters.]",
        "loose": "[It matches the regular expression \\S]",
        "ahead": "[It matches the regular expression ^(?!-).+$]",
        "link": "[It is written as uri.]",
    }[refused]
    assert upstream.asked[-1].json["tools"] == tools(limits | {refused: {"description": note}})


@pytest.mark.parametrize(
    ("status", "words", "most"),
    [
        (400, "Your request was rejected as a result of our safety system.", 1),
        (400, "The model `m` does not exist", 1),
        (422, "Invalid params: temperature must be in range (0, +inf)", 1),
        (429, "Too many consecutive requests", 1),
        (500, "Internal server error", 1),
        (500, "Invalid diff: now finding less tool calls!", 1),
        (400, UNHEARD_OF, 8),
    ],
)
async def test_an_error_that_no_repair_cures_is_passed_on_and_teaches_nothing(
    serve, upstream, status, words, most
):
    history = [system(), system(), ASK, ASK, *step("call_0", "call_1"), *step("call_0"), ASK]
    upstream.usually, proxy = acts.reject(words, status), await serve()

    answer = await proxy.ask(CHAT, history, temperature=0)

    assert (answer.status_code, answer.json()["error"]["message"]) == (status, words)
    assert len(upstream.asked) == most
    assert len({request.body for request in upstream.asked[1:]}) == most - 1
    upstream.usually = acts.reply()
    assert changes(await proxy.ask(CHAT, history)) == []


async def test_a_repaired_conversation_keeps_its_cut_and_its_cache(serve, upstream, whole):
    upstream.window, proxy = 4096, await serve()
    is_flawed = order("uu|tu|.s")
    upstream.usually = refusing(lambda request: is_flawed(read(request.history)), "Roles must alternate")
    history, sent, cuts = [ASK], [], 0
    for turn in range(40):
        history += [
            calling(call("call_0", "read", {"n": turn})),
            result("call_0", f"{turn} " + "word " * 200),
        ]
        history += [user(f"Note {turn}."), system("Be brief.")] * (turn % 3 == 0)
        answer = await proxy.ask(whole, in_api(whole, history))
        is_new_cut = "compact:" in str(changes(answer))
        assert whole.text(answer) == TEXT
        assert turn == 0 or "replay:" not in str(changes(answer))
        sent.append((upstream.asked[-1].history, is_new_cut))
        cuts += is_new_cut

    assert 1 <= cuts <= 6
    assert all(is_new_cut or new[: len(old)] == old for (old, _), (new, is_new_cut) in pairwise(sent))


@pytest.mark.parametrize("is_opened", [False, True])
async def test_a_stream_that_ends_with_no_content_is_an_error_and_no_refusal(
    serve, upstream, streamed, is_opened
):
    opening = streamed.events(Said())[:1] * is_opened
    upstream.usually = acts.stream(*opening, b"data: [DONE]\n\n")

    answer = await (await serve()).ask(streamed, [ASK, ASK])

    assert streamed.error(answer)
    assert all(request.history == [ASK, ASK] for request in upstream.asked)
