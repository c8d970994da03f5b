"""Which upstream a request reaches, and what the model list says."""

import pytest

from proxy.upstream import model_table
from tests.support import acts
from tests.support.proxy import changes
from tests.support.wires import CHAT, TEXT


@pytest.fixture
def routes(upstream, cloud):
    upstream.as_llama(4096)
    cloud.models, cloud.window = ["gpt-5", "gpt-5-mini", "not-routed"], 65_536
    return {
        "local": {"upstream": upstream.url, "models": ["*"]},
        "cloud": {"upstream": cloud.url, "models": ["gpt-5*"], "aliases": {"big": "gpt-5"}, "api_key": "k"},
    }


def windows(listing):
    return {entry["id"]: entry.get("context_length") for entry in listing.json()["data"]}


def form(model):
    field = f'Content-Disposition: form-data; name="model"\r\n\r\n{model}'
    return f"--x\r\n{field}\r\n--x--\r\n".encode(), {"content-type": "multipart/form-data; boundary=x"}


async def test_a_name_a_pattern_and_an_alias_each_find_their_route(wire, routes, upstream, cloud, serve):
    routes["local"]["models"] += ["gpt-5-local"]
    proxy = await serve(routes=routes)

    answers = [await proxy.ask(wire, model=name) for name in ("any", "gpt-5-local", "gpt-5-mini", "big")]

    assert [asked.json["model"] for asked in upstream.asked] == ["any", "gpt-5-local"]
    assert [asked.json["model"] for asked in cloud.asked] == ["gpt-5-mini", "gpt-5"]
    assert ["alias" in changes(answer) for answer in answers] == [False, False, False, True]


async def test_a_name_that_no_route_takes_goes_nowhere(whole, routes, upstream, cloud, serve):
    routes["local"]["models"] = ["m"]
    proxy = await serve(routes=routes)

    answers = [await proxy.ask(whole, model=name) for name in ("GPT-5", None)]
    answers += [await proxy.post("/v1/embeddings", {"model": "other"}), await proxy.get("/props")]

    assert [answer.status_code for answer in answers] == [404] * 4
    assert upstream.received == cloud.received == []


async def test_nothing_about_a_local_model_reaches_the_cloud(wire, routes, upstream, cloud, serve):
    proxy = await serve(routes=routes, restart_timeout=0)

    assert wire.text(await proxy.ask(wire, wire.work(30))) == TEXT
    await proxy.post("/tokenize", {"content": "private"})
    await proxy.get("/props")
    await upstream.stop()
    assert (await proxy.ask(wire)).status_code == 503

    assert cloud.received == []


async def test_other_paths_go_where_their_model_goes(routes, upstream, cloud, serve):
    routes["local"]["models"], routes["cloud"]["models"] = ["m"], ["*"]
    proxy = await serve(routes=routes)

    await proxy.post("/v1/embeddings", {"model": "m"})
    await proxy.post("/v1/embeddings", b'\xef\xbb\xbf{"model": "m"}')
    await proxy.post("/v1/audio/transcriptions", *form("m"))
    await proxy.get("/props?model=m")
    await proxy.get("/v1/models/m")
    unreadable = await proxy.post("/v1/embeddings", b'{"model": "m", "input": "private')

    assert (len(upstream.received), cloud.received, unreadable.status_code) == (5, [], 400)


async def test_an_alias_works_on_other_paths(routes, cloud, serve):
    proxy = await serve(routes=routes)
    await proxy.post("/v1/embeddings", {"model": "big", "input": "a"})
    assert cloud.received[0].json == {"model": "gpt-5", "input": "a"}


async def test_each_route_has_its_own_window_calibration_and_rules(routes, upstream, cloud, serve, log):
    routes["cloud"]["aliases"] = {"big": "m"}
    cloud.models = ["m"]
    cloud.will(acts.unknown_parameter("seed"))
    cloud.usually = lambda request: acts.reply(prompt=2 * request.tokens)
    proxy = await serve(routes=routes)

    for model in ("big", "m"):
        await proxy.ask(CHAT, CHAT.work(5), model=model, seed=7)

    far, near = log.requests
    assert (far["window"], near["window"]) == (65_536, 4096)
    assert near["estimate"] < 0.7 * far["actual"]
    assert upstream.asked[0].json["seed"] == 7


async def test_the_model_list_holds_what_has_a_route_with_its_window(routes, serve):
    proxy = await serve(routes=routes)
    await proxy.ask(CHAT)
    listing = await proxy.get("/v1/models")
    assert windows(listing) == {"m": 4096, "gpt-5": 65_536, "gpt-5-mini": 65_536, "big": 65_536}


async def test_a_route_that_is_down_lists_what_it_names(routes, cloud, serve):
    routes["cloud"]["context_window"] = "32k"
    await cloud.stop()
    proxy = await serve(routes=routes)
    assert windows(await proxy.get("/v1/models")).items() >= {("big", 32_768)}


async def test_a_single_upstreams_list_keeps_its_own_fields(upstream, serve):
    entry = {"id": "m", "meta": {"n_ctx": 4096, "n_ctx_train": 131_072}}
    upstream.will(acts.answer({"models": ["kept"], "data": [entry]}), at="/v1/models")
    proxy = await serve()
    assert (await proxy.get("/models")).json() == {
        "models": ["kept"],
        "data": [entry | {"context_length": 4096}],
    }


async def test_an_advertised_window_is_shown_and_the_real_one_is_kept_to(upstream, serve):
    upstream.as_llama(4096)
    proxy = await serve(advertised_window="64k")

    assert windows(await proxy.get("/v1/models")) == {"m": 65_536}
    assert (await proxy.get("/props")).json()["default_generation_settings"]["n_ctx"] == 65_536
    assert CHAT.text(await proxy.ask(CHAT, CHAT.work(30))) == TEXT
    assert len(upstream.asked) == 1


@pytest.mark.parametrize(
    ("given", "target"),
    [
        ("", "/v1/chat/completions"),
        ("/", "/v1/chat/completions"),
        ("/v1", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/llama", "/llama/v1/chat/completions"),
        ("/api/paas/v4", "/api/paas/v4/chat/completions"),
        ("/v1beta/openai/", "/v1beta/openai/chat/completions"),
        ("/openai/deployments/d?api-version=1", "/openai/deployments/d/chat/completions?api-version=1"),
    ],
)
async def test_the_upstreams_url_may_take_any_usual_form(given, target, upstream, serve):
    proxy = await serve(upstream=upstream.url.removeprefix("http://") + given)
    await proxy.ask(CHAT)
    assert upstream.asked[0].target == target


async def test_a_flood_of_model_names_is_bounded_and_spares_the_model_in_use(serve, monkeypatch):
    monkeypatch.setattr(model_table, "_MODELS", 4)
    proxy = await serve()
    models = proxy.server.router.routes["default"].place().models

    for number in range(6):
        await proxy.ask(CHAT)
        metrics = await proxy.get("/metrics")
        await proxy.ask(CHAT, model=f"flood-{number}")
        assert "m" in models

    assert len(models) == 4
    assert "flood" not in metrics.text
