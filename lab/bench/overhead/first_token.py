"""What Elbowroom adds to the time to first token, over a long conversation with a real llama-server.

A tap between the two times each forwarded prompt from its own sending to the server's first byte. That is the
direct time of the very same prompt on the very same cache. The rest of the client's wait is put down to
Elbowroom: its own work, exact counts, compaction, and the tap's extra hop too.

A compacted turn's prefill counts as direct time; the compaction benchmark measures that cost. The added
milliseconds don't depend on the model, but their share does, and a slower model flatters it.
"""

import asyncio
from dataclasses import dataclass
from statistics import median

import uvloop

from lab.bench.overhead.client import post
from lab.bench.overhead.table import amount, table, verdict
from lab.bench.overhead.tap import tapped
from lab.bench.overhead.workload import Conversation
from lab.llama import llama_server
from lab.processes import Server, elbowroom

TEMPLATE = "qwen3_8"
_WINDOWS = {"noise": 32768, "smol": 8192}
_TARGET = 0.05


@dataclass(frozen=True)
class Turn:
    direct: float
    added: float
    was_counted: bool
    was_compacted: bool

    @property
    def share(self) -> float:
        return self.added / self.direct


def run(model: str, turns: int) -> str:
    window = _WINDOWS[model]
    with llama_server(model, TEMPLATE, "-c", str(window)) as server:
        taken = uvloop.run(_converse(server, turns))[1:]  # the first has no cache
    by_added = sorted(taken, key=lambda turn: turn.added)
    groups = {
        "All turns": taken,
        "Neither counted nor compacted": [t for t in taken if not t.was_counted and not t.was_compacted],
        "Counted exactly": [turn for turn in taken if turn.was_counted and not turn.was_compacted],
        "Compacted": [turn for turn in taken if turn.was_compacted],
        "The 5% with most added": by_added[-max(len(taken) // 20, 1) :],
        "The one with most added": by_added[-1:],
    }
    header = [f"Median turn, `{model}`, window {window}", "Turns", "Direct", "Added", "Share", "Target"]
    return table(header, (_row(name, group, group is taken) for name, group in groups.items() if group))


def _row(name: str, turns: list[Turn], has_target: bool) -> list[str]:
    share = median(turn.share for turn in turns)
    return [
        name,
        str(len(turns)),
        amount(median(turn.direct for turn in turns), "ms"),
        amount(median(turn.added for turn in turns), "ms"),
        f"{share:.1%}",
        verdict(f"{_TARGET:.0%}", share < _TARGET) if has_target else "",
    ]


async def _converse(server: Server, turns: int) -> list[Turn]:
    taken = []
    async with tapped(server) as tap:
        # The test models would write until the cap. Stop words end them, at times with an empty reply.
        with elbowroom("--upstream", tap.url, "--no-mend-replies") as proxy:
            for body in Conversation("first token").turns(turns, stream=True, stop=["e", "t"]):
                tap.reset()
                timing = await asyncio.to_thread(post, proxy, body)
                added = timing.first_byte - tap.first_byte
                taken.append(Turn(tap.first_byte, added, tap.was_counted, "compact:" in timing.changes))
    return taken
