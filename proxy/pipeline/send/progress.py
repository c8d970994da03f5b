"""How far llama-server is with reading a prompt, for someone who is watching the status page.

`/slots` shows that for any request. It is asked only while the request is at the server, since the question
wakes a server that sleeps. Older builds, such as 9222, show progress only in a chat stream whose client has
asked for it.
"""

import asyncio
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from proxy.dialects.codec import Prefill
from proxy.dialects.jsontree import at, count_at
from proxy.reply.source import Source
from proxy.upstream.llama import LlamaApi
from proxy.upstream.model import Model

# llama-server notices a client that has left only after a second in which it has answered nobody.
_EVERY_SECONDS = 1.5
_APART_SECONDS = 0.5  # requests that are sent closer together may overtake each other while being tokenized
_PROCESSED = "n_prompt_tokens_processed"


class PrefillWatch:
    def __init__(self, llama: LlamaApi | None, model: Model, total: int, source: Source) -> None:
        self._llama = llama
        self._total, self._source = total, source
        """The total is our own count of the prompt, since `/slots` has none."""
        self._running = model.cache.running
        self._latest: Prefill | None = None
        self._asking: asyncio.Task[None] | None = None
        self._ask_at = 0.0
        self.was_interrupted = False
        """The request was at the server when its client left, or when the proxy stopped."""

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Mark the request as being at the server during the block."""
        self._running[self] = time.monotonic()
        try:
            yield
        except asyncio.CancelledError:
            self.was_interrupted = True
            raise
        finally:
            del self._running[self]
            if self._asking:
                self._asking.cancel()

    def look(self) -> Prefill | None:
        """The progress that the server showed last.

        This never waits, but asks the server for the next call.
        """
        if self not in self._running or self._source.progress:
            return None
        if self._llama is None or _PROCESSED in self._llama.missing:
            return None
        if all(watch._may_ask for watch in self._watches):
            self._asking = asyncio.create_task(self._ask(self._llama))
        return self._latest

    @property
    def _watches(self) -> list["PrefillWatch"]:
        """The watches of all the requests that are at this server."""
        return [watch for watch in self._running if isinstance(watch, PrefillWatch)]

    @property
    def _may_ask(self) -> bool:
        return time.monotonic() >= self._ask_at and (self._asking is None or self._asking.done())

    async def _ask(self, llama: LlamaApi) -> None:
        """Ask once for all the watches, since a question ties up a server thread until its batch ends."""
        slots = await llama.slots()
        busy = [slot for slot in slots if at(slot, "is_processing") is True]
        if any(count_at(slot, _PROCESSED) is None for slot in busy):
            llama.missing.add(_PROCESSED)
        for watch in self._watches:
            slot = own_slot(busy, self._running[watch], self._running.values())
            watch._latest, watch._ask_at = prefill_in(slot, watch._total), time.monotonic() + _EVERY_SECONDS


def own_slot(busy: Sequence[object], sent: float, all_sent: Collection[float]) -> object:
    """The slot of the request that was sent at `sent`, or None if that is in doubt.

    A slot doesn't say whose request it has, but the server numbers its tasks in the order of their arrival.
    """
    if len(busy) != len(all_sent) or sum(abs(other - sent) < _APART_SECONDS for other in all_sent) > 1:
        return None
    in_order = sorted(busy, key=lambda slot: count_at(slot, "id_task") or 0)
    return in_order[sum(other < sent for other in all_sent)]


def prefill_in(slot: object, total: int) -> Prefill | None:
    """A slot's progress, or None once its reply has begun. Some builds show the last reply until then."""
    cached, processed = count_at(slot, "n_prompt_tokens_cache"), count_at(slot, _PROCESSED)
    match at(slot, "next_token"):
        case [{"has_next_token": True, "n_decoded": written}] if written:
            return None
    if cached is None or processed is None:
        return None
    return Prefill(max(total, cached + processed), cached + processed, cached)
