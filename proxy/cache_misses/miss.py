"""A cache miss and its causes, in the words that the status page, the log and the metrics share."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Cause(StrEnum):
    # The prompt does not start with the last one.
    CUT = auto()
    SHORTER_TOOLS = auto()
    REPAIR = auto()
    SYSTEM_PROMPT = auto()
    TOOLS = auto()
    MESSAGE = auto()
    # The server did not use what the two prompts share.
    OPTIONS = auto()
    TEMPLATE = auto()
    OTHER_AGENT = auto()
    REWIND = auto()
    SLEEP = auto()
    RESTART = auto()
    MOVED = auto()
    UNKNOWN = auto()


CHANGES_BY_CLIENT = {
    Cause.SYSTEM_PROMPT: "its system prompt",
    Cause.TOOLS: "its tools",
    Cause.MESSAGE: "message {message}",
}
"""The causes for which the client is responsible, each with the words for what it changed."""

_SENTENCES = {
    Cause.CUT: "Elbowroom changed what it cuts from the history.",
    Cause.SHORTER_TOOLS: "Elbowroom changed how far the tools' descriptions are shortened.",
    Cause.REPAIR: "Elbowroom repaired the request in a place that had been sent before.",
    Cause.SYSTEM_PROMPT: "The client changed its system prompt.",
    Cause.TOOLS: "The client changed its tools.",
    Cause.MESSAGE: "The client changed or removed message {message}.",
    Cause.OPTIONS: "The client changed an option that the chat template reads, such as the reasoning effort.",
    Cause.TEMPLATE: "The chat template wrote earlier turns differently, for example without reasoning.",
    Cause.OTHER_AGENT: "The server dropped the cache for another conversation.",
    Cause.REWIND: "A hybrid or sliding-window model had to go back to a checkpoint before the change.",
    Cause.SLEEP: "The server slept, which empties its cache.",
    Cause.RESTART: "The server was restarted, or loaded the model again.",
    Cause.MOVED: "The conversation moved to another server.",
    Cause.UNKNOWN: "The server read a part of the prompt again, and nothing shows why.",
}


@dataclass(frozen=True, slots=True)
class Miss:
    cause: Cause
    tokens: int
    """How many tokens were read again for this cause. What the turn has added is not counted."""
    message: int | None = None
    """The first message that the client changed, counting from 1 in the request's own array."""

    @property
    def sentence(self) -> str:
        return _SENTENCES[self.cause].format(message=self.message)

    def __str__(self) -> str:
        place = f"@{self.message}" if self.message else ""
        return f"{self.cause}{place}:{self.tokens}"
