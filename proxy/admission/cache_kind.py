"""Whether a server's slots share one KV cache. llama-server doesn't say, so it is told from what it does."""

from dataclasses import dataclass
from typing import Literal

CacheKind = Literal["auto", "shared", "split"]

DEFAULT_SLOTS = 4  # what llama-server has without -np, and then its cache is shared


@dataclass(slots=True)
class CacheEvidence:
    configured: CacheKind
    slots: int | None = None
    stated: bool | None = None
    """Whether the server says that its cache is shared."""
    clears_idle_slots: bool | None = None
    """Only a shared cache does. One with --cache-ram 0 doesn't, so False proves nothing."""
    was_exhausted: bool = False
    """Requests have filled it together and were aborted, which happens only in a shared one."""
    has_held_more: bool = False
    """Running replies have held more than one window between them, which only a split one allows."""

    @property
    def known(self) -> bool | None:
        """Whether it is shared, or None while nothing has shown that."""
        if self.configured != "auto":
            return self.configured == "shared"
        if self.was_exhausted or self.stated is not None:
            return self.was_exhausted or self.stated
        return False if self.has_held_more else self.clears_idle_slots or None

    @property
    def is_likely_shared(self) -> bool:
        return self.may_be_shared and (self.known or self.clears_idle_slots is None)

    @property
    def may_be_shared(self) -> bool:
        """It is treated as shared for replies that could not be continued after an abort."""
        return self.slots == DEFAULT_SLOTS if self.known is None else self.known
