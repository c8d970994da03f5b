"""Behind a mock of llama-swap, with a mock or a real llama-server behind that."""

import asyncio

import pytest

from lab.llama import llama_server
from proxy.upstream import discovery
from tests.agents import user, work
from tests.servers.llama_swap import LOADING, llama_swap
from tests.support import acts
from tests.support.proxy import kinds
from tests.support.wires import CHAT, CHAT_STREAM, TEXT, events_in


@pytest.fixture
async def swap(upstream, cloud, monkeypatch):
    monkeypatch.setitem(discovery._FRESH_SECONDS, "local", 0)
    upstream.as_llama(4096)
    cloud.as_llama(32768)
    async with llama_swap({"m": upstream.url, "org/large 1": cloud.url}) as swap:
        yield swap


@pytest.fixture(scope="module")
def real():
    with llama_server("noise", "qwen2_5", "-c", "4096") as server:
        yield server


def reasoning_in(answer):
    deltas = (choice["delta"] for event in events_in(answer.content) for choice in event.get("choices", []))
    return [delta["reasoning_content"] for delta in deltas if "reasoning_content" in delta]


async def test_each_model_has_its_own_window_and_is_loaded_only_when_asked_for(wire, swap, serve, log):
    proxy = await serve(upstream=swap.url)
    await proxy.get("/v1/models")
    assert swap.loads == []

    small = await proxy.ask(wire, wire.work(30))
    assert swap.loads == ["m"]
    large = await proxy.ask(wire, wire.work(30), model="org/large 1")

    assert (wire.text(small), wire.text(large)) == (TEXT, TEXT)
    assert ("compact" in kinds(small), "compact" in kinds(large)) == (True, False)
    assert [line["window"] for line in log.requests] == [4096, 32768]


async def test_no_swap_is_made_only_to_confirm_a_window(swap, upstream, serve):
    proxy = await serve(upstream=swap.url)
    for model in ("m", "org/large 1", "m"):
        await proxy.ask(CHAT, model=model)
    assert len(upstream.at("/props")) == 1


async def test_an_alias_follows_its_model_and_a_change_of_model(swap, upstream, serve, log):
    swap.aliases["coder"] = "m"
    proxy = await serve(upstream=swap.url)
    await proxy.ask(CHAT, model="coder")
    upstream.window = 8192
    await proxy.ask(CHAT, model="coder")
    swap.aliases["coder"] = "org/large 1"
    await proxy.ask(CHAT, model="coder")
    assert [line["window"] for line in log.requests] == [4096, 8192, 32768]


async def test_another_server_behind_it_gives_its_listed_window(swap, upstream, serve, log):
    upstream.slots, upstream.models = None, ["its own name"]
    await (await serve(upstream=swap.url)).ask(CHAT)
    assert log.requests[0]["window"] == 4096


@pytest.mark.parametrize("model", ["", "..", "m/../../running", "nothing"])
async def test_a_name_that_it_lacks_gets_its_own_error(model, swap, serve):
    answer = await (await serve(upstream=swap.url)).ask(CHAT, model=model)
    assert (answer.status_code, answer.json()) == (400, {"error": "could not find a model"})


@pytest.mark.parametrize("is_framed", [False, True])
async def test_loading_text_leaves_the_chance_to_replay(is_framed, swap, upstream, serve):
    swap.unloads_before_replies = True
    refusal = {"message": "Unrecognized request argument supplied: seed"}
    upstream.will(acts.stream(CHAT.error_event(refusal)) if is_framed else acts.reject(**refusal))

    answer = await (await serve(upstream=swap.url)).ask(CHAT_STREAM, seed=7)

    assert CHAT_STREAM.text(answer) == TEXT
    assert reasoning_in(answer) == LOADING
    assert ["seed" in asked.json for asked in upstream.asked] == [True, False]


async def test_an_error_after_loading_text_is_an_event_that_a_client_can_see(swap, upstream, serve):
    swap.unloads_before_replies = True
    upstream.will(acts.reject("No such luck", 500))
    answer = await (await serve(upstream=swap.url)).ask(CHAT_STREAM)
    assert CHAT_STREAM.error(answer) == {"message": "No such luck"}


async def test_the_doctor_checks_only_the_model_that_runs(swap, examine):
    swap.running = "m"
    report = await examine(upstream=swap.url)
    assert "llama-swap answers" in report and "m: The window is 4,096" in report
    assert "not checked: org/large 1" in report and swap.loads == []


async def test_a_real_server_behind_it_has_room_for_the_whole_reply(real, serve):
    async with llama_swap({"m": real.url, "other": real.url}) as swap:
        proxy = await serve(upstream=swap.url)
        answer = await proxy.ask(CHAT, [user("Go."), *work(14)], cap=700, ignore_eos=True)
    assert answer.json()["usage"]["completion_tokens"] == 700
    assert (swap.loads, kinds(answer) & {"compact", "replay"}) == (["m"], {"compact"})
    counted = answer.headers["x-elbowroom-changes"].partition(">")[2].partition(",")[0]
    assert int(counted) == answer.json()["usage"]["prompt_tokens"]


async def test_three_streams_that_would_overfill_a_real_server_take_turns(real, serve):
    async with llama_swap({"m": real.url}) as swap:
        proxy = await serve(upstream=swap.url)
        histories = ([user(f"{name} " * 1800)] for name in ("one", "two", "three"))
        answers = await asyncio.gather(*(proxy.ask(CHAT_STREAM, each, cap=100) for each in histories))
    assert all(answer.text.endswith("[DONE]\n\n") and not CHAT_STREAM.error(answer) for answer in answers)
    assert "Context size has been exceeded" not in real.log()
