"""The relay with no socket: this arrives, and that is sent."""

import pytest

from proxy.dialects import CHAT, RESPONSES
from proxy.dialects.base import Signal
from proxy.relay import Relay, State
from tests.support.wires import CHAT_STREAM, RESPONSES_STREAM, Said, events_in

OPENING, WORD, *_, FINISH, DONE = CHAT_STREAM.events(Said())
ERROR = CHAT_STREAM.error_event({"message": "No"})


@pytest.mark.parametrize(
    ("arrives", "is_sent", "state"),
    [
        ([OPENING, WORD, FINISH, DONE], [OPENING, WORD, FINISH, DONE], State.COMPLETE),
        ([OPENING, WORD, FINISH], [OPENING, WORD, FINISH], State.COMPLETE),
        ([OPENING, WORD, WORD[:-9]], [OPENING, WORD], State.BROKEN),
        ([OPENING, WORD, ERROR], [OPENING, WORD, ERROR], State.FAILED),
        ([WORD, DONE, ERROR], [WORD, DONE, ERROR], State.FAILED),
        ([OPENING, ERROR, DONE], [OPENING], State.REJECTED),
        ([OPENING + ERROR], [], State.REJECTED),
        ([b'{"error": "No"}'], [], State.REJECTED),
        ([OPENING, DONE], [OPENING], State.EMPTY),
        ([DONE], [], State.EMPTY),
        ([], [], State.EMPTY),
    ],
    ids=lambda value: value.name if isinstance(value, State) else "",
)
def test_each_way_that_a_stream_can_end(arrives, is_sent, state):
    relay = Relay(CHAT)
    sent = [*map(relay.feed, arrives), relay.end()]
    assert (list(filter(None, sent)), relay.state) == (is_sent, state)


def test_a_stream_is_whole_only_when_every_choice_has_finished():
    relay = Relay(CHAT)
    relay.begin(choices=2, hidden=[], redact=bytes)
    relay.feed(WORD + FINISH)
    relay.end()
    assert relay.state is State.BROKEN


def test_a_replay_does_not_open_the_reply_again():
    relay = Relay(CHAT)
    assert (relay.feed(OPENING), relay.feed(ERROR)) == (OPENING, b"")
    relay.begin(choices=1, hidden=[], redact=bytes)
    assert (relay.feed(OPENING), relay.feed(WORD)) == (b"", WORD)


def test_what_a_hidden_usage_chunk_carries_besides_still_arrives():
    *_, usage, _ = CHAT_STREAM.events(
        Said(prompt=9, has_timings=True), {"stream_options": {"include_usage": True}}
    )
    relay = Relay(CHAT)
    relay.begin(choices=1, hidden=[Signal.USAGE], redact=bytes)
    relay.feed(WORD + FINISH)

    (event,) = events_in(relay.feed(usage))

    assert event["timings"]["prompt_n"] == relay.report.prompt_tokens == 9
    assert "usage" not in event
    assert event["choices"][0]["delta"] == {}


def test_keep_alives_take_the_id_of_an_opening_that_has_come():
    created, *rest = RESPONSES_STREAM.events(Said())
    relay = Relay(RESPONSES)

    sent = [relay.feed(created), relay.keep_alive("m"), relay.keep_alive("m"), *map(relay.feed, rest)]

    events = events_in(b"".join(sent))
    assert [event["type"] for event in events].count("response.created") == 1
    assert {event["response"]["id"] for event in events if "response" in event} == {"resp_1"}
