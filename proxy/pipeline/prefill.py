"""How far a server is with reading a prompt."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Prefill:
    total: int
    read: int
    """So far, with those that were cached."""
    cached: int


class PrefillWatch:
    def __init__(self) -> None:
        self._latest: Prefill | None = None

    def look(self) -> Prefill | None:
        """The latest that the server has said. None if it doesn't say, or has read the whole prompt."""
        return self._latest
