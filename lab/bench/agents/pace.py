"""Giving a real llama-server the timing of a GPU.

With the test model, a CPU answers a turn in a twentieth of a second, servers compete with each other and with
the proxy for the cores, and times vary by a tenth between runs. So each batch is padded with sleep to a fixed
time. As on a GPU, writing several replies at once then costs little more than writing one. All else is the
server's own: slots, caches, templates and errors.
"""

import hashlib
import shutil
import subprocess
from pathlib import Path

from lab.cache import LabError, cached

READ_PER_SECOND = 3000
WRITTEN_PER_SECOND = 150

_SOURCE = Path(__file__).with_name("pace.c")


def paced_environment(read_per_second: int) -> dict[str, str]:
    speeds = [f"-DREAD_PER_SECOND={read_per_second}", f"-D{WRITTEN_PER_SECOND=}"]

    def build(folder: Path) -> None:
        if not shutil.which("cc"):
            raise LabError("pacing the servers needs a C compiler, `cc`; or pass --unpaced")
        subprocess.run(["cc", "-shared", "-fPIC", *speeds, "-o", folder / "pace.so", _SOURCE], check=True)

    version = hashlib.sha256(repr((speeds, _SOURCE.read_bytes())).encode()).hexdigest()[:8]
    return {"LD_PRELOAD": str(cached(f"pace-{version}", build) / "pace.so")}
