"""How fast a server reads prompts, from its recent requests."""

import math
from dataclasses import dataclass

_DECAY = 0.9


@dataclass(slots=True)
class Speed:
    """A decaying average. A long prompt weighs more than a short one, whose time is mostly overhead."""

    _tokens: float = 0
    _seconds: float = 0

    @property
    def per_second(self) -> float | None:
        return self._tokens / self._seconds if self._seconds else None

    def note(self, tokens: int, seconds: float) -> None:
        if tokens > 0 and 0 < seconds < math.inf:
            self._tokens, self._seconds = _DECAY * self._tokens + tokens, _DECAY * self._seconds + seconds
