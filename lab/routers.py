"""Starts third-party routers in front of the lab's servers. Use it only inside `loopback_only`."""

import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx

from lab.cache import LabError, cached, conda
from lab.processes import ROOT, Server, free_port, pypi_environment, running

SMG_VERSION = "1.13.0"
VLLM_ROUTER_VERSION = "0.1.17"
CACHE_AWARE = ("--policy", "cache_aware")  # the default of SMG and of vllm-router
BY_ROUTING_KEY = ("--policy", "manual", "--assignment-mode", "min_group")  # as in config/compose.smg.yml
_NGINX_AROUND = """
daemon off; master_process off; user root root; pid nginx.pid; events {}
http {
    access_log off; client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp; client_body_buffer_size 1m;
    include example.conf;
}
"""


def smg_program() -> Path:
    return pypi_environment("smg", f"smg=={SMG_VERSION}") / "smg"


def vllm_router_program() -> Path:
    return pypi_environment("vllm-router", f"vllm-router=={VLLM_ROUTER_VERSION}") / "vllm-router"


def nginx_program() -> Path:
    return cached("nginx", lambda prefix: conda("nginx", prefix)) / "bin" / "nginx"


@contextmanager
def smg(workers: Sequence[str], flags: Sequence[str]) -> Iterator[Server]:
    port = free_port()
    command = [
        str(smg_program()),
        "launch",
        "--disable-tokenizer-autoload",
        *flags,
        *_addresses(port, workers),
    ]
    with running(command, f"http://127.0.0.1:{port}/readiness") as server:
        for _ in range(600):  # SMG says that it is ready as soon as one worker is healthy.
            listed = httpx.get(f"{server.url}/workers", trust_env=False).json()["workers"]
            if sum(worker["is_healthy"] for worker in listed) == len(workers):
                break
            time.sleep(0.1)
        else:
            raise LabError(f"SMG did not take up its workers:\n{server.log()[-2000:]}")
        yield server


@contextmanager
def vllm_router(workers: Sequence[str]) -> Iterator[Server]:
    port = free_port()
    command = [str(vllm_router_program()), *CACHE_AWARE, *_addresses(port, workers)]
    with running(command, f"http://127.0.0.1:{port}/health") as server:
        yield server


def _addresses(port: int, workers: Sequence[str]) -> list[str]:
    metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    return ["--host", "127.0.0.1", "--port", str(port), *metrics, "--worker-urls", *workers]


@contextmanager
def nginx() -> Iterator[Server]:
    """Run nginx with config/nginx.conf, which listens on port 8787 in front of 8788 and 8789."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(ROOT / "config" / "nginx.conf", Path(folder, "example.conf"))
        Path(folder, "nginx.conf").write_text(_NGINX_AROUND)
        command = [str(nginx_program()), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with running(command, "http://127.0.0.1:8787/health") as server:
            yield server
