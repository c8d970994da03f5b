"""What one request needs of a server's slots and KV cache."""

from collections.abc import Callable
from dataclasses import dataclass

NO_CONVERSATION = 0


@dataclass(eq=False, slots=True)
class Claim:
    conversation: int
    prompt: int
    room: int
    """The most that each choice of the reply can have."""
    choices: int = 1
    may_try: bool = False
    """Whether it may start as a trial: with a lower cap, and its reply held back until that proves enough."""
    is_streamed: bool = False
    """The server notices at once when a stream's client leaves. Any other request may run on for long."""
    owner: object = None
    """By which its request finds it again."""

    trial_cap: int | None = None
    """Set by the pool if it has started as a trial."""
    saves_idle_slots: bool = False
    """Set by the pool if the server must first be made to save the prompts in its idle slots."""
    arrived: float = 0
    passed: int = 0
    """How many requests have gone ahead of it while it was first in line."""
    wake: Callable[[], object] = lambda: None
    """Called once a claim that had to wait is running, or is turned away."""
    nudge: Callable[[], object] = lambda: None
    """Called when it is first in line and the pool has changed, so that it looks at the server again."""

    @property
    def cap(self) -> int:
        return self.trial_cap or self.room

    @property
    def tokens(self) -> int:
        """The most that it can ever hold."""
        return self.prompt + self.choices * self.cap
