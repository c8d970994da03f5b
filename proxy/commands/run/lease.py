"""One run's lease on a proxy, which keeps a daemon from stopping, and the start of a new daemon."""

import os
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import httpx
from pydantic import ValidationError

from proxy.commands.connect.endpoint import ask, client_for
from proxy.commands.run.discovery import RunningProxy
from proxy.commands.run.log_files import new_log
from proxy.commands.run.model import Model, llama_command
from proxy.commands.run.protocol import PATH, DaemonConfig, DaemonState, RemainingUsers
from proxy.errors import CommandError
from proxy.settings import Settings

_POLL_SECONDS = 0.1
_STOP_SECONDS = 15
_EXIT_SECONDS = 1  # between a daemon closing its port and its process ending


class Lease:
    """A lease on a daemon. For a proxy that `elbowroom serve` started, its methods do nothing."""

    def __init__(
        self, running: RunningProxy, run: str, key: str | None, process: subprocess.Popen[bytes] | None = None
    ) -> None:
        """`process` is the daemon's, if this run started it."""
        self.url, self.state = running.url, running.state
        self.started_daemon = process is not None
        self.run_url = f"{running.url}/run/{run}"
        self._key, self._process = key, process
        self._connection = ExitStack()

    def acquire(self) -> bool:
        """Keep the daemon from stopping. Give False if it is stopping already."""
        if not self.state:
            return True
        try:
            client = self._connection.enter_context(client_for(self.url, self._key, seconds=None))
            response = self._connection.enter_context(client.stream("POST", self.run_url + PATH))
            return response.status_code == 200
        except httpx.HTTPError:
            if self._process:
                raise self._stopped_error() from None
            return False
        finally:
            self._close_input()

    def wait_until_ready(self, show: Callable[[DaemonState], object]) -> None:
        while self.state:
            try:
                self.state = DaemonState.model_validate_json(ask("GET", self.url + PATH, self._key).content)
            except (httpx.HTTPError, ValidationError):
                raise self._stopped_error() from None
            if self.state.phase == "failed":
                raise CommandError(f"{self.state.failure}\nIts log is {self.state.llama_log}")
            if self.state.phase == "ready":
                return
            show(self.state)
            time.sleep(_POLL_SECONDS)

    def release(self) -> RemainingUsers | None:
        """Release the lease and say who else uses the daemon. If nobody does, wait for it to stop."""
        with self._connection:
            self._close_input()
            deadline = time.monotonic() + _STOP_SECONDS
            while self.state and time.monotonic() < deadline and (remaining := self._send_release()):
                if remaining.runs or remaining.has_other_clients:
                    return remaining
                time.sleep(_POLL_SECONDS)
        self._wait_for_exit()
        return None

    def _close_input(self) -> None:
        """Close the input of the daemon that this run started, which lets it stop once it has no users."""
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def _send_release(self) -> RemainingUsers | None:
        with suppress(httpx.HTTPError, ValidationError):
            return RemainingUsers.model_validate_json(ask("DELETE", self.run_url + PATH, self._key).content)
        return None

    def _wait_for_exit(self) -> None:
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)
        elif self.state:
            deadline = time.monotonic() + _EXIT_SECONDS
            with suppress(OSError):
                while time.monotonic() < deadline:
                    os.kill(self.state.pid, 0)
                    time.sleep(0.02)

    def _stopped_error(self) -> CommandError:
        assert self.state
        with suppress(OSError, IndexError):
            last = self.state.log.read_text(errors="replace").splitlines()[-1]
            return CommandError(f"the proxy has stopped. Its log, {self.state.log}, ends with:\n  {last}")
        return CommandError(f"the proxy has stopped; see {self.state.log}")


def start_daemon(
    settings: Settings,
    listener: socket.socket,
    model: Model | None,
    llama_args: str,
    option_digests: dict[str, str],
) -> tuple[RunningProxy, subprocess.Popen[bytes]]:
    """Start a daemon on `listener`. With a `model`, it runs a llama-server as its upstream."""
    given = {name: getattr(settings, name) for name in settings.model_fields_set}
    given["port"] = listener.getsockname()[1]
    command: tuple[str, ...] = ()
    if model:
        port = _free_port()
        # The window goes to llama-server and is then discovered, since the model may take less.
        command = llama_command(model, given.pop("context_window", None), llama_args, port)
        given["upstream"] = f"http://127.0.0.1:{port}"
    settings = Settings.model_validate(given)
    state = DaemonState(
        log=new_log(f"{settings.port}.log"),
        option_digests=option_digests,
        phase="loading" if model else "ready",
    )
    if model:
        state.model, state.llama_log = model, new_log(f"{settings.port}-llama.log")
    with state.log.open("ab") as log:
        process = subprocess.Popen(
            # With -P, a package called `proxy` in the user's project is not taken for ours.
            [sys.executable, "-P", "-m", "proxy.commands.run.daemon"],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            bufsize=0,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    assert process.stdin
    process.stdin.write(pickle.dumps(DaemonConfig(settings, state, command, listener.fileno())))
    return RunningProxy(settings.url, state), process


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
