"""Behind mocks of vLLM, SGLang, Anthropic's API and a provider of no particular kind."""

import asyncio

import pytest

from proxy.commands.connect import connect
from proxy.upstream import discovery
from tests.servers.mocks import VLLM, Anthropic, LMStudio, SGLang
from tests.support.proxy import kinds
from tests.support.wires import CHAT, MESSAGES, TEXT

VERSION = {"anthropic-version": "2023-06-01"}


class OlderSGLang(SGLang):
    info_path = "/get_server_info"


def script(client, proxy, key=None):
    return asyncio.to_thread(connect, client, proxy.url, key=key, model=None)


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        *((VLLM, model) for model in ("m", "lora", "by-path")),
        *((kind, "m") for kind in (SGLang, OlderSGLang, Anthropic)),
    ],
)
async def test_the_window_is_found_with_no_setting(kind, model, start, serve, log):
    proxy = await serve(upstream=(await start(kind)).url, api_key=Anthropic.KEY)

    listed = {entry["id"]: entry for entry in (await proxy.get("/v1/models")).json()["data"]}
    answer = await proxy.ask(CHAT, CHAT.work(30), model=model)

    assert listed[model]["context_length"] == log.requests[0]["window"] == 4096
    assert CHAT.text(answer) == TEXT and "compact" in kinds(answer)


@pytest.mark.parametrize(
    ("kind", "name"), [(VLLM, "vLLM"), (SGLang, "SGLang"), (Anthropic, "Anthropic's API")]
)
async def test_the_doctor_names_the_kind(kind, name, start, examine):
    report = await examine(upstream=(await start(kind)).url, api_key=Anthropic.KEY)
    assert f"{name} answers" in report and "The window is 4,096" in report


async def test_four_requests_at_once_on_sglang_are_not_taken_for_llama_servers_slots(start, serve):
    proxy = await serve(upstream=(await start(SGLang)).url)
    await proxy.ask(CHAT)
    assert '"shared"' not in (await proxy.get("/elbowroom/status.json")).text


@pytest.mark.parametrize("model", ["m", "dated"])
@pytest.mark.parametrize(
    ("wire", "headers"),
    [
        (CHAT, {"authorization": f"Bearer {Anthropic.KEY}"}),
        (MESSAGES, {"x-api-key": Anthropic.KEY} | VERSION),
    ],
    ids=["chat", "messages"],
)
async def test_anthropic_is_asked_with_the_clients_own_key(wire, headers, model, start, serve, log):
    proxy = await serve(upstream=(await start(Anthropic)).url)
    assert wire.text(await proxy.ask(wire, model=model, headers=headers)) == TEXT
    assert log.requests[0]["window"] == 4096


async def test_an_anthropic_client_still_gets_the_page_that_it_asked_for(start, serve):
    proxy = await serve(upstream=(await start(Anthropic)).url, api_key=Anthropic.KEY)
    page = (await proxy.get("/v1/models?limit=2", VERSION)).json()
    assert (len(page["data"]), page["has_more"]) == (2, True)


async def test_the_doctor_tests_an_anthropic_key_and_knows_its_aliases(start, examine):
    anthropic = await start(Anthropic)
    report = await examine(upstream=anthropic.url, api_key=Anthropic.KEY, aliases={"fast": "dated"})
    assert "accepts the key" in report and "It lists dated" in report
    assert all(asked.json == {} for asked in anthropic.asked)


async def test_connect_with_anthropic(start, serve):
    proxy = await serve(upstream=(await start(Anthropic)).url)
    claude = await script("claude-code", proxy, Anthropic.KEY)
    assert "ANTHROPIC_MODEL=claude-1\n" in claude and f"ANTHROPIC_API_KEY={Anthropic.KEY}" in claude
    assert "dated-20260101" in await script("opencode", proxy, Anthropic.KEY)


async def test_connect_picks_the_loaded_model_and_passes_over_a_route_that_is_down(start, serve, cloud):
    studio = await start(LMStudio)
    await cloud.stop()
    down = {"upstream": cloud.url, "models": ["far"]}
    proxy = await serve(routes={"down": down, "up": {"upstream": studio.url, "models": ["*"]}})

    assert "OPENAI_MODEL=m\n" in await script("openai", proxy) + "\n"
    studio.loaded["sighted"] = 4096
    assert "OPENAI_MODEL=sighted" in await script("openai", proxy)
    assert (await script("pi", proxy)).count('"image"') == 3  # all but `m`, which is known to take none


async def test_a_provider_is_asked_what_it_is_only_once(upstream, serve, monkeypatch):
    monkeypatch.setitem(discovery._FRESH_SECONDS, "unknown", 0)
    proxy = await serve()
    for model in ("m", "m", "another"):
        await proxy.ask(CHAT, model=model)
    await proxy.get("/v1/models")
    others = [asked.path for asked in upstream.received if not asked.path.startswith("/v1/")]
    assert others == ["/props", "/api/ps", "/api/v1/models"]


async def test_a_provider_that_lists_its_windows_is_not_asked_for_other_servers_paths(upstream, serve):
    upstream.window = 9000
    await (await serve()).ask(CHAT)
    assert [asked.path for asked in upstream.received] == ["/props", "/v1/models", CHAT.path]
