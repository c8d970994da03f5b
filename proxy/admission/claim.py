"""What one request holds of a server's slots and KV cache, and what it may come to hold."""

from collections.abc import Callable
from dataclasses import dataclass

NO_CONVERSATION = 0
_TOKENS_IN_AN_EVENT = 1.25  # at most, on average; markup and a part of a character come with no event


@dataclass(eq=False, slots=True)
class Claim:
    conversation: int
    prompt: int
    """The most that its prompt may count."""
    room: int
    """The most that each choice of the reply can have."""
    choices: int = 1
    least_prompt: int = 0
    """The least that its prompt may count."""
    opening: int | None = None
    """It is the same for prompts with the same system prompt and tools."""
    has_tools: bool = False
    is_watched: bool = False
    """The pool is told how its reply grows."""
    is_streamed: bool = False
    """If we hang up, the server stops at the next token. Any other request may run on for long."""
    can_pause: bool = False
    """Its reply can be stopped and taken up again."""
    resumes_from: float | None = None
    """For a reply that goes on after a pause, when its request arrived. It keeps that place in line."""
    owner: object = None
    """The attempt that owns this claim."""

    written: int = 0
    """The least that it has written, which is a token for each event of its stream."""
    must_pause: bool = False
    """Set by the pool when the others need its room."""
    saves_idle_slots: bool = False
    """Set by the pool if the server must first be made to save the prompts in its idle slots."""
    arrived: float = 0
    started: float = 0
    first_token: float = 0
    """These three are times, and the last two are 0 until then."""
    passed: int = 0
    """How many requests have gone ahead of it while it was first in line."""
    wake: Callable[[], object] = lambda: None
    """Called once a claim that had to wait is running, or is turned away."""
    recount: Callable[[], object] = lambda: None
    """Called when room is short, so that it has its prompt counted exactly."""
    nudge: Callable[[], object] = lambda: None
    """Called when it is first in line and the pool has changed, so that it looks at the server again."""

    @property
    def tokens(self) -> int:
        """The most that it can ever hold."""
        return self.prompt + self.choices * self.room

    @property
    def most_written(self) -> int:
        return int(_TOKENS_IN_AN_EVENT * self.written)

    def held(self, ahead: int = 0) -> int:
        """What it holds once it has written so many more tokens. One that is not watched may hold it all."""
        if not self.is_watched:
            return self.tokens
        return min(self.prompt + self.most_written + self.choices * ahead, self.tokens)
