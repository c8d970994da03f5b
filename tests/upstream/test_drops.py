"""llama-server is asked once about each thing that it might leave out, and only when a request has it."""

from tests.support import acts
from tests.support.flawed import picture, text
from tests.support.proxy import changes
from tests.support.wires import CHAT, MESSAGES, TASK, TEXT, assistant, user

LATE_RULE = [user(TASK), assistant("I will."), {"role": "system", "content": "Only plan."}, user("Go on.")]


async def test_each_question_is_asked_once(serve, upstream):
    upstream.as_llama(65_536)
    proxy, counts = await serve(), []
    for history in ([user(TASK)], LATE_RULE, LATE_RULE):
        assert changes(await proxy.ask(CHAT, history)) == []
        counts.append(len(upstream.at("/apply-template")))
    assert counts == [0, 2, 2]


async def test_a_question_that_gets_no_answer_holds_up_no_later_request(serve, upstream):
    upstream.as_llama(65_536)
    upstream.will(acts.reject("Busy", 503), at="/apply-template")
    proxy = await serve()
    for _ in range(2):
        assert CHAT.text(await proxy.ask(CHAT, LATE_RULE)) == TEXT
    assert len(upstream.at("/apply-template")) == 1


async def test_an_image_that_would_be_dropped_from_a_result_follows_it(serve, upstream):
    upstream.as_llama(65_536)
    upstream.will(*[acts.answer({"input_tokens": 111})] * 2, at="/v1/messages/count_tokens")
    shot = picture(MESSAGES)
    history = [user(TASK), MESSAGES.call("c1", "{}"), MESSAGES.result("c1", [text(MESSAGES, "Here."), shot])]

    answer = await (await serve()).ask(MESSAGES, history)

    assert changes(answer) == ["repair:media"]
    assert upstream.asked[-1].history[-1] == user([shot])
