"""A real llama-server whose model says what a Python function decides.

    with puppet(lambda prompt: "I should greet.\\n</think>\\n\\nHello.", "qwen3_8", "-c", "4096") as server:
        ...

The function, called a script, gets the prompt as the template rendered it and returns the model's raw text.
Everything else is the server's own: the window, the cache, the parsers of thinking and calls, and the three
APIs. If the server forces another token, as a grammar or a thinking budget does, the script is asked again
with the text so far. A script that never gives way then writes until the window is full.

It works by preloading `puppet.cpp` into the server, so it needs Linux and g++.
"""

import re
import socketserver
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from lab.cache import shared_library
from lab.llama import fetch, llama_server, server_binary
from lab.processes import Server, serving_in_thread

Script = Callable[[str], str]

_SOURCE = Path(__file__).with_name("puppet.cpp")


@dataclass
class _Model:
    script: Script
    prompts: list[str] = field(default_factory=list)
    error: Exception | None = None

    def reply_to(self, prompt: str) -> str:
        self.prompts.append(prompt)
        try:
            return self.script(prompt)
        except Exception as error:  # This is another thread, so keep the error for the block's end.
            self.error = self.error or error
            return ""


@dataclass(frozen=True)
class Puppet(Server):
    """A running llama-server whose model follows a script."""

    _model: _Model
    _counter: Path

    def play(self, script: Script) -> None:
        """Follow `script` from the next request on, and forget the prompts so far."""
        self._model.script, self._model.prompts = script, []

    @property
    def prompts(self) -> list[str]:
        """Every prompt that the current script was asked about, oldest first."""
        return list(self._model.prompts)

    def tokens_written(self) -> int:
        """Return the tokens written so far. Unlike the server's metrics, this includes stopped replies."""
        return int.from_bytes(self._counter.read_bytes(), sys.byteorder)

    def tokens_read(self) -> int:
        """Return the prompt tokens that the server has read so far, without those that were cached."""
        metrics = httpx.get(f"{self.url}/metrics", timeout=60, trust_env=False, verify=False).text
        return int(float(re.findall(r"^llamacpp:prompt_tokens_total (\S+)", metrics, re.MULTILINE)[0]))

    def count(self, text: str) -> int:
        """Return how many tokens the model needs to write `text`."""
        body = {"content": text}
        answer = httpx.post(f"{self.url}/tokenize", json=body, timeout=60, trust_env=False, verify=False)
        return len(answer.json()["tokens"])


@contextmanager
def puppet(script: Script, template: str, *flags: str, port: int | None = None) -> Iterator[Puppet]:
    """Run a llama-server under `script` for the length of the block. `flags` go to llama-server."""
    model = _Model(script)
    with (
        _script_variables(model) as env,
        llama_server("tagged", template, "--no-warmup", "--metrics", *flags, port=port, env=env) as real,
    ):
        yield Puppet(real.port, real.process, real.log_path, model, Path(env["PUPPET_COUNTER"]))


def scripted(script: Script) -> AbstractContextManager[dict[str, str]]:
    """Yield the variables that put a llama-server under `script`, if another program starts it."""
    return _script_variables(_Model(script))


@contextmanager
def _script_variables(model: _Model) -> Iterator[dict[str, str]]:
    with (
        tempfile.TemporaryDirectory(prefix="elbowroom-lab-") as folder,
        _listening(model, f"{folder}/script"),
    ):
        counter = Path(folder, "counter")
        counter.touch()
        try:
            yield {
                "LD_PRELOAD": str(_library()),
                "PUPPET_SOCKET": f"{folder}/script",
                "PUPPET_COUNTER": str(counter),
            }
        finally:
            if model.error:
                raise model.error


def prepare(*templates: str) -> None:
    """Fetch and build all that `puppet` needs, for a command that is about to lose its network."""
    _library()
    fetch("tagged", *templates)


def rest_of(reply: str, prompt: str) -> str | None:
    """Return the rest of `reply` if the prompt ends with a part of it, or else None."""
    start = prompt.rfind(reply[:24])
    if reply and start >= 0 and reply.startswith(prompt[start:]):
        return reply[len(prompt) - start :]
    # The start of the reply was changed or left out, so search the reply for the prompt's end.
    trimmed = prompt.rstrip()
    for size in (400, 200, 100, 60, 40):
        tail = trimmed[-size:]
        if (found := reply.find(tail)) >= 0:
            return reply[found + len(tail) :].removeprefix(prompt[len(trimmed) :])
    return None


@contextmanager
def _listening(model: _Model, path: str) -> Iterator[None]:
    """Answer the preloaded library on a Unix socket."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            self.wfile.write(model.reply_to(self.rfile.read().decode(errors="replace")).encode())

    with serving_in_thread(socketserver.UnixStreamServer(path, Handler)):
        yield


def _library() -> Path:
    headers = server_binary().parent.parent / "include"
    return shared_library(_SOURCE, "g++", "-O2", "-std=c++17", f"-I{headers}")
