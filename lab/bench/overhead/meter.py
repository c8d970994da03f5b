"""The CPU time, memory and sockets of all the processes in a server's group, as Linux counts them."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lab.processes import Server

_PROC = Path("/proc")
_SCHEDULER_CLOCK = 2


def _members(server: Server) -> Iterator[int]:
    for pid in (int(entry.name) for entry in _PROC.iterdir() if entry.name.isdecimal()):
        with suppress(ProcessLookupError):
            if os.getpgid(pid) == server.pid:
                yield pid


def cpu_seconds(server: Server) -> float:
    """User and system time of every thread. The figures in /proc would move in steps of 10 ms."""
    return sum(time.clock_gettime(~pid << 3 | _SCHEDULER_CLOCK) for pid in _members(server))


def resident_bytes(server: Server) -> int:
    return _memory(server, "VmRSS")


def peak_bytes(server: Server) -> int:
    return _memory(server, "VmHWM")


def _memory(server: Server, field: str) -> int:
    statuses = "".join((_PROC / str(pid) / "status").read_text() for pid in _members(server))
    return 1024 * sum(map(int, re.findall(rf"{field}:\s+(\d+)", statuses)))


def open_sockets(server: Server) -> int:
    count = 0
    for pid in _members(server):
        for descriptor in (_PROC / str(pid) / "fd").iterdir():
            with suppress(FileNotFoundError):
                count += descriptor.readlink().name.startswith("socket:")
    return count
