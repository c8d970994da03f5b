"""Measures which llama-server flags let agents that take turns keep their prompt cache.

No proxy is involved. The figure is how many tokens of an agent's previous prompt the server reads again,
on average per turn: 0 means that every agent kept its cache.
"""

import argparse
import random
import shlex
from dataclasses import dataclass
from statistics import mean

import httpx

from lab.llama import WORDS, llama_server

TURN_SIZES = (100, 900, 100, 100)
FLAGS = (
    "-c 8192",
    "-c 8192 -sps 0.9",
    "-c 8192 --no-cache-idle-slots",
    "-c 16384",
    "-c 16384 -sps 0.9",
    "-c 16384 -np 2",
    "-c 16384 -np 2 -sps 0",
    "-c 16384 -np 2 -sps 0.9",
    "-c 8192 -np 1",
    "-c 8192 -np 1 -sps 0",
    "-c 8192 -np 1 -sps 0.9",
    "-c 8192 -np 1 -sps 0.9 --cache-ram 0",
)


@dataclass(frozen=True)
class Workload:
    """Agents that each open with 5,000 tokens, of which `common` are the same system prompt."""

    name: str
    agents: int
    common: int


WORKLOADS = (
    Workload("1 agent", agents=1, common=0),
    Workload("3 unrelated", agents=3, common=0),
    Workload("3 alike", agents=3, common=3500),
    Workload("6 alike", agents=6, common=3500),
)


def tokens_reread(workload: Workload, flags: list[str]) -> float:
    """Run the workload on a fresh server, and return the mean of the tokens read again per turn.

    Each agent speaks once a round, in shuffled order.
    """
    rng = random.Random(0)

    def message(role: str, tokens: int, opening: str = "") -> dict[str, str]:
        return {"role": role, "content": opening + " ".join(rng.choices(WORDS, k=tokens))}

    system = message("system", workload.common)
    agents = range(workload.agents)
    histories = [[system, message("user", 5000 - workload.common, f"{agent} ")] for agent in agents]
    previous: dict[int, int] = {}
    reread = []
    with (
        llama_server("noise", "qwen2_5", *flags) as server,
        httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client,
    ):
        for growth in (*TURN_SIZES, 0):
            for agent in rng.sample(agents, len(agents)):
                request = {"messages": histories[agent], "max_tokens": 8}
                answer = client.post("/v1/chat/completions", json=request).raise_for_status().json()
                usage = answer["usage"]
                if agent in previous:
                    reread.append(max(0, previous[agent] - usage["prompt_tokens_details"]["cached_tokens"]))
                previous[agent] = usage["prompt_tokens"]
                histories[agent] += [answer["choices"][0]["message"], message("user", growth)]
    return float(mean(reread))


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="lab bench cache", description=__doc__)
    parser.add_argument("flags", nargs="*", default=FLAGS, help='one quoted set per row: "-c 8192 -np 1"')
    rows = parser.parse_args(argv).flags
    print("| Flags |", " | ".join(workload.name for workload in WORKLOADS), "|")
    print("|---" + "|---:" * len(WORKLOADS) + "|")
    for flags in rows:
        cells = (f"{tokens_reread(workload, shlex.split(flags)):,.0f}" for workload in WORKLOADS)
        print(f"| `{flags}` |", " | ".join(cells), "|", flush=True)
    return 0
