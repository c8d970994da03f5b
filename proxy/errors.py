"""Elbowroom's own errors. Each dialect writes a Failure in the shape that its API has for errors."""

from dataclasses import dataclass


@dataclass(eq=False)
class Failure(Exception):
    """An error of our own. Its message holds no key and no prompt text."""

    status: int
    code: str
    message: str
    param: str | None = None
    retry_after: int | None = None

    def __str__(self) -> str:
        return self.message


class CommandError(Exception):
    """An error that stops a command. Its message is one line."""


class SettingsError(CommandError):
    """A setting is wrong. The message begins with the setting's name."""


def detached(failure: Failure) -> Failure:
    """Drop a failure's traceback, whose frames would keep the request's body in memory, and return it."""
    failure.__traceback__ = failure.__context__ = None
    return failure


def invalid(message: str, param: str | None = None) -> Failure:
    return Failure(400, "invalid_request", message, param)


def too_long(window: int, prompt: int, advice: str = "") -> Failure:
    # Agents look for OpenAI's wording to start a compaction of their own.
    message = (
        f"This model's maximum context length is {window} tokens. However, your messages resulted in "
        f"{prompt} tokens. {advice or 'Please reduce the length of the messages.'}"
    )
    return Failure(400, "context_length_exceeded", message, "messages")


class TooLarge(Failure):
    """A request that is beyond what the proxy can hold.

    It is reported as a full window, on which an agent summarises its history. On status 413, the agent would
    send the same history for ever.
    """

    def __init__(self, reason: str) -> None:
        self.reason = reason
        message = (
            "This model's maximum context length is exceeded, as the prompt is too long for Elbowroom. "
            f"{reason} Please reduce the length of the messages."
        )
        super().__init__(400, "context_length_exceeded", message, "messages")

    def for_other_paths(self) -> Failure:
        """The same error for a relayed path, where there is no history to summarise."""
        return Failure(413, "request_too_large", self.reason)


def unavailable(message: str) -> Failure:
    return Failure(503, "unavailable", message, retry_after=2)


def bad_gateway(message: str) -> Failure:
    return Failure(502, "bad_upstream_response", message)
