"""What is known about one model's limits, and for how long."""

from dataclasses import dataclass

_LESSON_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class _Lesson:
    tokens: int
    expires: float


class Limits:
    """The window and the largest reply. What an error taught holds for an hour, on an unchanged server."""

    def __init__(self, configured: int | None) -> None:
        self.configured = configured
        self.discovered: int | None = None
        self._window: _Lesson | None = None
        self._reply: _Lesson | None = None

    def window(self, now: float) -> int | None:
        return least(self.configured or self.discovered, _current(self._window, now))

    def reply(self, now: float) -> int | None:
        return _current(self._reply, now)

    def learn_window(self, tokens: int, now: float) -> None:
        self._window = _Lesson(tokens, now + _LESSON_SECONDS)

    def learn_reply(self, tokens: int, now: float) -> None:
        self._reply = _Lesson(tokens, now + _LESSON_SECONDS)

    def discover(self, window: int | None) -> None:
        """Start afresh with a server that is new, or has changed."""
        self.discovered, self._window, self._reply = window, None, None


def least(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


def _current(lesson: _Lesson | None, now: float) -> int | None:
    return lesson.tokens if lesson and now < lesson.expires else None
