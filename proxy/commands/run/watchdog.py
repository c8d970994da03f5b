"""A small process that ends a child's process group when the parent has finished with it, or is killed.

The watchdog waits for the end of a pipe that only the parent holds. It runs this file with nothing but the
standard library. It has a session of its own, so that no signal to the parent's group reaches it.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

_GRACE_SECONDS = 5


class Watchdog:
    def __init__(self, folder: Path | None = None) -> None:
        """Start the watchdog. It also removes the temporary `folder` at the end."""
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, *([str(folder)] if folder else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def watch(self, group: int) -> None:
        assert self._process.stdin
        self._process.stdin.write(b"%d" % group)

    def finish(self) -> None:
        """End what is left of the group, and wait until that is done."""
        self._process.communicate()


def _end(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGTERM)
        os.killpg(group, signal.SIGCONT)  # a suspended process would not act on SIGTERM
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline:
            os.killpg(group, 0)  # raises once the group is gone
            time.sleep(0.02)
        os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    if watched := sys.stdin.read():
        _end(int(watched))
    for temporary in sys.argv[1:]:
        shutil.rmtree(temporary, ignore_errors=True)
