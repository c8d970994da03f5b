"""The same request to a real llama-server, directly and through the proxy."""

import httpx
import pytest

from lab.llama import llama_server
from lab.processes import elbowroom
from tests.live.logs import log_of
from tests.support.wires import CHAT, CHAT_STREAM, RESPONSES, events_in, user, words

WINDOW = 512
JAVA = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAEAAEAAAAIAAAAB"}


@pytest.fixture(scope="module")
def server():
    with llama_server("noise", "qwen2_5", "-c", str(WINDOW)) as server:
        yield server


@pytest.fixture
def proxy(server):
    with elbowroom("--upstream", server.url) as proxy:
        yield proxy


def post(to, wire, headers=None, **fields):
    body = wire.body([user(words(100))], ignore_eos=True, **fields)
    return httpx.post(to.url + wire.path, json=body, headers=headers, timeout=120)


def test_a_cap_of_zero_timings_and_an_offer_of_h2c_are_as_they_are_directly(server, proxy):
    warmed = [post(to, CHAT, max_tokens=0).json()["usage"]["completion_tokens"] for to in (server, proxy)]
    direct, proxied = (events_in(post(to, CHAT_STREAM, cap=4).content)[-1] for to in (server, proxy))

    assert warmed[0] == warmed[1] <= 1
    assert (proxied["choices"], proxied["timings"].keys()) == (direct["choices"], direct["timings"].keys())
    assert post(proxy, CHAT, JAVA, cap=4).json()["usage"]["completion_tokens"] == 4
    assert log_of(proxy).count(" actual=") == 3


def test_a_reply_is_no_shorter_where_the_server_gives_no_exact_count(server, proxy):
    direct, proxied = (post(to, RESPONSES, cap=32_000).json()["usage"] for to in (server, proxy))
    assert proxied["output_tokens"] == direct["output_tokens"] == WINDOW - direct["input_tokens"]


def test_two_choices_with_no_cap_share_the_cache_and_are_generated_once(server, proxy):
    assert "Context size has been exceeded" in post(server, CHAT, n=2).text
    assert len(post(proxy, CHAT, n=2).json()["choices"]) == 2
    assert "replays=0" in log_of(proxy)
