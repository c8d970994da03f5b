"""The CPU that a proxy spends on one more streamed chunk, in each API, for thinking, text and a call.

The streams are recorded from a real llama-server with a scripted model, and the mock plays eight at once.
The figure is the difference between long and short replies, over the difference in their chunks. So it leaves
out the cost of a request, and includes the work on a call that is held back, checked and then passed on.

On a slow machine, raise --pace. A proxy that falls behind gets chunks in batches, which lowers its figure.
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from random import Random

import httpx
import uvloop

from lab import sdk, wire
from lab.bench.overhead import contenders, meter
from lab.bench.overhead.client import post_together
from lab.bench.overhead.compare import Row, side_by_side
from lab.bench.overhead.mock import pace_words
from lab.bench.overhead.workload import MODEL, encoded
from lab.faults import code, prose
from lab.markup import MARKUPS, Turn
from lab.processes import Server
from lab.puppet import puppet

TEMPLATE = "qwen3_8"
KINDS = ("thinking", "text", "call")
_STREAMS = 8
_SHORT, _LONG = 120, 700  # characters
_SETTLE_SECONDS = 0.1
_TOOLS = [{"type": "function", "function": sdk.tool("write", "path", "content")}]
_TICKETS = count()


@dataclass(frozen=True)
class Recording:
    api: str
    name: str
    chunks: int


def run(rounds: int, pace: int) -> str:
    starts, rows = contenders.available(), []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        pairs = record(Path(folder))
        upstream = stack.enter_context(contenders.mock(recordings=Path(folder)))
        servers = {name: stack.enter_context(start(upstream)) for name, start in starts.items()}
        for title, (short, long) in pairs.items():
            print(f"lab: measuring {title}", file=sys.stderr, flush=True)
            rows.append(row := Row(title, "µs", 8))
            for server in servers.values():
                cpu_for(server, short, 1)  # It warms up the code for this API.
            for number in range(rounds):
                for name in Random(number).sample(list(servers), len(servers)):
                    more = cpu_for(servers[name], long, pace) - cpu_for(servers[name], short, pace)
                    row.samples[name].append(more / _STREAMS / (long.chunks - short.chunks))
    return side_by_side("Chunk", list(starts), rows)


def record(folder: Path) -> dict[str, list[Recording]]:
    """A short and a long stream of each kind in each API, each in a file of this folder."""
    markup = MARKUPS[TEMPLATE]
    with puppet(lambda prompt: "", TEMPLATE, "-c", "4096") as server:

        def recorded(api: str, kind: str, size: int) -> Recording:
            server.play(lambda prompt: markup.go_on(markup.split(prompt)[1], _turn(kind, size)))
            answer = httpx.post(server.url + wire.PATHS[api], content=_body(api, "Go on."), trust_env=False)
            name = f"{api}-{kind}-{size}"
            (folder / name).write_bytes(answer.raise_for_status().content)
            return Recording(api, name, answer.content.count(b"\n\n"))

        return {
            f"{api.title()}, {kind}": [recorded(api, kind, size) for size in (_SHORT, _LONG)]
            for api in sdk.APIS
            for kind in KINDS
        }


def cpu_for(server: Server, recording: Recording, pace: int) -> float:
    words = f"Play the recording {recording.name}. {pace_words(_STREAMS, pace)}"
    bodies = [_body(recording.api, f"Ticket {next(_TICKETS)}. {words}") for _ in range(_STREAMS)]
    before = meter.cpu_seconds(server)
    uvloop.run(post_together(server, wire.PATHS[recording.api], bodies))
    time.sleep(_SETTLE_SECONDS)
    return meter.cpu_seconds(server) - before


def _turn(kind: str, size: int) -> Turn:
    if kind == "call":
        return Turn("Yes.", calls=[sdk.Call("write", {"path": "a.py", "content": code(size, 12_000)})])
    return Turn(prose(size), "Done.") if kind == "thinking" else Turn("Yes.", prose(size))


def _body(api: str, words: str) -> bytes:
    request = wire.request(api, sdk.chat_messages(sdk.Question(words)), _TOOLS, cap=1000)
    request |= {"stream_options": {"include_usage": True}} if api == "chat" else {}
    return encoded(
        request | {"model": contenders.MESSAGES_MODEL if api == "messages" else MODEL, "stream": True}
    )
