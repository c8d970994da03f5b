"""One run's use of an Elbowroom: starting a host if need be, holding it, and leaving it."""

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
from proxy.commands.run.discovery import Running
from proxy.commands.run.log_files import new_log
from proxy.commands.run.model import Model, llama_command
from proxy.commands.run.protocol import PATH, Parting, Plan, State
from proxy.errors import CommandError
from proxy.settings import Settings

_POLL_SECONDS = 0.1
_STOP_SECONDS = 15
_EXIT_SECONDS = 1  # from a host's closing its port to its process being gone


class Tenancy:
    def __init__(
        self, running: Running, run: str, key: str | None, host: subprocess.Popen[bytes] | None = None
    ) -> None:
        """`host` is the process if this run started it."""
        self.url, self.state, self.is_founder = running.url, running.state, host is not None
        self.run_url = f"{running.url}/run/{run}"
        self._key, self._host = key, host
        self._hold = ExitStack()

    def hold(self) -> bool:
        """Keep the host from stopping. It is False if the host is stopping already."""
        if not self.state:
            return True
        try:
            client = self._hold.enter_context(client_for(self.url, self._key, seconds=None))
            return self._hold.enter_context(client.stream("POST", self.run_url + PATH)).status_code == 200
        except httpx.HTTPError:
            if self._host:
                raise self._lost() from None
            return False
        finally:
            if self._host and self._host.stdin:
                self._host.stdin.close()

    def wait_until_ready(self, show: Callable[[State], object]) -> None:
        while self.state:
            try:
                self.state = State.model_validate_json(ask("GET", self.url + PATH, self._key).content)
            except (httpx.HTTPError, ValidationError):
                raise self._lost() from None
            if self.state.phase == "failed":
                raise CommandError(f"{self.state.failure}\nIts log is {self.state.llama_log}")
            if self.state.phase == "ready":
                return
            show(self.state)
            time.sleep(_POLL_SECONDS)

    def leave(self) -> Parting | None:
        """Say who still uses the host. If nobody does, wait for it to stop, and give None."""
        with self._hold:
            if self._host and self._host.stdin:
                self._host.stdin.close()
            deadline = time.monotonic() + _STOP_SECONDS
            while self.state and time.monotonic() < deadline and (parting := self._give_up_hold()):
                if parting.runs or parting.has_guests:
                    return parting
                time.sleep(_POLL_SECONDS)
        self._wait_for_exit()
        return None

    def _give_up_hold(self) -> Parting | None:
        with suppress(httpx.HTTPError, ValidationError):
            return Parting.model_validate_json(ask("DELETE", self.run_url + PATH, self._key).content)
        return None

    def _wait_for_exit(self) -> None:
        if self._host:
            with suppress(subprocess.TimeoutExpired):
                self._host.wait(_STOP_SECONDS)
        elif self.state:
            deadline = time.monotonic() + _EXIT_SECONDS
            with suppress(OSError):
                while time.monotonic() < deadline:
                    os.kill(self.state.pid, 0)
                    time.sleep(0.02)

    def _lost(self) -> CommandError:
        assert self.state
        with suppress(OSError, IndexError):
            last = self.state.log.read_text(errors="replace").splitlines()[-1]
            return CommandError(f"the proxy has stopped. Its log, {self.state.log}, ends with:\n  {last}")
        return CommandError(f"the proxy has stopped; see {self.state.log}")


def start_host(
    settings: Settings, listener: socket.socket, model: Model | None, llama_args: str, choices: dict[str, str]
) -> tuple[Running, subprocess.Popen[bytes]]:
    """With a `model`, the host runs a llama-server as its upstream."""
    given = {name: getattr(settings, name) for name in settings.model_fields_set}
    given["port"] = listener.getsockname()[1]
    command: tuple[str, ...] = ()
    if model:
        port = _free_port()
        # The window goes to llama-server and is then discovered, since the model may take less.
        command = llama_command(model, given.pop("context_window", None), llama_args, port)
        given["upstream"] = f"http://127.0.0.1:{port}"
    settings = Settings.model_validate(given)
    state = State(log=new_log(f"{settings.port}.log"), choices=choices, phase="loading" if model else "ready")
    if model:
        state.model, state.llama_log = model, new_log(f"{settings.port}-llama.log")
    with state.log.open("ab") as log:
        host = subprocess.Popen(
            # With -P, a package called `proxy` in the user's project is not taken for ours.
            [sys.executable, "-P", "-m", "proxy.commands.run.daemon"],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            bufsize=0,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    assert host.stdin
    host.stdin.write(pickle.dumps(Plan(settings, state, command, listener.fileno())))
    return Running(settings.url, state), host


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
