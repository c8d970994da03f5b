"""A real Ollama on loopback, with its cloud features off and the `noise` model under several names."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from lab.cache import cached, conda
from lab.llama import model_path
from lab.processes import Server, free_port, running

OLLAMA_VERSION = "0.24.0"
# Ollama offers tools only if the template names them.
_TEMPLATE = (
    "{{ if .Tools }}<|im_start|>system\n{{ range .Tools }}{{ .Function }}\n{{ end }}<|im_end|>\n{{ end }}"
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}{{ range .ToolCalls }}"
    '<tool_call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}</tool_call>'
    "{{ end }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)


def ollama_binary() -> Path:
    prefix = cached(
        f"ollama-{OLLAMA_VERSION}", lambda prefix: conda(f"ollama =={OLLAMA_VERSION} cpu*", prefix)
    )
    return prefix / "bin" / "ollama"


@contextmanager
def ollama(*names: str, window: int = 4096, port: int | None = None) -> Iterator[Server]:
    """Run an Ollama that has a model of each of these names, and has not loaded any yet."""
    port = port or free_port()
    with tempfile.TemporaryDirectory(prefix="elbowroom-lab-") as home:
        env = {
            "HOME": home,
            "OLLAMA_MODELS": f"{home}/models",
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_CONTEXT_LENGTH": str(window),
        }
        with running([ollama_binary(), "serve"], f"http://127.0.0.1:{port}/api/version", env=env) as server:
            for name in names:
                create_model(server, name)
            yield server


def create_model(server: Server, name: str, **parameters: int) -> None:
    """Add the `noise` model under this name. `parameters` are those of a Modelfile, such as `num_ctx`."""
    weights = model_path("noise").read_bytes()
    digest = f"sha256:{hashlib.sha256(weights).hexdigest()}"
    model = {
        "model": name,
        "files": {"noise.gguf": digest},
        "template": _TEMPLATE,
        "parameters": {"num_thread": 1} | parameters,
        "stream": False,
    }
    with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client:
        client.post(f"/api/blobs/{digest}", content=weights).raise_for_status()
        client.post("/api/create", json=model).raise_for_status()
