"""What each feature costs, in each API, streamed and not, on a small input and a large one.

The server is a real llama-server with a scripted model and a 16K window. A cell has two figures for the
median request: Elbowroom's CPU time, and the time that it adds. The added time is the client's whole wait,
less the time that the server spent on prompts and replies, so it includes the server's exact counts and the
tap's hop.

A dash stands for a request whose header does not name the feature's change, as where an API has no such
fault.
"""

import asyncio
import json
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from statistics import median

import aiohttp
import uvloop

from lab import wire
from lab.bench.overhead import meter
from lab.bench.overhead.table import table
from lab.bench.overhead.tap import Tap, tapped
from lab.bench.overhead.workload import MODEL, Conversation, Json, Writer, encoded
from lab.cache import LabError
from lab.markup import MARKUPS, Turn
from lab.processes import Server, elbowroom
from lab.puppet import Puppet, puppet
from lab.sdk import Call

TEMPLATE = "qwen3_8"
_WINDOW = 16384
_SETTLE_SECONDS = 0.03  # for the work that the proxy does after it has answered
_DONE = Turn("That is all.", "The parser keeps each record in order.")


def _edit(functions: int) -> Turn:
    return Turn(
        "I will write it.", "", [Call("edit", {"path": "a.py", "text": Writer("file").code(functions)})]
    )


@dataclass(frozen=True)
class Feature:
    name: str
    history: int
    """In tokens."""
    change: str = ""
    """How the header's name for the feature's change begins."""
    reply: Turn = _DONE
    fields: Json = field(default_factory=dict)
    more_tools: int = 0
    has_broken_call: bool = False
    is_empty_at_first: bool = False
    is_always_new: bool = False
    """Each request is of another conversation, as after a restart of the proxy."""
    is_recorded: bool = False
    requests: int = 5


_UNKNOWN_EFFORT = {"chat_template_kwargs": {"reasoning_effort": "heroic"}}
FEATURES = (
    Feature("No change, 4K", 4000),
    Feature("No change, 9K", 9000),
    Feature("Under a cut, 20K", 20_000, "cut"),
    Feature("Under a cut, 300K", 300_000, "cut"),
    Feature("A first cut, 20K", 20_000, "compact", is_always_new=True, requests=3),
    Feature("A first cut, 300K", 300_000, "compact", is_always_new=True, requests=3),
    Feature("Shortened tools, 60", 4000, "tools", more_tools=52),
    Feature("Shortened tools, 120", 4000, "tools", more_tools=112),
    Feature("A repaired call, 4K", 4000, "repair", has_broken_call=True),
    Feature("A repaired call, 300K", 300_000, "repair", has_broken_call=True),
    Feature("A stripped parameter, 4K", 4000, "strip", fields=_UNKNOWN_EFFORT),
    Feature("A stripped parameter, 300K", 300_000, "strip", fields=_UNKNOWN_EFFORT),
    Feature("A checked call of 100 tokens", 4000, reply=_edit(1)),
    Feature("A checked call of 1,500 tokens, 300K", 300_000, reply=_edit(20), requests=3),
    Feature("An empty reply mended, 4K", 4000, "mend:empty", is_empty_at_first=True),
    Feature("An empty reply mended, 300K", 300_000, "mend:empty", is_empty_at_first=True),
    Feature("Recorded, 4K", 4000, is_recorded=True),
    Feature("Recorded, 300K", 300_000, is_recorded=True),
)


def run(only: str = "") -> str:
    with puppet(lambda _: "", TEMPLATE, "-c", str(_WINDOW), "-np", "1") as server:
        rows = [uvloop.run(_row(feature, server)) for feature in FEATURES if only in feature.name]
    ways = [f"{api}{', streamed' * stream}" for api, stream in product(wire.PATHS, (False, True))]
    return table(["CPU / added, in ms", *ways], rows)


async def _row(feature: Feature, server: Puppet) -> list[str]:
    cells = [feature.name]
    async with tapped(server) as tap:
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--record", folder] if feature.is_recorded else []
            with elbowroom("--upstream", tap.url, *flags) as proxy:
                for api, stream in product(wire.PATHS, (False, True)):
                    cells.append(await _cell(feature, api, stream, server, tap, proxy))
    return cells


async def _cell(feature: Feature, api: str, stream: bool, server: Puppet, tap: Tap, proxy: Server) -> str:
    cpu, added, named = [], [], []
    async with aiohttp.ClientSession(proxy.url, headers={"content-type": "application/json"}) as session:
        for body in _bodies(feature, api, stream):
            server.play(lambda prompt: _reply(feature, prompt, is_first=len(server.prompts) == 1))
            tap.reset()
            before, began = meter.cpu_seconds(proxy), time.perf_counter()
            async with session.post(wire.PATHS[api], data=body) as response:
                answer = await response.read()
            added.append(time.perf_counter() - began - tap.generating)
            await asyncio.sleep(_SETTLE_SECONDS)
            cpu.append(meter.cpu_seconds(proxy) - before)
            if not response.ok or b'"error":{' in answer:
                raise LabError(f"{feature.name}, {api}: a request got {response.status}: {answer[-500:]!r}")
            named.append(response.headers.get("x-elbowroom-changes", ""))
    if not any(feature.change in changes for changes in named) and not feature.is_empty_at_first:
        return "–"  # noqa: RUF001
    if feature.is_empty_at_first and len(server.prompts) < 2:  # a stream's header is gone before its mending
        raise LabError(f"{feature.name}, {api}: the reply was not mended")
    return f"{1000 * median(cpu[1:]):.1f} / {1000 * median(added[1:]):.1f}"


def _reply(feature: Feature, prompt: str, *, is_first: bool) -> str:
    markup = MARKUPS[TEMPLATE]
    turn = Turn("Let me see.") if feature.is_empty_at_first and is_first else feature.reply
    return markup.go_on(markup.split(prompt)[1], turn)


def _bodies(feature: Feature, api: str, stream: bool) -> Iterator[bytes]:
    """One request that is not measured, and then the feature's requests, each a step longer than the last."""
    for number in range(1 + feature.requests):
        if number == 0 or feature.is_always_new:
            conversation = Conversation((feature.name, api, stream, number))
            conversation.step()
            if feature.has_broken_call:
                _add_broken_call(conversation)
            conversation.grown_to(feature.history)
        conversation.step()
        more = [Writer(tool).tool(f"tool_{tool}", 6) for tool in range(feature.more_tools)]
        prompt = wire.request(api, conversation.messages, conversation.tools + more, 4096)
        yield encoded({"model": MODEL, "stream": stream, **prompt, **feature.fields})


def _add_broken_call(conversation: Conversation) -> None:
    function = {"name": "edit", "arguments": json.dumps({"path": "a.py", "text": "import os"})[:-6]}
    call = {"id": "call_cut", "type": "function", "function": function}
    conversation.add({"role": "assistant", "content": None, "tool_calls": [call]})
    conversation.add({"role": "tool", "tool_call_id": "call_cut", "content": "The arguments are not JSON."})
