"""Behind a real Ollama."""

import asyncio
import json

import httpx
import pytest

from lab.ollama import create_model, ollama
from proxy.commands.connect import connect
from proxy.upstream.discovery import _FRESH_SECONDS
from tests.agents import user, work
from tests.support import acts
from tests.support.proxy import kinds
from tests.support.upstream import Upstream
from tests.support.wires import CHAT, WHOLE


class Tap(Upstream):
    """Keeps what it passes on."""

    def __init__(self, target):
        super().__init__()
        self._target = target

    def forward(self, method, path, body):
        return httpx.request(method, self._target + path, content=body, timeout=60, trust_env=False)

    def unscripted(self, request):
        answer = self.forward(request.method, request.target, request.body)
        return acts.answer(answer.content, answer.status_code)


@pytest.fixture(scope="module")
def server():
    with ollama("noise", "unused", window=2048) as server:
        create_model(server, "Org/Large:7b", num_ctx=4096)
        yield server


def loaded(server):
    return [model["name"] for model in httpx.get(f"{server.url}/api/ps", trust_env=False).json()["models"]]


def load(server, name, **options):
    body = {"model": name, "options": options}
    httpx.post(f"{server.url}/api/generate", json=body, timeout=60, trust_env=False).raise_for_status()


async def test_the_first_prompt_is_fitted_so_that_ollama_reads_all_of_it(server, start, serve, log):
    tap = await start(lambda: Tap(server.url))
    proxy = await serve(upstream=tap.url)

    answer = await proxy.ask(CHAT, [user("Find the bug."), *work(14)], model="noise", cap=1)

    assert (log.requests[0]["window"], "compact" in kinds(answer)) == (2048, True)
    (sent,) = tap.asked
    with_room = tap.forward("POST", CHAT.path, json.dumps(sent.json | {"model": "Org/Large:7b"}))
    assert answer.json()["usage"]["prompt_tokens"] == with_room.json()["usage"]["prompt_tokens"]
    assert "Find the bug." in sent.prompt and "unused:latest" not in loaded(server)


async def test_each_model_has_its_own_window_in_every_api_and_spelling(server, serve, log):
    proxy = await serve(upstream=server.url)
    for wire, name in zip(WHOLE, ("org/large:7B", "Org/Large:7b", "noise:latest"), strict=True):
        assert (await proxy.ask(wire, model=name, cap=1)).status_code == 200
    assert [line["window"] for line in log.requests] == [4096, 4096, 2048]


async def test_a_window_that_another_client_chose_is_not_taken_for_ours(server, serve, log, monkeypatch):
    monkeypatch.setitem(_FRESH_SECONDS, "local", 0)
    proxy = await serve(upstream=server.url)
    await proxy.ask(CHAT, model="noise", cap=1)
    load(server, "noise", num_ctx=8192)
    await proxy.ask(CHAT, model="noise", cap=1)
    assert [line["window"] for line in log.requests] == [2048, 2048]


async def test_a_prompt_that_cannot_be_fitted_is_not_truncated_in_silence(server, serve, log):
    proxy = await serve(upstream=server.url)
    system = {"role": "system", "content": "rule " * 3000}
    answer = await proxy.ask(CHAT, [system, user("Go.")], model="noise", cap=1)
    assert "overflow" in kinds(answer)
    assert any("OLLAMA_CONTEXT_LENGTH" in warning for warning in log.warnings)


async def test_a_model_that_it_lacks_gets_its_own_error(server, serve):
    answer = await (await serve(upstream=server.url)).ask(CHAT, model="nothing")
    assert answer.status_code == 404 and "not found" in answer.text


async def test_doctor_and_connect_load_nothing(server, serve, examine):
    load(server, "noise")
    before, proxy = loaded(server), await serve(upstream=server.url)

    report = await examine(upstream=server.url)
    script = await asyncio.to_thread(connect, "pi", proxy.url, key=None, model=None)

    assert "Ollama answers" in report and "2,048" in report and "Raise OLLAMA_CONTEXT_LENGTH" in report
    assert "unused:latest" in report.partition("Not loaded")[2]
    assert script.partition('"id": "')[2].partition('"')[0] in before
    assert "unused:latest" in script and '"image"' not in script
    assert loaded(server) == before
