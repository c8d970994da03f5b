"""What is kept of a conversation's last answered prompt, to compare the next one with."""

from dataclasses import dataclass

from proxy.history.fingerprint import Fingerprint


@dataclass(frozen=True, slots=True)
class Shaping:
    """What Elbowroom did to a request."""

    cut_at: int = 0
    """The length of the history for which its cut was made, or 0."""
    cut: int = 0
    """A digest of what the cut leaves out."""
    tool_levels: tuple[int, ...] = ()
    is_repaired: bool = False


@dataclass(frozen=True, slots=True)
class Moment:
    """Where a prompt was read, and what had happened there by then. Only the counts' differences matter."""

    place: str = ""
    restarts: int = 0
    sleeps: int = 0
    switches: int = 0
    """From one conversation's request to another's."""


@dataclass(frozen=True, slots=True)
class Trace:
    client: Fingerprint
    sent: Fingerprint
    shaping: Shaping
    options: int
    """A digest of the request's other fields that a chat template may read."""
    moment: Moment
    tokens: int
    """As the server counted them."""
