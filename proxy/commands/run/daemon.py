"""The host's process: the proxy, with llama-server as its child, for as long as anyone uses them."""

import asyncio
import logging
import os
import pickle
import socket
import sys
import threading
from contextlib import suppress

from proxy.commands.run.daemon_users import Tenants
from proxy.commands.run.llama import keep_running
from proxy.commands.run.protocol import Plan
from proxy.commands.serve import WebServer, run_server
from proxy.errors import CommandError
from proxy.status import logs

log = logging.getLogger("elbowroom")


class _Host(WebServer):
    def __init__(self, plan: Plan, founder: threading.Thread) -> None:
        self._plan, self._founder, self._tenants = plan, founder, Tenants(plan.state)
        self._llama: asyncio.Task[None] | None = None
        self._is_deserted = False
        super().__init__(plan.settings, self._tenants.around)

    async def identify_servers(self) -> None:
        """A server that is loading for the first time is no outage, so it is not asked until it is ready."""
        plan, state = self._plan, self._plan.state
        if state.llama_log:
            running = keep_running(plan.llama_command, plan.settings.upstream[0], state, state.llama_log)
            self._llama = asyncio.create_task(running)
            while state.phase != "ready":
                await asyncio.sleep(0.05)
        await super().identify_servers()

    async def on_tick(self, counter: int) -> bool:
        if self._tenants.are_gone and not self._founder.is_alive():
            log.info("stopping, since the last agent has left")
            self._is_deserted = True
            self._tenants.turn_out()
            return True
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._tenants.turn_out()
        if self._is_deserted:  # the port stays taken until the memory is free for the next run's model
            await self._stop_llama()
        await super().shutdown(sockets)
        await self._stop_llama()

    async def _stop_llama(self) -> None:
        if self._llama:
            self._llama.cancel()
            with suppress(asyncio.CancelledError):
                await self._llama


def main() -> None:
    plan: Plan = pickle.load(sys.stdin.buffer)
    plan.state.pid = os.getpid()
    logs.configure(plan.settings.log_format, plan.settings.log_level)
    # The launcher keeps our input open until it has its hold, so the host neither stops before that nor
    # waits for a launcher that was killed.
    founder = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    founder.start()
    listener = socket.socket(fileno=plan.listener)
    listener.set_inheritable(False)
    try:
        run_server(_Host(plan, founder), listener)
    except CommandError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
