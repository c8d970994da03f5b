"""The ways in which Elbowroom itself says no. Each dialect gives a failure its own shape."""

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
    """What stops a command, in one line."""


class SettingsError(CommandError):
    """Its line begins with the setting's name."""


def detached(failure: Failure) -> Failure:
    """A failure that is safe to keep. Its frames would hold the request's body until a full collection."""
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

    Its history only grows, so an agent would get 413 for ever. On an overflow, it summarises its history.
    """

    def __init__(self, reason: str) -> None:
        self.reason = reason
        message = (
            "This model's maximum context length is exceeded, as the prompt is too long for Elbowroom. "
            f"{reason} Please reduce the length of the messages."
        )
        super().__init__(400, "context_length_exceeded", message, "messages")

    def for_other_paths(self) -> Failure:
        return Failure(413, "request_too_large", self.reason)


def unavailable(message: str) -> Failure:
    return Failure(503, "unavailable", message, retry_after=2)


def bad_gateway(message: str) -> Failure:
    return Failure(502, "bad_upstream_response", message)
