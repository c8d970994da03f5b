"""Finding the window, and following a server that starts late or changes."""

import math

import pytest

from proxy.upstream import backoff, counting, discovery, probe
from proxy.upstream.kinds import ServerKind
from tests.support import acts
from tests.support.acts import End, Gate
from tests.support.proxy import eventually, kinds
from tests.support.wires import CHAT, RESPONSES, TEXT

LOADING = acts.reject("Loading model", 503, type="unavailable_error", code=503)


@pytest.mark.parametrize(
    ("entry", "window"),
    [
        ({"context_length": 9000}, 9000),
        ({"max_model_len": 9000}, 9000),
        ({"meta": {"n_ctx": 9000, "n_ctx_train": 131_072}}, 9000),
        ({"meta": {"n_ctx_train": 131_072}}, None),
        ({"context_length": "large", "meta": 1}, None),
    ],
    ids=str,
)
async def test_the_window_comes_from_the_model_list(entry, window, upstream, serve, log):
    upstream.will(
        acts.answer({"data": [{"id": "other", "context_length": 1}, {"id": "m", **entry}]}), at="/v1/models"
    )
    proxy = await serve()
    await proxy.ask(CHAT)
    assert log.requests[0].get("window") == window


async def test_the_setting_comes_before_what_the_server_says(upstream, serve, log):
    upstream.as_llama(8192)
    proxy = await serve(context_window=2048)
    await proxy.ask(CHAT)
    assert log.requests[0]["window"] == 2048


async def test_a_router_is_asked_about_the_model_and_counts_with_it(upstream, serve, log):
    upstream.as_llama(4096)
    upstream.is_router = True
    proxy = await serve()

    await proxy.ask(CHAT, CHAT.work(12), model="org/a b")

    assert upstream.at("/props")[-1].target == "/props?model=org%2Fa%20b"
    assert upstream.at("/tokenize")[0].json["model"] == "org/a b"
    assert log.requests[0]["window"] == 4096


async def test_until_the_upstream_is_up_the_answer_is_503(wire, upstream, serve):
    upstream.as_llama(4096)
    await upstream.stop()
    proxy = await serve(restart_timeout=0)

    refused = await proxy.ask(wire)
    await upstream.start()
    upstream.will(LOADING, at="/props")
    upstream.will(LOADING)
    loading = await proxy.ask(wire)
    ready = await proxy.ask(wire, wire.work(30))

    for answer in (refused, loading):
        assert answer.status_code == 503 and "retry-after" in answer.headers
    assert "is not answering" in wire.error(refused)["message"]
    assert "is loading" in wire.error(loading)["message"]
    assert wire.text(ready) == TEXT
    assert "replay" not in kinds(ready)


@pytest.mark.parametrize(("before", "after"), [(16_384, 4096), (4096, 16_384)])
async def test_a_restart_with_another_window_is_followed(wire, before, after, upstream, serve, log):
    upstream.as_llama(before)
    proxy = await serve()
    await proxy.ask(wire)

    await upstream.stop()
    upstream.as_llama(after)
    await upstream.start()
    answer = await proxy.ask(wire, wire.work(30))

    assert wire.text(answer) == TEXT
    assert ("compact" in kinds(answer)) == (after < before)
    assert log.requests[-1]["window"] == after


async def test_a_cut_does_not_outlast_its_window_however_quick_the_restart(upstream, serve, monkeypatch):
    monkeypatch.setitem(discovery._FRESH_SECONDS, "local", math.inf)
    proxy = await serve()
    for window in (16_384, 4096, 32_768):
        upstream.as_llama(window)
        await proxy.ask(CHAT, CHAT.work(30))
    assert upstream.asked[-1].history == CHAT.work(30)


async def test_a_listed_window_of_a_local_server_is_followed(upstream, serve, log):
    upstream.window = 4096
    proxy = await serve()
    await proxy.ask(CHAT)
    upstream.window = 16_384
    assert "compact" not in kinds(await proxy.ask(CHAT, CHAT.work(30)))
    assert [line["window"] for line in log.requests] == [4096, 16_384]


async def test_a_restart_with_another_model_forgets_the_rules(upstream, serve, monkeypatch):
    monkeypatch.setitem(discovery._FRESH_SECONDS, "local", 0)
    upstream.as_llama(4096)
    upstream.will(acts.unknown_parameter("seed"))
    proxy = await serve()

    for model in ("m", "m", "another"):
        upstream.models = [model]
        await proxy.ask(CHAT, seed=7)

    assert ["seed" in asked.json for asked in upstream.asked] == [True, False, False, True]


