"""Starting the mock and each proxy in front of it. Every proxy has one worker and its default logging.

LiteLLM has one upstream, no database, and a master key, since it does not start without one. So its figures
include the check of a key, and Elbowroom's do not.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from lab.bench.overhead.client import KEY
from lab.bench.overhead.workload import MODEL
from lab.cache import cache_dir
from lab.processes import ROOT, Server, elbowroom, free_port, pypi_environment, running

LITELLM_VERSION = "1.108.22"
WINDOW = 65536
MESSAGES_MODEL = f"{MODEL}-messages"
"""Under this name LiteLLM passes Messages on as they are, where it would otherwise translate them."""
OURS, LITELLM = "Elbowroom", "LiteLLM"

Start = Callable[[Server], AbstractContextManager[Server]]

_NGINX_CONFIG = """
daemon off; pid nginx.pid; error_log stderr; worker_processes 1;
events {{ worker_connections 1024; }}
http {{
    access_log off; client_max_body_size 64m; client_body_buffer_size 8m;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    upstream mock {{ server 127.0.0.1:{upstream}; keepalive 32; keepalive_timeout 4s; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://mock; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_buffering off;
        }}
    }}
}}
"""


def mock(slots: int = 16, recordings: Path | None = None) -> AbstractContextManager[Server]:
    """Elbowroom queues the requests beyond its slots, so there must be one for each stream."""
    port = free_port()
    command = [sys.executable, "-m", "lab.bench.overhead.mock", str(port), str(WINDOW), str(slots)]
    command += [str(recordings)] if recordings else []
    return running(command, f"http://127.0.0.1:{port}/props", env=_keeping_bytecode(), cwd=ROOT)


def ours(upstream: Server, kv_cache: str = "shared") -> AbstractContextManager[Server]:
    """A shared cache is llama-server's default, and gives admission the most to do."""
    return elbowroom("--upstream", upstream.url, env=_keeping_bytecode() | {"ELBOWROOM_KV_CACHE": kv_cache})


def _keeping_bytecode() -> dict[str, str]:
    """LiteLLM is installed with its bytecode. A checkout has none, until a first start leaves it here."""
    return {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(cache_dir() / "bytecode")}


def litellm_program() -> Path:
    return pypi_environment("litellm", f"litellm[proxy]=={LITELLM_VERSION}") / "litellm"


@contextmanager
def _litellm(upstream: Server) -> Iterator[Server]:
    reach = {"model": f"openai/{MODEL}", "api_base": f"{upstream.url}/v1", "api_key": "none"}
    native = reach | {"model": f"anthropic/{MODEL}", "api_base": upstream.url}
    models = [
        {"model_name": MODEL, "litellm_params": reach},
        {"model_name": MESSAGES_MODEL, "litellm_params": native},
    ]
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(json.dumps({"model_list": models}))
        flags = ["--config", str(config), "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]
        with running(
            [litellm_program(), *flags],
            f"http://127.0.0.1:{port}/health/liveliness",
            env={"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": KEY},
            cwd=Path(folder),
            timeout=300,
        ) as server:
            yield server


def _relay(upstream: Server) -> AbstractContextManager[Server]:
    # By its path, since `-m` would import this package and charge the relay for it.
    port, script = free_port(), Path(__file__).with_name("relay.py")
    command = [sys.executable, "-P", str(script), str(port), upstream.url]
    return running(command, f"http://127.0.0.1:{port}/", env=_keeping_bytecode())


@contextmanager
def _nginx(upstream: Server) -> Iterator[Server]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(_NGINX_CONFIG.format(upstream=upstream.port, port=port))
        # With no master it changes to no other user, which a user namespace would forbid.
        command = ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr", "-g", "master_process off;"]
        with running(command, f"http://127.0.0.1:{port}/props") as server:
            yield server


def available() -> dict[str, Start]:
    floor: dict[str, Start] = {"nginx": _nginx} if shutil.which("nginx") else {}
    return floor | {"Bare relay": _relay, LITELLM: _litellm, OURS: ours}
