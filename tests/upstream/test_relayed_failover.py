"""The paths that are only relayed, on a route with two servers of which the first fails."""

import asyncio

import httpx
import pytest

from proxy.upstream import checks
from tests.support import acts
from tests.support.acts import End, Gate
from tests.support.proxy import eventually, soon

LOADING = acts.reject("Loading model", 503, type="unavailable_error")
BAD_GATEWAY = acts.answer(b"<html>", 502, "text/html")
FROM_SECOND = {"from": "second"}
REPEATABLE = ["/v1/completions", "/infill", "/v1/embeddings", "/tokenize"]
SLOT = "/slots/0"


@pytest.fixture
async def proxy(upstream, second, serve, eager_checks):
    upstream.as_llama(4096)
    second.models = ["second"]
    for path in (*REPEATABLE, SLOT):
        second.will(acts.answer(FROM_SECOND), at=path)
    return await serve(upstream=[upstream.url, second.url])


async def fail(server, fault):
    if fault == "dead":
        await server.stop()
    else:
        server.unscripted = {"loading": LOADING, "502": BAD_GATEWAY, "drops": [End.RESET]}[fault]


@pytest.mark.parametrize("fault", ["dead", "loading", "502", "drops"])
@pytest.mark.parametrize("path", ["/v1/completions", "/v1/embeddings"])
async def test_the_request_that_first_meets_a_fault_moves(path, fault, proxy, upstream):
    await fail(upstream, fault)
    assert (await proxy.post(path, {"prompt": "a"})).json() == FROM_SECOND


@pytest.mark.parametrize("fault", ["dead", "loading", "502", "drops"])
async def test_the_model_list_moves(fault, proxy, upstream):
    await fail(upstream, fault)
    assert [entry["id"] for entry in (await proxy.get("/v1/models")).json()["data"]] == ["second"]


@pytest.mark.parametrize("path", REPEATABLE)
async def test_a_request_moves_when_its_server_dies_under_it(path, proxy, upstream):
    upstream.will([gate := Gate()], at=path)
    answer = asyncio.create_task(proxy.post(path, {}))
    await soon(gate.reached.wait())
    await upstream.stop()
    assert (await answer).json() == FROM_SECOND


async def test_a_stream_that_has_only_its_headers_leaves_a_hung_server(proxy, upstream, monkeypatch):
    upstream.will(acts.stream(gate := Gate()), at="/infill")
    answer = asyncio.create_task(proxy.post("/infill", {"stream": True}))
    await soon(gate.reached.wait())
    monkeypatch.setattr(checks, "HUNG_AFTER_SECONDS", 0.01)
    upstream.unscripted = [Gate()]
    assert (await answer).json() == FROM_SECOND


async def test_a_server_that_never_answers_is_left_at_the_timeout(upstream, second, serve):
    upstream.will([Gate()], at="/tokenize")
    second.will(acts.answer(FROM_SECOND), at="/tokenize")
    proxy = await serve(upstream=[upstream.url, second.url], answer_timeout=0.5)
    assert (await proxy.post("/tokenize", {})).json() == FROM_SECOND


async def test_an_answer_that_has_begun_stays(proxy, upstream, second):
    upstream.will(acts.stream(b"first", gate := Gate()), at="/infill")
    async with proxy.http.stream("POST", "/infill", json={}) as answer:
        await soon(gate.reached.wait())
        await upstream.stop()
        with pytest.raises(httpx.RemoteProtocolError):
            await answer.aread()
    assert second.at("/infill") == []


async def test_a_server_that_passes_its_checks_and_fails_a_request_twice_loses_it(proxy, upstream):
    upstream.will(BAD_GATEWAY, acts.reject("Compute error.", 500), at="/v1/embeddings")
    assert (await proxy.post("/v1/embeddings", {})).json() == FROM_SECOND
    assert (await proxy.post("/tokenize", {"content": "a"})).json() == {"tokens": [0]}


async def test_an_error_about_the_request_is_passed_on(proxy, upstream, second):
    upstream.will(acts.reject("No input."), at="/v1/embeddings")
    assert ((await proxy.post("/v1/embeddings", {})).status_code, second.received) == (400, [])


async def test_a_server_is_taken_back_when_it_is_well(proxy, upstream, log):
    await upstream.stop()
    await proxy.post("/tokenize", {"content": "a"})
    await upstream.start()
    await eventually(lambda: "is well again" in log.text)
    assert (await proxy.post("/tokenize", {"content": "a"})).json() == {"tokens": [0]}


async def test_when_all_are_down_the_client_is_told(proxy, upstream, second):
    await asyncio.gather(upstream.stop(), second.stop())
    answers = [await proxy.post("/infill", {}), await proxy.get("/v1/models")]
    assert [answer.status_code for answer in answers] == [503, 503]


@pytest.mark.parametrize("fault", ["dead", "loading"])
async def test_a_slot_save_moves_if_its_server_cannot_have_made_it(fault, proxy, upstream):
    await fail(upstream, fault)
    assert (await proxy.post(f"{SLOT}?action=save", {})).json() == FROM_SECOND


@pytest.mark.parametrize("fault", ["502", "drops"])
async def test_a_slot_save_that_may_have_been_made_is_not_repeated(fault, proxy, upstream, second):
    await fail(upstream, fault)
    answer = await proxy.post(f"{SLOT}?action=save", {})
    assert (answer.status_code, len(upstream.at(SLOT)), second.received) == (502, 1, [])


async def test_a_slot_save_waits_for_a_server_that_is_found_to_be_down(proxy, upstream, second):
    upstream.will([gate := Gate(), *acts.answer({"from": "first"})], at=SLOT)
    answer = asyncio.create_task(proxy.post(f"{SLOT}?action=save", {}))
    await soon(gate.reached.wait())
    upstream.unscripted = LOADING
    server = proxy.server.router.routes["default"].servers[0]
    await server.checks.check()
    assert server.health.is_down
    gate.open()
    assert ((await answer).json(), second.received) == ({"from": "first"}, [])


async def test_a_slot_save_takes_no_connection_that_may_be_closing(proxy, upstream):
    await proxy.get("/props")
    upstream.will([gate := Gate(), *acts.answer({})], at=SLOT)
    answer = asyncio.create_task(proxy.post(f"{SLOT}?action=save", {}))
    await soon(gate.reached.wait())
    assert len(upstream._connections) == 2
    gate.open()
    await answer


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
async def test_no_other_request_that_changes_something_is_repeated(method, proxy, upstream, second):
    await fail(upstream, "drops")
    answer = await proxy.http.request(method, "/v1/files/1")
    assert (answer.status_code, len(upstream.at("/v1/files/1")), second.received) == (502, 1, [])
