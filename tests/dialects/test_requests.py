import json
from itertools import pairwise

import pytest

from proxy.dialects import CHAT, DIALECTS, MESSAGES, RESPONSES, guess_dialect, reader
from proxy.dialects.request import Envelope
from proxy.dialects.strip_rules import strip_rule
from proxy.errors import Failure
from tests.agents import Offline, request_of, spoken_in, system, user, work

HELLO = {"messages": [user("Hello.")]}


@pytest.mark.parametrize(
    ("fields", "cap"),
    [
        ({"n_predict": 1, "max_completion_tokens": 2, "max_tokens": 3}, 1),
        ({"n_predict": -1, "max_completion_tokens": 2, "max_tokens": 3}, 2),
        ({"max_completion_tokens": None, "max_tokens": 3.0}, 3),
        ({"max_completion_tokens": True, "max_tokens": 0}, None),
    ],
)
def test_the_cap_is_the_first_field_that_holds_one(fields, cap):
    assert request_of(HELLO | fields).cap == cap


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({}, {"max_tokens": 500}),
        (
            {"max_completion_tokens": 900, "max_tokens": 800},
            {"max_completion_tokens": 500, "max_tokens": 500},
        ),
        (
            {"max_completion_tokens": 900, "max_tokens": 100},
            {"max_completion_tokens": 500, "max_tokens": 100},
        ),
        ({"n_predict": -1, "max_tokens": 100}, {"n_predict": 100, "max_tokens": 100}),
    ],
)
def test_every_cap_is_lowered_and_none_is_raised(fields, sent):
    assert request_of(HELLO | fields).capped(500).body == HELLO | sent


def test_a_field_is_added_to_the_clients_own_bytes():
    raw = b' { "seed": 1.50, "messages": [{"role": "user", "content": "Hello."}] }\n'
    request = Envelope.open(CHAT, raw).read(request_of(HELLO).reader).streamed().capped(100)
    assert request.encode().startswith(raw.rstrip()[:-1])
    assert (
        json.loads(request.encode()) == request.body == json.loads(raw) | {"stream": True, "max_tokens": 100}
    )
    assert json.loads(request.capped(50).encode())["max_tokens"] == 50


def test_a_thinking_budget_stays_below_a_lowered_cap():
    request = request_of(
        HELLO | {"max_tokens": 32000, "thinking": {"type": "enabled", "budget_tokens": 16000}}, MESSAGES
    )
    assert request.capped(20000).body["thinking"]["budget_tokens"] == 16000
    assert request.capped(8000).body["thinking"]["budget_tokens"] == 4000
    assert request.capped(1000).body["thinking"] == {"type": "disabled"}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, "'messages' must be an array, but it is missing."),
        ({"messages": []}, "'messages' must not be empty."),
        ({"messages": [user("a"), 7]}, "'messages[1]' must be an object, but it is a number."),
        (
            {"messages": [user(True)]},
            "'messages[0].content' must be a string or an array, but it is a boolean.",
        ),
        (HELLO | {"stream": "yes"}, "'stream' must be a boolean, but it is a string."),
        (HELLO | {"max_tokens": "lots"}, "'max_tokens' must be a number, but it is a string."),
    ],
)
def test_a_wrong_type_is_named(body, message):
    with pytest.raises(Failure) as refusal:
        request_of(body)
    assert (refusal.value.status, refusal.value.message) == (400, message)


def test_an_image_costs_the_same_whatever_its_size():
    def weight(size):
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * size}}
        return request_of({"messages": [user([image])]}).history.weight

    assert weight(10) == weight(1_000_000) < 2000


def test_messages_reports_cached_input_apart():
    report = (decoder := MESSAGES.decoder()).report
    usage = {"input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30}
    decoder.event({"type": "message_start", "message": {"usage": usage}})
    decoder.event({"type": "message_delta", "usage": {"input_tokens": 10, "output_tokens": 5}})
    assert (report.prompt_tokens, report.cached_tokens, report.reply_tokens) == (240, 200, 5)


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_a_saved_request_shows_its_dialect(dialect):
    assert guess_dialect(spoken_in(dialect, [system(), user("Go."), *work(1)])) is dialect


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
async def test_unknown_fields_survive_a_compaction(dialect):
    body = spoken_in(dialect, [user("Go."), *work(20), *work(1, lines=2000, first=20)])
    items = [item | {"vendor": 1 << 70} for item in dialect.items(body)]
    prompt = await Offline(4096).send(body | {dialect.fields.history: items, "novel": [1]}, dialect)
    assert prompt.cut.gone
    assert prompt.cut.shortened
    sent = json.loads(prompt.request.encode())
    assert sent["novel"] == [1]
    assert all(item["vendor"] == 1 << 70 for item in dialect.items(sent))


async def test_encrypted_reasoning_goes_with_its_call_or_stays_whole():
    items = []
    for item in spoken_in(RESPONSES, [user("Go."), *work(30)])["input"]:
        if item["type"] == "function_call":
            items.append({"type": "reasoning", "summary": [], "encrypted_content": item["call_id"] * 50})
        items.append(item)
    sent = (await Offline(8192).send({"input": items}, RESPONSES)).request.body["input"]
    assert sent[1]["type"] == "reasoning"
    for thought, made in pairwise(sent):
        assert made["type"] != "function_call" or thought["encrypted_content"] == made["call_id"] * 50
    assert len(sent) < len(items)


@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
async def test_a_hosted_history_is_not_compacted(field):
    body = spoken_in(RESPONSES, [user("Go."), *work(30)]) | {field: "abc"}
    assert (await Offline(4096).send(body, RESPONSES)).request.body == body


def test_an_added_question_keeps_the_prefix_and_drops_the_answers_shape():
    tools = [{"type": "function", "function": {"name": "f"}}]
    body = HELLO | {
        "tools": tools,
        "stream": True,
        "response_format": {"type": "json_object"},
        "max_tokens": 5,
    }
    asking = request_of(body, CHAT).with_question("Wait.", "Why?", 200).body
    assert asking.pop("messages")[0] == HELLO["messages"][0]
    assert asking == {"tools": tools, "tool_choice": "none", "max_tokens": 200}


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_no_setting_can_strip_what_a_dialect_needs(dialect):
    for name in (dialect.fields.history, *dialect.fields.caps, *dialect.fields.essential):
        with pytest.raises(ValueError, match=r"essential|reply cap"):
            strip_rule(name)


@pytest.fixture
def weighed(monkeypatch):
    """Reads a history with a memory of about ten entries, and gives the texts that it had to weigh."""
    monkeypatch.setattr(reader, "_REMEMBERED_BYTES", 10 * reader._ENTRY_BYTES)
    texts = []
    small = reader.Reader(CHAT, lambda text: texts.append(text) or 1)

    def read(*said):
        texts.clear()
        small.history({"messages": [user(text) for text in said]})
        return texts

    return read


def test_the_least_recently_read_message_is_forgotten_first(weighed):
    weighed("live", "stale")
    for number in range(30):
        weighed(f"passing {number}")
        assert weighed("live") == []
    assert weighed("passing 29", "stale") == ["stale"]


def test_a_history_that_is_larger_than_the_memory_is_still_read_once(weighed):
    long = [str(number) for number in range(50)]
    weighed(*long)
    weighed("short")
    assert weighed(*long, "new") == ["new"]
