"""What is kept of a conversation's last answered prompt, to compare the next one with."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Trace:
    tokens: int
