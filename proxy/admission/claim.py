"""What one request holds of a server's slots and KV cache, and what it may come to hold."""

from collections.abc import Callable
from dataclasses import dataclass

NO_CONVERSATION = 0
_TOKENS_IN_AN_EVENT = 1.25  # at most, on average: markup and parts of a character come with no event


@dataclass(eq=False, slots=True)
class Claim:
    conversation: int
    prompt: int
    """The largest size that the prompt may have."""
    room: int
    """The largest size that each choice of the reply can reach."""
    choices: int = 1
    least_prompt: int = 0
    """The smallest size that the prompt may have."""
    opening: int | None = None
    """A digest of the system prompt and the tools, or None if the request has neither."""
    has_tools: bool = False
    is_watched: bool = False
    """The pool is told how the reply grows."""
    is_streamed: bool = False
    """The server stops a stream at the next token after a hang-up. Any other request may run on for long."""
    can_pause: bool = False
    """The reply can be stopped and taken up again."""
    resumes_from: float | None = None
    """For a reply that was paused or is retried, when its request first arrived. It keeps that place."""
    owner: object = None
    """The attempt that owns this claim."""

    # Set while the claim is in the pool

    written: int = 0
    """How many events the reply has had. Each is at least one token."""
    must_pause: bool = False
    """The other replies need this one's room."""
    is_sent_ahead: bool = False
    """The request went to the server while it was still in our queue, so it has to be the next to start."""
    saves_idle_slots: bool = False
    """Before this request is sent, the server must be made to save the prompts in its idle slots."""
    tests_restoring: bool = False
    """Before this request is sent, the server is to be tested for whether it restores saved prompts."""
    arrived: float = 0
    started: float = 0
    """When the claim left the queue, or 0 until then."""
    first_token: float = 0
    """When the reply began, or 0 until then."""
    passed: int = 0
    """How many requests have gone ahead of this one while it was first in line."""

    # Called by the pool

    wake: Callable[[], object] = lambda: None
    """Tells a waiting request that it is running now, or has been turned away."""
    recount: Callable[[], object] = lambda: None
    """Asks the request to have its prompt counted exactly, because room is short."""
    send_ahead: Callable[[], object] | None = None
    """Sends a waiting request to the server, to wait there. None if the request can't do that."""
    nudge: Callable[[], object] = lambda: None
    """Tells the first request in line that the pool has changed, so that it looks at the server again."""

    @property
    def tokens(self) -> int:
        """The most that the request can ever hold."""
        return self.prompt + self.choices * self.room

    @property
    def most_written(self) -> int:
        return int(_TOKENS_IN_AN_EVENT * self.written)

    def tokens_after(self, more: int) -> int:
        """The request's size once `more` tokens are written. An unwatched one counts at its largest."""
        if not self.is_watched:
            return self.tokens
        return min(self.prompt + self.most_written + self.choices * more, self.tokens)
