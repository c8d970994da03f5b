"""A user's machine for `elbowroom run`: a home folder, a port, and stand-ins on PATH."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from lab.processes import free_port
from tests.support.proxy import PATIENCE

_STAND_INS = Path(__file__).with_name("stand_ins.py")


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    """Return whether the process runs. A zombie, which only waits to be collected, does not."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    with suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


class Desk:
    """A user's machine, on which `mini` and `llama-server` are the programs in `stand_ins.py`."""

    def __init__(self, home):
        self.home, self.port, self._runs = home, free_port(), []
        for folder in ("bin", "tmp", "my models"):
            (home / folder).mkdir()
        for program, role in (("mini", "agent"), ("llama-server", "llama-server")):
            self.install(program, sys.executable, "-IS", _STAND_INS, role)
        self.model = home / "my models" / "small.gguf"
        self.model.touch()
        self.env = {"HOME": str(home), "PATH": f"{home}/bin:{os.defpath}", "TMPDIR": f"{home}/tmp"}

    def install(self, program, *command):
        (path := self.home / "bin" / program).write_text(
            f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"'
        )
        path.chmod(0o755)

    def words(self, *arguments):
        return ["run", "mini", "--port", str(self.port), *map(str, arguments)]

    def command(self, *arguments):
        return [sys.executable, "-P", "-m", "proxy", *self.words(*arguments)]

    def start(self, *arguments, **env):
        self._runs.append(Run(self.command(*arguments), self.home, self.env | env))
        return self._runs[-1]

    @property
    def llama_pid(self):
        return int(self.model.with_suffix(".pid").read_text())

    def close(self):
        for run in self._runs:
            with suppress(ProcessLookupError):
                run.process.send_signal(signal.SIGTERM)
            run.end()


class Run:
    """One `elbowroom run` process, through which a test talks to the stand-in agent."""

    def __init__(self, command, folder, env):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(
            command, cwd=folder, env=env, text=True, start_new_session=True, **pipes
        )
        self.said = None

    def started(self):
        """Wait for the agent to start, and return its process id, arguments and environment."""
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def hear(self):
        return self.process.stdout.readline().strip()

    def tell(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self.hear()

    def end(self, last_line=None):
        """Wait for the run to end and return its exit code. Its stderr is then in `said`."""
        if self.said is None:
            self.said = self.process.communicate(last_line, PATIENCE)[1]
        return self.process.returncode
