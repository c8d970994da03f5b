"""Whether a server's slots share one KV cache. llama-server doesn't say, so its behaviour has to show it."""

from dataclasses import dataclass
from typing import Literal

CacheKind = Literal["auto", "shared", "split"]
DEFAULT_SLOTS = 4  # llama-server has four slots without -np, and then they share the cache


@dataclass(slots=True)
class CacheEvidence:
    configured: CacheKind
    slots: int | None = None
    stated: bool | None = None
    """Whether the server says that its cache is shared. None if it doesn't say."""
    clears_idle_slots: bool | None = None
    """The result of a test. Only a shared cache clears idle slots, but not with --cache-ram 0."""
    was_exhausted: bool = False
    """Requests have filled the cache together and were aborted, which happens only if it is shared."""
    has_held_more: bool = False
    """Running replies have held more than one window between them, which only a split cache allows."""

    @property
    def known(self) -> bool | None:
        """Whether the cache is shared, or None while nothing has proved it either way."""
        if self.configured != "auto":
            return self.configured == "shared"
        if self.was_exhausted:
            return True
        if self.stated is not None:
            return self.stated
        if self.has_held_more:
            return False
        return True if self.clears_idle_slots else None

    @property
    def may_be_shared(self) -> bool:
        """The cautious answer, for replies that would be lost if the server aborted them."""
        return self.slots == DEFAULT_SLOTS if self.known is None else self.known

    @property
    def is_likely_shared(self) -> bool:
        """The best guess. A cache that kept its idle slots in the test is probably split."""
        return self.may_be_shared and (self.known or self.clears_idle_slots is None)
