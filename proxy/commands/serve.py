"""`elbowroom serve`: the web server, its start-up log, and its graceful shutdown."""

import asyncio
import gc
import logging
import math
import socket
import sys
from contextlib import suppress
from functools import partial
from typing import cast

import uvicorn

from proxy.commands.listening import listen
from proxy.commands.page_link import page_link
from proxy.errors import Failure
from proxy.gateway.app import Middleware, create_app
from proxy.gateway.connection import IDLE_SECONDS, Connection
from proxy.settings import Settings
from proxy.status import logs
from proxy.upstream.probe import Inconclusive
from proxy.upstream.route import Route
from proxy.upstream.router import Router
from proxy.upstream.server import Server

log = logging.getLogger("elbowroom")

_LAST_ERROR_SECONDS = 1


def serve(settings: Settings) -> None:
    logs.configure(settings.log_format, settings.log_level)
    run_server(WebServer(settings), listen(settings.host, settings.port))


def run_server(server: "WebServer", listener: socket.socket) -> None:
    settings = server.settings
    link = page_link(settings.url, settings)
    log.info("listening; set OPENAI_BASE_URL=%s/v1, and see %s", settings.url, link)
    for overlap in settings.overlaps:
        log.warning("%s", overlap)
    _tune_interpreter()
    with suppress(KeyboardInterrupt):
        server.run([listener])


def _tune_interpreter() -> None:
    gc.freeze()  # spares each collection a walk through all that was imported
    gc.set_threshold(20_000)  # collect rarely, since a history is many objects with no cycles
    # While a thread works on a large history, each read and write of a stream waits this long for its turn.
    sys.setswitchinterval(0.0005)


class WebServer(uvicorn.Server):
    def __init__(self, settings: Settings, middleware: Middleware | None = None) -> None:
        self.settings, self.router = settings, Router(settings)
        config = uvicorn.Config(
            create_app(settings, self.router, middleware),
            http=cast(type[Connection], partial(Connection, settings.stall_timeout)),
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=math.ceil(settings.shutdown_grace),
        )
        super().__init__(config)

    async def main_loop(self) -> None:
        probes = asyncio.create_task(self.identify_servers())
        await super().main_loop()
        probes.cancel()
        self.router.close_queues()
        with suppress(asyncio.CancelledError):
            await probes

    async def identify_servers(self) -> None:
        routes = filter(_is_probed_at_start, self.router.routes.values())
        await asyncio.gather(*(_identify(route, server) for route in routes for server in route.servers))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        if interrupted := self.server_state.tasks:  # each has an error to send to its client
            await asyncio.wait(interrupted, timeout=_LAST_ERROR_SECONDS)


def _is_probed_at_start(route: Route) -> bool:
    """A provider that serves only some models is not called until one of them is asked for."""
    settings = route.settings
    return "*" in settings.models or not (settings.secrets or settings.forward_authorization)


async def _identify(route: Route, server: Server) -> None:
    """Say in the log what the server is."""
    try:
        await server.discovery.log_identity(route.headers([]))
    except (Failure, Inconclusive):
        if server.health.has_stand_in:
            await server.checks.check()
        else:
            log.info("route %s: %s is not up yet", route.name, server.link.root)
    else:
        server.checks.refresh()  # so that the status page counts its time up from now
