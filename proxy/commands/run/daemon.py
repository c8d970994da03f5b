"""The daemon's process: the proxy, with llama-server as its child, for as long as anyone uses them."""

import asyncio
import logging
import os
import pickle
import socket
import sys
import threading
from contextlib import suppress

from proxy.commands.run.daemon_users import DaemonUsers
from proxy.commands.run.llama import keep_running
from proxy.commands.run.protocol import DaemonConfig
from proxy.commands.serve import WebServer, run_server
from proxy.errors import CommandError
from proxy.status import logs

log = logging.getLogger("elbowroom")


class _Daemon(WebServer):
    def __init__(self, config: DaemonConfig, launcher_wait: threading.Thread) -> None:
        self._config, self._launcher_wait = config, launcher_wait
        self._users = DaemonUsers(config.state)
        self._llama: asyncio.Task[None] | None = None
        self._is_unused = False
        super().__init__(config.settings, self._users.middleware)

    async def identify_servers(self) -> None:
        """Start llama-server, and probe it only once it is ready, so that its first load is not an outage."""
        config, state = self._config, self._config.state
        if state.llama_log:
            running = keep_running(config.llama_command, config.settings.upstream[0], state, state.llama_log)
            self._llama = asyncio.create_task(running)
            while state.phase != "ready":
                await asyncio.sleep(0.05)
        await super().identify_servers()

    async def on_tick(self, counter: int) -> bool:
        if self._users.are_gone and not self._launcher_wait.is_alive():
            log.info("stopping, since the last agent has left")
            self._is_unused = True
            self._users.stop()
            return True
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._users.stop()
        if self._is_unused:  # the port stays taken until the memory is free for the next run's model
            await self._stop_llama()
        await super().shutdown(sockets)
        await self._stop_llama()

    async def _stop_llama(self) -> None:
        if self._llama:
            self._llama.cancel()
            with suppress(asyncio.CancelledError):
                await self._llama


def main() -> None:
    config: DaemonConfig = pickle.load(sys.stdin.buffer)
    config.state.pid = os.getpid()
    logs.configure(config.settings.log_format, config.settings.log_level)
    # The launcher keeps our input open until it has its lease, or is killed. The daemon does not stop
    # before that, although it has no users yet.
    launcher_wait = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    launcher_wait.start()
    listener = socket.socket(fileno=config.listener)
    listener.set_inheritable(False)
    try:
        run_server(_Daemon(config, launcher_wait), listener)
    except CommandError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
