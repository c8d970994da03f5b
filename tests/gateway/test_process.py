"""The proxy as a process of its own: start-up, signals, and large bodies under a memory cap."""

import asyncio
import resource
import signal
import sys
from contextlib import ExitStack

import pytest

from lab.processes import elbowroom
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import Client, eventually, soon
from tests.support.wires import CHAT, CHAT_STREAM, TEXT, Said, user, words

LARGE, MEMORY_CAP = 70 << 20, 512 << 20


@pytest.fixture
async def launch():
    clients = []
    with ExitStack() as stack:

        async def start(*flags):
            process = await asyncio.to_thread(stack.enter_context, elbowroom(*flags))
            clients.append(Client(process.port))
            return process, clients[-1]

        yield start
        for client in clients:
            await client.close()


async def test_from_start_to_sigterm(upstream, cloud, launch, tmp_path):
    """The cloud hears nothing; one stream ends within the grace period, one doesn't, and one is queued."""
    upstream.as_llama(8192, slots=4)
    upstream.will(acts.interrupted(brief := Gate()), acts.interrupted(endless := Gate()))
    config = tmp_path / "elbowroom.toml"
    config.write_text(
        f'upstream = "{upstream.url}"\n'
        f'routes.cloud = {{ upstream = "{cloud.url}", models = ["big"], api_key = "sk-secret" }}'
    )
    process, proxy = await launch("--config", str(config), "--shutdown-grace", "2")
    await eventually(lambda: "4 slots" in process.log())
    finishing = proxy.begin(CHAT_STREAM, cap=100)
    await soon(brief.reached.wait())
    unfinished = proxy.begin(CHAT_STREAM, cap=100)
    await soon(endless.reached.wait())
    queued = proxy.begin(CHAT, [user(words(6000))])
    while 'elbowroom_waiting_requests{route="default"} 1' not in (await proxy.get("/metrics")).text:
        assert not queued.done()

    process.process.send_signal(signal.SIGTERM)
    turned_away = await queued
    brief.open()

    assert (turned_away.status_code, turned_away.headers["retry-after"]) == (503, "2")
    assert CHAT_STREAM.text(await finishing) == TEXT
    assert "shutting down" in CHAT_STREAM.error(await unfinished)["message"]
    await eventually(lambda: process.process.poll() is not None)
    assert "Traceback" not in process.log()
    assert cloud.received == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap another process's memory")
async def test_large_bodies_under_a_memory_cap(upstream, launch, tmp_path):
    def filled(item):
        return b'{"model":"m","input":[%b0]}' % (item * ((LARGE - 99) // len(item)))

    config = tmp_path / "elbowroom.toml"
    config.write_text(f'routes.other = {{ upstream = "{upstream.url}", models = ["other"] }}')
    process, proxy = await launch("--upstream", upstream.url, "--config", str(config))
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    for path, status in ((CHAT.path, 400), ("/v1/embeddings", 413)):
        assert (await proxy.post(path, filled(b"{},"))).status_code == status
    assert (await proxy.post(CHAT.path, filled(b'"ab",'))).status_code == 400
    assert upstream.asked == upstream.at("/v1/embeddings") == []

    image = {"type": "image_url", "image_url": {"url": "A" * LARGE}}
    upstream.will(acts.answer(CHAT.reply(Said())))
    assert CHAT.text(await proxy.ask(CHAT, [user([image])])) == TEXT
    assert "Traceback" not in process.log()
