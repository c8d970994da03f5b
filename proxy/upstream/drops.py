"""What one model's template has been found to leave out of a prompt. Each question is asked once."""

import time

from proxy.dialects.request import Request
from proxy.recovery.repairs.drops import DROPS, Drop
from proxy.upstream.llama import LlamaApi
from proxy.upstream.template import CannotRender, leaves_out

_PAUSE_SECONDS = 60  # after a question that got no answer, so that not every request waits for one


class KnownDrops:
    def __init__(self) -> None:
        self._is_dropped: dict[Drop, bool] = {}
        self._ask_from = 0.0

    async def ask_about(self, request: Request, llama: LlamaApi) -> None:
        """Ask the server about each thing in this request that a template may drop, unless it is known."""
        for drop in DROPS:
            if drop not in self._is_dropped and time.monotonic() >= self._ask_from and drop.concerns(request):
                try:
                    self._is_dropped[drop] = await leaves_out(llama, drop)
                except CannotRender:
                    self._ask_from = time.monotonic() + _PAUSE_SECONDS

    def of(self, request: Request) -> list[Drop]:
        """Return what the template is known to leave out of this request."""
        return [drop for drop in DROPS if self._is_dropped.get(drop) and drop.concerns(request)]
