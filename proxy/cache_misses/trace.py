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
    """How far the tools' descriptions were shortened."""
    is_repaired: bool = False


@dataclass(frozen=True, slots=True)
class Moment:
    """The server that read a prompt, and how often certain things had happened to that server by then."""

    server: str = ""
    restarts: int = 0
    sleeps: int = 0
    switches: int = 0
    """How often the server had turned from one conversation to another."""


@dataclass(frozen=True, slots=True)
class Trace:
    client: Fingerprint
    """The history that the client sent to Elbowroom."""
    sent: Fingerprint
    """The history that Elbowroom sent to the server."""
    shaping: Shaping
    options: int
    """A digest of the request's other fields that a chat template may read."""
    moment: Moment
    tokens: int
    """The prompt's size, as the server counted it."""
