"""The agents that do the tasks: the real ones, and a quick loop that stands in for opencode.

The loop sends opencode's own system prompt and tools, which it records from the installed agent, and answers
calls in opencode's format. It never compacts, so it shows what a proxy does on its own.
"""

import asyncio
import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import openai
from aiohttp import ClientSession, TCPConnector

from lab import sdk
from lab.bench.tasks.model import TEMPLATE
from lab.cache import LabError, cached
from lab.clients.catalogue import CLIENTS, Client
from lab.clients.servers import Tap, serving
from lab.clients.workplace import Workplace
from lab.puppet import puppet
from lab.sdk import Call, Question, Step
from lab.wire import Json

LOOP = "loop"
PROMPT_TOKENS = {LOOP: 7700, "opencode": 7700, "pi": 1500, "claude-code": 13000}
"""The rough size in tokens of each agent's system prompt and tools."""
_TIMEOUT = 240


def client_of(agent: str) -> Client:
    """Return the real client that this agent is, or stands in for."""
    return next(client for client in CLIENTS if client.name == ("opencode" if agent == LOOP else agent))


@dataclass(frozen=True)
class Loop:
    opening: Question
    """The system prompt, the tools and the cap of every request."""

    def work(self, url: str, words: str, folder: Path, fit: Callable[[Json], Json]) -> None:
        """Work until a reply has no call or a request fails. `fit` may shorten each request."""
        question = replace(self.opening, words=words)
        tools = [{"type": "function", "function": tool} for tool in question.tools]
        while True:
            request = fit({"messages": sdk.chat_messages(question), "tools": tools})
            try:
                answer = sdk.ask(url, "chat", Question(words, cap=question.cap, fields=request), stream=False)
            except openai.APIStatusError:
                return
            if not answer.calls:
                return
            steps = [_perform(call, folder, answer.text) for call in answer.calls]
            question = replace(question, steps=[*question.steps, *steps])


def _perform(call: Call, folder: Path, text: str) -> Step:
    match call.name, call.arguments:
        case "read", {"filePath": path}:
            result = _read(Path(path), call.arguments.get("offset", 1), call.arguments.get("limit", 2000))
        case "write", {"filePath": path, "content": content}:
            Path(path).write_text(content)
            result = "Wrote file successfully."
        case "edit", {"filePath": path, "oldString": old, "newString": new}:
            before = Path(path).read_text()
            Path(path).write_text(before.replace(old, new, 1))
            result = (
                "Edit applied successfully." if old in before else "Error: the old text is not in the file."
            )
        case "bash", {"command": command}:
            ran = subprocess.run(
                ["sh", "-c", command], cwd=folder, capture_output=True, text=True, check=False
            )
            result = ran.stdout + ran.stderr or "(no output)"
        case _:
            return Step(Call(call.name, {}), "Error: the call was cut off before its end.", text)
    return Step(call, result, text)


def _read(path: Path, offset: int, limit: int) -> str:
    lines = path.read_text().splitlines()
    last = min(offset + limit - 1, len(lines))
    shown = "".join(f"{number}: {lines[number - 1]}\n" for number in range(offset, last + 1))
    ending = f"End of file - total {len(lines)} lines"
    if last < len(lines):
        ending = f"Showing lines {offset}-{last} of {len(lines)}. Use offset={last + 1} to continue."
    return f"<path>{path}</path>\n<type>file</type>\n<content>\n{shown}\n({ending})\n</content>"


def loop_like_opencode() -> Loop:
    """Return a loop with opencode's prompt and tools.

    The first call runs opencode to record them, so call this only inside `loopback_only`.
    """
    client = client_of(LOOP)

    def record(folder: Path) -> None:
        (folder / "request.json").write_bytes(asyncio.run(_first_request(client)))

    request = json.loads(
        (cached(f"opening-{client.name}-{client.version}", record) / "request.json").read_text()
    )
    tools = [tool["function"] for tool in request["tools"]]
    return Loop(Question("", (), tools, request["messages"][0]["content"], request["max_tokens"]))


async def _first_request(client: Client) -> bytes:
    with (
        tempfile.TemporaryDirectory() as scratch,
        puppet(lambda _: "</think>Hello.", TEMPLATE, "-c", "16384") as server,
    ):
        async with ClientSession(connector=TCPConnector(force_close=True)) as session:
            tap = Tap(session, server.url)
            async with serving(tap.handle) as url:
                await work(Workplace(client, Path(scratch)), url, "Say hello.")
    if not (requests := [each.request for each in tap.exchanges if b'"tools"' in each.request]):
        raise LabError(f"{client.name} sent no request with tools; try `lab clients {client.name}`")
    return requests[0]


async def work(place: Workplace, url: str, words: str) -> None:
    """Have a real agent do a task."""
    await place.connect(url)
    await place.work(words, _TIMEOUT)
