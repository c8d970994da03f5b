"""The client's stream, where nothing is changed."""

import pytest

from proxy.reply.draft import Draft
from proxy.reply.reply import Reading
from proxy.reply.source import State
from tests.reply.exchange import begun
from tests.support.wires import CHAT_STREAM, RESPONSES_STREAM, Said, events_in

OPENING, WORD, *_, FINISH, DONE = CHAT_STREAM.events(Said())
ERROR = CHAT_STREAM.error_event({"message": "No"})


@pytest.mark.parametrize(
    ("arrives", "is_sent", "state"),
    [
        ([OPENING, WORD, FINISH, DONE], [OPENING, WORD, FINISH, DONE], State.COMPLETE),
        ([OPENING, WORD, FINISH], [OPENING, WORD, FINISH], State.COMPLETE),
        ([OPENING, WORD, WORD[:-9]], [OPENING, WORD], State.BROKEN),
        ([OPENING, WORD, ERROR], [OPENING, WORD], State.FAILED),
        ([WORD, DONE, ERROR], [WORD, DONE], State.FAILED),
        ([OPENING, ERROR, DONE], [OPENING], State.FAILED),
        ([OPENING + ERROR], [], State.FAILED),
        ([b'{"error": "No"}'], [], State.FAILED),
        ([OPENING, DONE], [OPENING], State.EMPTY),
        ([DONE], [], State.EMPTY),
        ([], [], State.EMPTY),
    ],
    ids=lambda value: value.name if isinstance(value, State) else "",
)
def test_each_way_that_a_stream_can_end(arrives, is_sent, state):
    reply = begun(CHAT_STREAM)
    sent = [*map(reply.feed, arrives), reply.end()]
    assert (list(filter(None, sent)), reply.source.state) == (is_sent, state)


def test_a_stream_is_whole_only_when_every_choice_has_finished():
    reply = begun(CHAT_STREAM, choices=2)
    reply.feed(WORD + FINISH)
    reply.end()
    assert reply.source.state is State.BROKEN


def test_a_replay_does_not_open_the_reply_again():
    reply = begun(CHAT_STREAM)
    assert (reply.feed(OPENING), reply.feed(ERROR)) == (OPENING, b"")
    reply.begin(Draft(), Reading())
    assert (reply.feed(OPENING), reply.feed(WORD)) == (b"", WORD)


def test_what_a_hidden_usage_chunk_carries_besides_still_arrives():
    *_, usage, _ = CHAT_STREAM.events(
        Said(prompt=9, has_timings=True), {"stream_options": {"include_usage": True}}
    )
    reply = begun(CHAT_STREAM, hides_usage=True)
    reply.feed(WORD + FINISH)

    (event,) = events_in(reply.feed(usage))

    assert event["timings"]["prompt_n"] == reply.source.decoder.report.prompt_tokens == 9
    assert "usage" not in event
    assert event["choices"][0]["delta"] == {}


def test_keep_alives_take_the_id_of_an_opening_that_has_come():
    created, *rest = RESPONSES_STREAM.events(Said())
    reply = begun(RESPONSES_STREAM)

    sent = [reply.feed(created), reply.keep_alive(), reply.keep_alive(), *map(reply.feed, rest)]

    events = events_in(b"".join(sent))
    assert [event["type"] for event in events].count("response.created") == 1
    assert {event["response"]["id"] for event in events if "response" in event} == {"resp_1"}
