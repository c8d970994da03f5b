"""A route that names another for when its own servers are down."""

import pytest

from tests.support import acts
from tests.support.proxy import changes, eventually
from tests.support.wires import CHAT, TEXT


@pytest.fixture
def routes(upstream, cloud, eager_checks):
    upstream.as_llama(4096)
    cloud.models, cloud.window = ["gpt-5"], 65_536
    return {
        "local": {"upstream": upstream.url, "models": "*", "fallback": "Cloud", "fallback_model": "gpt-5"},
        "cloud": {"upstream": cloud.url, "api_key": "cloud-key"},
    }


async def test_a_conversation_goes_to_the_fallback_and_returns(wire, routes, upstream, cloud, serve, log):
    proxy = await serve(routes=routes, fallback_after=0)
    before = await proxy.ask(wire, wire.work(30))
    assert cloud.received == []

    await upstream.stop()
    during = await proxy.ask(wire, wire.work(31))
    await upstream.start()
    await eventually(lambda: "is well again" in log.text)
    after = await proxy.ask(wire, wire.work(32))

    assert [wire.text(answer) for answer in (before, during, after)] == [TEXT] * 3
    assert ["fallback:cloud" in changes(answer) for answer in (before, during, after)] == [False, True, False]
    assert [facts.get("fallback") for facts in log.requests] == [None, "cloud", None]
    (far,) = cloud.asked
    assert (far.json["model"], far.history) == ("gpt-5", wire.work(31))
    first, last = upstream.asked
    assert last.history[: len(first.history)] == first.history  # under the cut that it had before


@pytest.mark.parametrize("own", [{"api_key": "local-secret"}, {"forward_authorization": True}])
async def test_no_key_crosses_to_the_fallback(own, whole, routes, upstream, cloud, serve):
    routes["local"] |= own | {"headers": {"x-tunnel": "tunnel-secret"}}
    routes["cloud"]["forward_authorization"] = True
    proxy = await serve(routes=routes)
    await upstream.stop()

    await proxy.ask(whole, headers={"authorization": "Bearer client-secret", "x-title": "kept"})
    await upstream.start()
    await eventually(lambda: upstream.received)

    assert cloud.asked[0].headers.items() >= {("authorization", "Bearer cloud-key"), ("x-title", "kept")}
    assert "secret" not in str([request.headers for request in cloud.received])
    assert "cloud-key" not in str([request.headers for request in upstream.received])


async def test_the_fallback_gets_the_clients_name_and_not_the_local_one(routes, upstream, cloud, serve):
    routes["local"] |= {"fallback_model": None, "aliases": {"gpt-5": "qwen"}}
    proxy = await serve(routes=routes)
    await upstream.stop()
    await proxy.ask(CHAT, model="gpt-5")
    assert cloud.asked[0].json["model"] == "gpt-5"


async def test_the_fallback_waits_until_every_server_is_down(routes, upstream, second, cloud, serve):
    routes["local"]["upstream"] = [upstream.url, second.url]
    proxy = await serve(routes=routes, fallback_after=0)
    await upstream.stop()
    assert (CHAT.text(await proxy.ask(CHAT)), cloud.received) == (TEXT, [])
    await second.stop()
    assert "fallback:cloud" in changes(await proxy.ask(CHAT))


@pytest.mark.parametrize("status", [400, 429, 500, 503])
async def test_an_error_from_a_server_that_is_up_is_the_clients(status, routes, upstream, cloud, serve):
    upstream.usually = acts.reject("No.", status)
    proxy = await serve(routes=routes)
    assert ((await proxy.ask(CHAT)).status_code, cloud.received) == (status, [])


async def test_a_fallbacks_own_fallback_is_not_followed(routes, upstream, second, cloud, serve):
    routes["cloud"]["fallback"] = "third"
    proxy = await serve(routes=routes | {"third": {"upstream": second.url}})
    await upstream.stop()
    await cloud.stop()
    assert ((await proxy.ask(CHAT)).status_code, second.received) == (503, [])


async def test_a_dry_run_and_other_paths_have_no_fallback(routes, upstream, cloud, serve):
    proxy = await serve(routes=routes, dry_run=True)
    await upstream.stop()
    answers = [await proxy.ask(CHAT), await proxy.post("/v1/embeddings", {"model": "m"})]
    assert ([answer.status_code for answer in answers], cloud.received) == ([503, 503], [])


async def test_what_the_fallback_counts_is_not_held_against_the_local_server(
    routes, upstream, cloud, serve, log
):
    cloud.usually = lambda request: acts.reply(prompt=2 * request.tokens)
    proxy = await serve(routes=routes, fallback_after=0)
    await proxy.ask(CHAT, CHAT.work(4))
    await upstream.stop()
    await proxy.ask(CHAT, CHAT.work(5))
    await upstream.start()
    await eventually(lambda: "is well again" in log.text)
    await proxy.ask(CHAT, CHAT.work(6))
    assert log.requests[-1]["estimate"] == pytest.approx(log.requests[-1]["actual"], rel=0.1)
