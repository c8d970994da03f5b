"""Gives a real llama-server the timing of a GPU.

With the test model, a CPU answers a turn in a twentieth of a second, servers compete with each other and with
the proxy for the cores, and times vary by a tenth between runs. So each batch is padded with sleep to a fixed
time. As on a GPU, writing several replies at once then costs little more than writing one. All else is the
server's own: slots, caches, templates and errors.
"""

from pathlib import Path

from lab.cache import shared_library

READ_PER_SECOND = 3000
WRITTEN_PER_SECOND = 150

_SOURCE = Path(__file__).with_name("pace.c")


def paced_environment(read_per_second: int) -> dict[str, str]:
    """Return the variables that make a llama-server read and write at a GPU's speed. It needs `cc`."""
    speeds = [f"-DREAD_PER_SECOND={read_per_second}", f"-D{WRITTEN_PER_SECOND=}"]
    return {"LD_PRELOAD": str(shared_library(_SOURCE, "cc", *speeds))}
