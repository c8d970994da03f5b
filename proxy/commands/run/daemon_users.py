"""Who still uses a host: the runs that hold it, and the guests, which are clients that no launcher started.

A guest can't say that it has finished, so it counts while a request of its own runs and for a while after.
"""

import asyncio
import math
import time
from collections.abc import Callable

from pydantic import BaseModel
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.commands.run.protocol import LINGER_MINUTES, PATH, Parting, State


class Tenants:
    def __init__(self, state: State, clock: Callable[[], float] = time.monotonic) -> None:
        self._state, self._clock = state, clock
        self._holds: dict[str, asyncio.Event] = {}
        """By the run's name. The event is set to end the hold."""
        self._guests_running = 0
        self._guests_until = -math.inf

    @property
    def are_gone(self) -> bool:
        return not (self._holds or self._has_guests)

    @property
    def _has_guests(self) -> bool:
        is_recent = bool(self._guests_running) or self._clock() < self._guests_until
        return is_recent and self._state.phase != "failed"

    def turn_out(self) -> None:
        """End every hold and take no more, so that the web server has no request to wait for."""
        self._state.phase = "stopping"
        for released in self._holds.values():
            released.set()

    def around(self, app: ASGIApp) -> ASGIApp:
        async def counting(scope: Scope, receive: Receive, send: Send) -> None:
            if scope.get("path") == PATH:
                await self._answer(scope, receive, send)
            elif scope.get("method") == "POST" and not scope["run"]:
                self._guests_running += 1
                try:
                    await app(scope, receive, send)
                finally:
                    self._guests_running -= 1
                    self._guests_until = self._clock() + 60 * LINGER_MINUTES
            else:
                await app(scope, receive, send)

        return counting

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        match scope["method"], scope["run"]:
            case "GET", _:
                response = _json(self._state)
            case "POST", str(run) if self._state.phase != "stopping" and run not in self._holds:
                return await self._hold(run, receive, send)
            case "DELETE", str(run):
                if released := self._holds.pop(run, None):
                    released.set()
                response = _json(Parting(runs=len(self._holds), has_guests=self._has_guests))
            case _:
                response = Response(status_code=409)
        return await response(scope, receive, send)

    async def _hold(self, run: str, receive: Receive, send: Send) -> None:
        released = self._holds[run] = asyncio.Event()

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
            self._holds.pop(run, None)


def _json(body: BaseModel) -> Response:
    return Response(body.model_dump_json(), media_type="application/json")
