"""A pause in asking a server a question that it has left unanswered, so that not every request waits."""

import time

_FIRST_SECONDS, _LONGEST_SECONDS = 5, 300


class Backoff:
    """The pause doubles each time that the question goes unanswered."""

    def __init__(self) -> None:
        self._seconds = self._until = 0.0

    @property
    def has_failed(self) -> bool:
        """Whether the last question went unanswered."""
        return self._seconds > 0

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._until

    def extend(self) -> None:
        if self.is_over:  # questions that were asked together fail together, and count once
            self._seconds = min(2 * self._seconds or _FIRST_SECONDS, _LONGEST_SECONDS)
            self._until = time.monotonic() + self._seconds

    def reset(self) -> None:
        self._seconds = self._until = 0.0
