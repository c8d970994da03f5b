"""Finding a real server's window, however it runs."""

import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import httpx

from lab.llama import llama_server, model_path, server_binary
from lab.processes import elbowroom, free_port, running
from tests.agents import user, work
from tests.live.logs import log_of

LONG = {"model": "noise", "messages": [user("Go."), *work(14)], "max_tokens": 1}


def prompt_tokens(proxy, **headers):
    answer = httpx.post(f"{proxy.url}/v1/chat/completions", json=LONG, headers=headers, timeout=120)
    return answer.raise_for_status().json()["usage"]["prompt_tokens"]


def test_the_proxy_starts_first_and_follows_a_server_that_restarts():
    port = free_port()
    with elbowroom("--upstream", f"http://127.0.0.1:{port}/v1/") as proxy:
        early = httpx.post(f"{proxy.url}/v1/chat/completions", json=LONG)
        assert (early.status_code, early.headers["retry-after"]) == (503, "2")
        sizes = []
        for window in ("8192", "2048", "16384"):
            with llama_server("noise", "qwen2_5", "-c", window, port=port):
                sizes.append(prompt_tokens(proxy))
    assert sizes[1] < 2048 < sizes[0] == sizes[2]


def test_a_request_waits_for_a_server_that_is_killed_and_started_with_a_smaller_window():
    port = free_port()
    with elbowroom("--upstream", f"http://127.0.0.1:{port}") as proxy, ThreadPoolExecutor() as threads:
        with llama_server("noise", "qwen2_5", "-c", "8192", port=port) as server:
            assert prompt_tokens(proxy) > 2048
            server.process.kill()
            server.process.wait()
        held = threads.submit(prompt_tokens, proxy)
        while f"{server.url} is not answering" not in proxy.log():
            assert not wait([held], timeout=0.02).done
        with llama_server("noise", "qwen2_5", "-c", "2048", port=port):
            assert held.result() < 2048


def test_the_clients_key_opens_discovery_and_counting():
    with (
        llama_server("noise", "qwen2_5", "-c", "8192", "-np", "2", "--api-key", "sesame") as server,
        elbowroom("--upstream", server.url) as proxy,
    ):
        assert httpx.post(f"{proxy.url}/v1/chat/completions", json=LONG).status_code == 401
        assert prompt_tokens(proxy, authorization="Bearer sesame") < 4096
        assert "window 4096, 2 slots" in log_of(proxy)
        assert "replays=1" not in log_of(proxy)


def test_a_router_is_asked_for_the_models_window(tmp_path):
    shutil.copy(model_path("noise"), tmp_path)
    port = free_port()
    command = [
        server_binary(),
        "--offline",
        "--port",
        str(port),
        "--models-dir",
        tmp_path,
        "-c",
        "2048",
        "-t",
        "1",
    ]
    with (
        running(command, f"http://127.0.0.1:{port}/health") as server,
        elbowroom("--upstream", server.url) as proxy,
    ):
        assert prompt_tokens(proxy) < 2048
        assert "window=2048" in log_of(proxy)
        assert "replays=1" not in log_of(proxy)
