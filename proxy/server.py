"""Running the application: listening, the start-up log, and a graceful end."""

import asyncio
import gc
import logging
import math
import socket
from contextlib import suppress
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from proxy.app import create_app
from proxy.errors import Failure, SettingsError
from proxy.settings import Settings
from proxy.status import logs
from proxy.upstream import discovery
from proxy.upstream.route import Route
from proxy.upstream.router import Router

log = logging.getLogger("elbowroom")

_IDLE_SECONDS = 75  # longer than clients keep a connection, so that it is never us who close one under them
_HEADER_SECONDS = 60


def serve(settings: Settings) -> None:
    logs.configure(settings.log_format, settings.log_level)
    router = Router(settings)
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        reason = (error.strerror or "").partition(" (")[0]
        raise SettingsError(
            f"host, port: cannot listen on {settings.host}:{settings.port}: {reason}"
        ) from None
    config = uvicorn.Config(
        create_app(settings, router),
        http=_protocol(min(_HEADER_SECONDS, settings.stall_timeout)),
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=math.ceil(settings.shutdown_grace),
    )
    log.info("listening; set OPENAI_BASE_URL=%s/v1, and see %s/elbowroom/", settings.url, settings.url)
    gc.freeze()  # spares each collection a walk through all that was imported
    with suppress(KeyboardInterrupt):
        _Server(config, router).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, router: Router) -> None:
        super().__init__(config)
        self._router = router

    async def main_loop(self) -> None:
        greetings = asyncio.gather(*map(_greet, self._router.routes.values()))
        await super().main_loop()
        greetings.cancel()
        self._router.close_queues()
        with suppress(asyncio.CancelledError):
            await greetings


async def _greet(route: Route) -> None:
    """Say in the log what each upstream is."""
    try:
        found = await discovery.survey_server(route.link, route.headers([]))
    except (Failure, discovery.Inconclusive):
        log.info("route %s: %s is not up yet; requests get 503 until it is", route.name, route.link.root)
    else:
        route.announce(found)


def _protocol(header_seconds: float) -> type[HttpToolsProtocol]:
    class Protocol(HttpToolsProtocol):
        """Hangs up on a client that never finishes its headers, which uvicorn would wait for without end."""

        _deadline: asyncio.TimerHandle | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._expect_headers(True)

        def on_message_begin(self) -> None:
            super().on_message_begin()
            self._expect_headers(True)

        def on_headers_complete(self) -> None:
            self._expect_headers(False)
            super().on_headers_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._expect_headers(False)
            super().connection_lost(exc)

        def _expect_headers(self, expected: bool) -> None:
            if self._deadline:
                self._deadline.cancel()
            self._deadline = self.loop.call_later(header_seconds, self.transport.close) if expected else None

    return Protocol
