import pytest

from proxy.dialects import CHAT
from proxy.dialects.events import Content, Stop
from proxy.pipeline.shape.summary import notes_in
from tests.agents import Offline, assistant, spoken_in, system, text_of, turns, user, work

HISTORY = [system(), user("The task."), *work(2), assistant("Done."), user("Use tabs."), *work(40, first=2)]


def summarising(answer):
    async def ask(prompt):
        asked.append(prompt.request)
        return answer

    asked = []
    return Offline(8192, ask=ask), asked


async def test_the_model_is_asked_once_per_cut_on_top_of_the_cached_prompt():
    proxy, asked = summarising("The bug is in the lexer.")
    prompts = await proxy.follow(HISTORY)
    cuts = [number for number, prompt in enumerate(prompts) if prompt.compacted_from]

    assert len(asked) == len(cuts) >= 2
    for number, question in zip(cuts, asked, strict=True):
        assert question.body["messages"][:-2] == prompts[number - 1].request.body["messages"]
        assert question.history.weight + question.cap <= 8192
        assert "The bug is in the lexer." in text_of(prompts[number].request)
        assert "Use tabs." in text_of(prompts[number].request)


async def test_without_an_answer_the_cut_is_the_plain_one():
    proxy, _ = summarising(None)
    assert (await proxy.follow(HISTORY))[-1].cut == (await Offline(8192).follow(HISTORY))[-1].cut


async def test_a_history_that_the_server_cannot_hold_is_not_sent_for_a_summary():
    proxy, asked = summarising("Unused.")
    assert (await proxy.send(HISTORY)).cut.gone
    assert not asked


async def test_a_summary_goes_only_to_the_agent_whose_prompt_its_writer_saw():
    proxy, _ = summarising("The secret of the first agent.")
    await proxy.follow(HISTORY)
    other = await proxy.send([system("Another agent."), *turns(HISTORY)[-1][1:]])
    assert "secret" not in text_of(other.request)
    stranger = await proxy.send([system(), user("My task."), *HISTORY[2:]])
    assert "secret" not in text_of(stranger.request)


async def test_a_summary_outlasts_a_new_tool():
    proxy, _ = summarising("The bug is in the lexer.")
    await proxy.follow(HISTORY)
    body = spoken_in(CHAT, turns(HISTORY)[-1])
    later = await proxy.send(body | {"tools": [{"type": "function", "function": {"name": "new"}}]})
    assert "The bug is in the lexer." in text_of(later.request)


@pytest.mark.parametrize(
    ("words", "stop", "is_kept"), [(10, Stop.DONE, True), (10, Stop.LIMIT, False), (350, Stop.LIMIT, True)]
)
async def test_a_fragment_after_a_long_thought_is_no_summary(words, stop, is_kept):
    question = (await Offline(8192).send([user("Go.")])).request.capped(400)
    assert bool(notes_in(Content(text="word " * words), stop, question)) is is_kept