@pytest.mark.parametrize("path", ["/props", "/apply-template", "/tokenize"])
@pytest.mark.parametrize(
    "fault",
    [
        [End.RESET],
        acts.answer(b"<html>", 200, "text/html"),
        acts.answer({"tokens": 1, "prompt": [], "default_generation_settings": {"n_ctx": -1}}),
        acts.reject("No", 500),
    ],
    ids=["reset", "html", "nonsense", "error"],
)
async def test_a_fault_in_discovery_or_counting_costs_no_request(path, fault, upstream, serve):
    upstream.as_llama(4096)
    upstream.will(fault, fault, at=path)
    proxy = await serve()
    assert CHAT.text(await proxy.ask(CHAT, CHAT.work(12))) == TEXT
    assert upstream.at(path)


async def test_props_that_hang_are_waited_for_once_and_the_model_list_is_used(
    upstream, serve, log, monkeypatch
):
    monkeypatch.setattr(probe, "ASK_SECONDS", 0.3)
    upstream.window = 9000
    upstream.will(*([Gate()] for _ in range(4)), at="/props")
    proxy = await serve()

    for key in "abcd":
        assert CHAT.text(await proxy.ask(CHAT, headers={"x-api-key": key})) == TEXT

    assert len(upstream.at("/props")) == 1
    assert [line["window"] for line in log.requests] == [9000] * 4


async def test_after_a_probe_has_hung_the_next_runs_beside_the_requests(upstream, serve, log, monkeypatch):
    monkeypatch.setattr(probe, "ASK_SECONDS", 0.05)
    monkeypatch.setattr(backoff, "_FIRST_SECONDS", 1e-9)
    upstream.as_llama(4096)
    upstream.will([Gate()], acts.after(gate := Gate(), upstream.unscripted), at="/props")
    proxy = await serve()
    await proxy.ask(CHAT)
    monkeypatch.setattr(probe, "ASK_SECONDS", 600)

    assert CHAT.text(await proxy.ask(CHAT)) == TEXT
    gate.open()
    await eventually(lambda: "window 4096" in log.text)
    await proxy.ask(CHAT)

    assert [line.get("window") for line in log.requests] == [None, None, 4096]


async def test_a_count_that_hangs_is_waited_for_once(upstream, serve, monkeypatch):
    monkeypatch.setattr(counting, "_COUNT_SECONDS", 0.05)
    upstream.as_llama(4096)
    proxy = await serve()
    await proxy.ask(CHAT, CHAT.work(1))  # this asks what the template leaves out
    upstream.received.clear()
    upstream.will(*([Gate()] for _ in range(4)), at="/apply-template")
    for steps in (12, 30):
        assert CHAT.text(await proxy.ask(CHAT, CHAT.work(steps))) == TEXT
    assert (
        len(upstream.at("/apply-template")) == 2
    )  # the two questions of one count, which are asked together


async def test_a_server_that_cannot_count_an_api_is_asked_once(upstream, serve):
    upstream.as_llama(4096)
    proxy = await serve()
    for steps in (12, 30):
        assert RESPONSES.text(await proxy.ask(RESPONSES, RESPONSES.work(steps))) == TEXT
    assert len(upstream.at("/v1/responses/input_tokens")) == 1


async def test_a_newer_build_counts_a_chat_in_one_call(upstream, serve):
    upstream.as_llama(4096)
    counted = [lambda request: acts.answer({"input_tokens": request.tokens})] * 9
    upstream.will(*counted, at="/v1/chat/completions/input_tokens")
    answer = await (await serve()).ask(CHAT, CHAT.work(30))
    assert f">{upstream.asked[0].tokens}" in answer.headers["x-elbowroom-changes"]
    assert not upstream.at("/tokenize")


async def test_an_older_build_is_asked_for_that_call_once(upstream, serve):
    upstream.as_llama(4096)
    proxy = await serve()
    for steps in (12, 30):
        await proxy.ask(CHAT, CHAT.work(steps))
    assert len(upstream.at("/v1/chat/completions/input_tokens")) == 1 < len(upstream.at("/tokenize"))


async def test_a_gateway_that_is_not_ready_does_not_settle_what_is_behind_it(
    upstream, serve, log, monkeypatch
):
    monkeypatch.setitem(discovery._FRESH_SECONDS, "unknown", 0)
    upstream.as_llama(4096)
    upstream.will(acts.reject("Bad Gateway", 502), at="/props")
    proxy = await serve()
    for _ in range(2):
        await proxy.ask(CHAT)
    assert [line.get("window") for line in log.requests] == [None, 4096]


async def test_a_kind_that_names_no_owner_does_not_claim_a_list_without_owners(
    upstream, serve, log, monkeypatch
):
    monkeypatch.setattr("proxy.upstream.kinds.KINDS", (ServerKind(),))
    upstream.will(*[acts.answer({"data": [{"id": "m", "context_length": 9000}]})] * 2, at="/v1/models")
    await (await serve()).ask(CHAT)
    assert "window 9000, from the model list" in log.text
