"""A server's health on the status page, where requests have no other server to go to."""

import asyncio

import pytest

from proxy.settings import Settings
from proxy.upstream import checks
from proxy.upstream.router import Router
from tests.status.seeing import once, status
from tests.support import acts
from tests.support.proxy import eventually
from tests.support.wires import CHAT


@pytest.fixture(autouse=True)
def eager_checks(monkeypatch):
    monkeypatch.setattr(checks, "CHECK_EVERY_SECONDS", 0.005)


async def server_of(proxy):
    return (await status(proxy))["upstreams"][0]["servers"][0]


async def test_a_server_that_stops_is_down_from_its_first_503_until_it_is_back(serve, upstream, log):
    upstream.as_llama(4096)
    proxy = await serve(restart_timeout=0)
    await proxy.ask(CHAT)
    up = await server_of(proxy)
    await upstream.stop()
    assert (await proxy.ask(CHAT)).status_code == 503
    down = await server_of(proxy)
    await asyncio.sleep(0.15)
    await proxy.ask(CHAT)
    still_down = await server_of(proxy)
    await upstream.start()
    await eventually(lambda: "is well again" in log.text)  # with no request, and nobody watching
    back = await server_of(proxy)

    assert [each["health"] for each in (up, down, still_down, back)] == ["up", "down", "down", "up"]
    assert (down["fault"], back["fault"]) == ("is not answering", None)
    assert up["since"] <= down["since"] == still_down["since"] < back["since"]
    assert log.warnings == [f"{upstream.url} is not answering"]


async def test_a_request_that_waits_for_its_server_says_so(serve, upstream):
    proxy = await serve()
    await proxy.ask(CHAT)
    await upstream.stop()
    answer = proxy.begin(CHAT)
    await once(
        lambda: status(proxy),
        lambda found: any((row["request"] or {}).get("phase") == "held" for row in found["conversations"]),
    )
    await upstream.start()
    assert (await answer).status_code == 200


async def test_a_watcher_sees_an_idle_server_stop_and_asks_nothing_that_wakes_it(serve, upstream):
    upstream.as_llama(4096)
    proxy = await serve()
    await proxy.ask(CHAT)
    upstream.received.clear()
    await once(lambda: server_of(proxy), lambda _: len(upstream.received) >= 3)
    assert {request.path for request in upstream.received} == {"/health", "/props"}
    await upstream.stop()
    await once(lambda: server_of(proxy), lambda server: server["health"] == "down")


async def test_after_a_restart_every_model_shows_the_new_window_before_any_request(serve, upstream):
    upstream.as_llama(4096)
    proxy = await serve()
    for name in ("one", "other"):
        await proxy.ask(CHAT, model=name)
    upstream.as_llama(8192, slots=2)
    models = await once(lambda: models_of(proxy), lambda models: models[0]["window"] != 4096)
    assert [(model["window"], model["slots"]) for model in models] == [(8192, 2)] * 2


@pytest.mark.parametrize(("setting", "is_proved"), [("auto", False), ("shared", True)])
async def test_a_guess_at_the_kind_of_cache_is_shown_as_one(serve, upstream, setting, is_proved):
    upstream.as_llama(4096, slots=4)
    proxy = await serve(kv_cache=setting)
    await proxy.ask(CHAT)
    [model] = await models_of(proxy)
    assert (model["kv_cache"], model["is_kv_cache_proved"]) == ("shared", is_proved)


async def test_a_window_that_cannot_be_asked_for_is_marked_as_old_after_an_outage(serve, upstream):
    upstream.listed_window = 4096
    proxy = await serve()
    await proxy.ask(CHAT)
    await upstream.stop()
    await once(lambda: server_of(proxy), lambda server: server["health"] == "down")
    upstream.listed_window = 8192
    await upstream.start()
    [before] = await models_of(proxy)
    await proxy.ask(CHAT)
    [after] = await models_of(proxy)
    assert [(each["window"], each["may_have_changed"]) for each in (before, after)] == [
        (4096, True),
        (8192, False),
    ]


async def models_of(proxy):
    return (await status(proxy))["upstreams"][0]["models"]


async def test_a_server_that_is_loading_is_not_up(serve, upstream):
    upstream.unscripted = acts.reject("Loading model", 503, type="unavailable_error")
    proxy = await serve(restart_timeout=0)
    assert (await proxy.ask(CHAT)).status_code == 503
    assert (await server_of(proxy))["health"] == "down"


async def test_a_server_that_takes_a_key_is_known_by_its_replies_alone(serve, upstream):
    proxy = await serve(api_key="sk-paid-for")
    assert ((await server_of(proxy))["health"], upstream.received) == ("unknown", [])
    await proxy.ask(CHAT)
    upstream.received.clear()
    await asyncio.sleep(0.02)
    assert ((await server_of(proxy))["health"], upstream.received) == ("up", [])


async def test_a_provider_is_not_polled_while_it_is_down():
    router = Router(Settings.model_validate({"upstream": "https://127.0.0.1:1/v1", "api_key": "sk-paid-for"}))
    provider = router.routes["default"].servers[0].health
    provider.mark_down("answers 503")
    await asyncio.sleep(0.05)
    await router.watch()
    await router.close()
    assert (provider.fault, provider.last_known) == ("answers 503", provider.since)
