"""What Elbowroom costs to run, beside LiteLLM's proxy, a bare relay and nginx.

    workload     seeded agent conversations that grow by a step each turn
    mock         an upstream that looks like llama-server and answers at once
    contenders   starting each proxy; `relay` is the bare one
    client       timed requests and streams
    meter        a process tree's CPU time and memory

Each part prints one table: `compare`, `chunks`, `first_token`, and the three in `strain`.
"""

from lab.bench.overhead.command import main

__all__ = ["main"]
