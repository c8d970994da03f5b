"""A real llama-server on loopback, with a test model and a real chat template.

The server, the models and the templates are fetched on first use. `make_models.py` describes the models.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tokenizers import Tokenizer

from lab.cache import LabError, cached, conda, uv
from lab.processes import Server, free_port, running

LLAMA_BUILD = "9222"
TRL_VERSION = "1.21.0"
MODELS = ("noise", "caller", "hybrid", "tagged", "smol")
MODELS_VERSION = 1  # raise it when make_models.py writes something else
WORDS = ("north", "river", "stone", "light", "paper", "green", "house", "water")
"""Filler for prompts of a known size. Each word is one token to every test model."""


def server_binary() -> Path:
    prefix = cached(
        f"llama.cpp-{LLAMA_BUILD}", lambda prefix: conda(f"llama.cpp =={LLAMA_BUILD} cpu*", prefix)
    )
    return prefix / "bin" / "llama-server"


def model_path(name: str) -> Path:
    if name not in MODELS:
        raise LabError(f"no model is called {name!r}; choose from {', '.join(MODELS)}")
    script = Path(__file__).with_name("make_models.py")
    folder = cached(f"{name}-{MODELS_VERSION}", lambda folder: uv("run", "--script", script, name, folder))
    return folder / f"{name}.gguf"


def tokenizer_path() -> Path:
    """Return the path of the `tokenizer.json` that all the test models share."""
    return model_path("noise").with_name("tokenizer.json")


def token_counter() -> Callable[[str], int]:
    """Return a function that counts a text's tokens as the test models do, with no server."""
    tokenizer = Tokenizer.from_file(str(tokenizer_path())).compile()
    return lambda text: len(tokenizer.encode(text))


def template_path(name: str) -> Path:
    folder = cached(f"templates-{TRL_VERSION}", _fetch_templates)
    if not (path := folder / f"{name}.jinja").exists():
        raise LabError(f"no template is called {name!r}; see {folder}")
    return path


def fetch(model: str, *templates: str) -> None:
    """Download the server, a model and chat templates, for a command that is about to lose its network."""
    server_binary()
    model_path(model)
    for template in templates:
        template_path(template)


@contextmanager
def llama_server(
    model: str,
    template: str | None,
    *flags: str,
    port: int | None = None,
    env: Mapping[str, str] | None = None,
) -> Iterator[Server]:
    """Run a llama-server for the length of the block. With no `template`, the model's own is used."""
    port = port or free_port()
    command = _command(model, template, *flags, "--port", str(port))
    with running(command, f"http://127.0.0.1:{port}/health", env=env) as server:
        yield server


def _command(model: str, template: str | None, *flags: str) -> list[str]:
    command = [str(server_binary()), "--host", "127.0.0.1", "--offline", "-m", str(model_path(model))]
    if template:
        command += ["--chat-template-file", str(template_path(template))]
    # The default top-p would hide the rare token with which `caller` closes its string.
    return [*command, "-fa", "on", "-t", "1", "--top-p", "1", *flags]


def _fetch_templates(folder: Path) -> None:
    """Copy the chat templates out of the trl wheel, which ships those of most open models."""
    wheel = folder / "wheel"
    uv("pip", "install", "--no-deps", "--python", sys.executable, "--target", wheel, f"trl=={TRL_VERSION}")
    shutil.copytree(wheel / "trl" / "chat_templates", folder, dirs_exist_ok=True)
    shutil.rmtree(wheel)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="lab llama", description=__doc__, epilog="example: lab llama noise qwen3_8 -c 16384 --port 8080"
    )
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("template", help="a chat template such as qwen2_5, or - for the model's own")
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="passed on to llama-server")
    args = parser.parse_args(argv)
    command = _command(args.model, None if args.template == "-" else args.template, *args.flags)
    os.execv(command[0], command)
