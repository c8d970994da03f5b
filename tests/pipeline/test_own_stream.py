"""A stream that only Elbowroom asks for must not fail a request that works without it."""

import json

from tests.support import acts
from tests.support.wires import CHAT, TEXT


async def test_a_server_that_cannot_stream_is_asked_as_the_client_asked(upstream, serve):
    upstream.as_llama(4096)
    upstream.will(acts.answer(b'"not a stream"'))
    answer = await (await serve()).post(CHAT.path, CHAT.body())
    assert (answer.status_code, answer.json()["choices"][0]["message"]["content"]) == (200, TEXT)
    assert [bool(json.loads(each.body).get("stream")) for each in upstream.asked] == [True, False]


async def test_an_answer_that_is_unreadable_both_ways_is_an_error(upstream, serve):
    upstream.as_llama(4096)
    upstream.will(*[acts.answer(b'"not a reply"')] * 2)
    answer = await (await serve()).post(CHAT.path, CHAT.body())
    assert (answer.status_code, len(upstream.asked)) == (502, 2)
