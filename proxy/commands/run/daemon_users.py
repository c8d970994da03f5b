"""Who still uses a daemon: the runs that have a lease, and other clients, which no launcher started.

Another client can't say that it has finished. It counts as a user during its requests and for a while after.
"""

import asyncio
import math
import time
from collections.abc import Callable

from pydantic import BaseModel
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.commands.run.protocol import LINGER_MINUTES, PATH, DaemonState, RemainingUsers


class DaemonUsers:
    def __init__(self, state: DaemonState, clock: Callable[[], float] = time.monotonic) -> None:
        self._state, self._clock = state, clock
        self._leases: dict[str, asyncio.Event] = {}
        """The lease of each run, by its name. Setting the event ends the lease."""
        self._other_requests = 0
        self._other_clients_until = -math.inf

    @property
    def are_gone(self) -> bool:
        return not (self._leases or self._has_other_clients)

    @property
    def _has_other_clients(self) -> bool:
        is_recent = bool(self._other_requests) or self._clock() < self._other_clients_until
        return is_recent and self._state.phase != "failed"

    def stop(self) -> None:
        """End every lease and grant no more, so that the web server has no request to wait for."""
        self._state.phase = "stopping"
        for released in self._leases.values():
            released.set()

    def middleware(self, app: ASGIApp) -> ASGIApp:
        """Wrap the proxy, to answer the launchers and to count the requests of other clients."""

        async def counting(scope: Scope, receive: Receive, send: Send) -> None:
            if scope.get("path") == PATH:
                await self._answer(scope, receive, send)
            elif scope.get("method") == "POST" and not scope["run"]:
                self._other_requests += 1
                try:
                    await app(scope, receive, send)
                finally:
                    self._other_requests -= 1
                    self._other_clients_until = self._clock() + 60 * LINGER_MINUTES
            else:
                await app(scope, receive, send)

        return counting

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        match scope["method"], scope["run"]:
            case "GET", _:
                response = _json(self._state)
            case "POST", str(run) if self._state.phase != "stopping" and run not in self._leases:
                return await self._hold_lease(run, receive, send)
            case "DELETE", str(run):
                if released := self._leases.pop(run, None):
                    released.set()
                response = _json(
                    RemainingUsers(runs=len(self._leases), has_other_clients=self._has_other_clients)
                )
            case _:
                response = Response(status_code=409)
        return await response(scope, receive, send)

    async def _hold_lease(self, run: str, receive: Receive, send: Send) -> None:
        released = self._leases[run] = asyncio.Event()

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            released.set()

        watcher = asyncio.create_task(watch())
        try:
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await released.wait()
            await send({"type": "http.response.body", "body": b""})
        finally:
            watcher.cancel()
            self._leases.pop(run, None)


def _json(body: BaseModel) -> Response:
    return Response(body.model_dump_json(), media_type="application/json")
