"""`uv run -m lab templates`: send real clients' first turns to real chat templates, and print the table.

Each client runs once, on a short reading task, and its requests are kept. They are then sent to a
llama-server with each template, directly and through the proxy. It exits with 1 if a request fails
through the proxy for any reason but a template that has no tools.

The templates are those that the trl wheel ships. The table shows that a prompt is accepted, and not how well
a model works with it. The recorded turns have one call at a time and no interruptions;
tests/live/test_repairs.py sends histories that have both.
"""

import argparse
import asyncio
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import httpx

from lab import llama
from lab.cache import LabError, cached
from lab.clients import trial
from lab.clients.catalogue import CLIENTS, Client
from lab.clients.install import install
from lab.clients.servers import for_one_token
from lab.processes import elbowroom, loopback_only
from lab.wire import Json

TEMPLATES = (
    *("qwen3_8", "qwen3_coder", "mistral_nemo", "mistral_7b_v0_3", "mistral_large_4", "llama3_1"),
    *("gptoss", "glm4_7", "gemma4", "nemotron_3_nano", "gemma3", "cohere2"),
)
_PARTS = ("def first():\n    return 1\n", "def second():\n    return 2\n")
_NO_TOOLS = "no support for tool calls"

Turns = Sequence[tuple[str, Json]]
"""Each request's path and body."""


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="lab templates", description=__doc__)
    parser.add_argument("templates", nargs="*", metavar="TEMPLATE", help=f"default: {', '.join(TEMPLATES)}")
    templates = parser.parse_args(argv).templates or TEMPLATES
    for client in CLIENTS:
        install(client)
    llama.fetch("noise", *templates)
    loopback_only("templates", *argv)

    turns = {client.name: _first_turns(client) for client in CLIENTS}
    print(_line(["Template", *(f"{name} ({len(requests)})" for name, requests in turns.items())]))
    print(_line(["---"] * (len(turns) + 1)), flush=True)
    cells: list[str] = []
    for template in templates:
        with (
            llama.llama_server("noise", template, "-c", "32768", "-np", "1") as server,
            elbowroom("--upstream", server.url) as proxy,
        ):
            row = [_cell(server.url, proxy.url, name, requests) for name, requests in turns.items()]
        print(_line([f"`{template}`", *row]), flush=True)
        cells += row
    return int(any("→ fails" in cell for cell in cells))


def _first_turns(client: Client) -> Turns:
    """Return the requests that the client sends on a short task. They are recorded once and cached."""

    def record(folder: Path) -> None:
        run, setup = trial.Run("First turns"), trial.Setup("qwen3", _PARTS, 600, trial.WINDOW)
        with tempfile.TemporaryDirectory() as scratch:
            (outcome,) = asyncio.run(trial.perform(run, [client], setup, Path(scratch) / "run")).outcomes
        if not outcome.exchanges or outcome.failures:
            raise LabError(f"{client.name} did not get through its first turns; try `lab clients`")
        requests = [(each.path, json.loads(each.request)) for each in outcome.exchanges]
        folder.mkdir(exist_ok=True)
        (folder / "turns.json").write_text(json.dumps(requests))

    saved = cached(f"first-turns-{client.name}-{client.version}", record) / "turns.json"
    return [(path, body) for path, body in json.loads(saved.read_text())]


def _cell(server: str, proxy: str, client: str, turns: Turns) -> str:
    """Describe how the turns fare directly and through the proxy, and which repairs they needed."""
    refused = sum(not _was_taken(_send(server, client, *turn)) for turn in turns)
    answers = [_send(proxy, client, *turn) for turn in turns]
    errors = [answer.text for answer in answers if not _was_taken(answer)]
    changes = [
        change for each in answers for change in each.headers.get("x-elbowroom-changes", "").split(", ")
    ]
    repairs = {change.partition(":")[2] for change in changes if change.startswith("repair:")}
    direct = f"{refused} refused" if refused else "ok"
    if errors:
        has_no_tools = all(_NO_TOOLS in error for error in errors)
        return f"{direct} → {'no tools' if has_no_tools else 'fails'}"
    return f"{direct} → ok ({', '.join(sorted(repairs))})" if refused or repairs else "ok"


def _was_taken(answer: httpx.Response) -> bool:
    """Return whether the server accepted the prompt.

    The test model can't write gpt-oss's reply format, so a failure to parse the reply still counts.
    """
    return answer.is_success or "Failed to parse input at pos" in answer.text


def _send(url: str, client: str, path: str, body: Json) -> httpx.Response:
    """Send a request for one token, so that the server renders and reads its whole prompt."""
    short = for_one_token(path, body)
    key = {"authorization": f"Bearer {client}"}  # so that no client gains by a repair learned from another
    return httpx.post(url + path, json=short, headers=key, timeout=600, trust_env=False, verify=False)


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
