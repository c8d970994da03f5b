"""Why a request failed, in words of our own. An upstream's words may quote the prompt or a key."""

import time
from dataclasses import dataclass, field

from proxy.errors import Failure
from proxy.pipeline.attempt import Lost, Rejected, Replied, Result
from proxy.recovery import diagnosis
from proxy.upstream.link import broken_off

_LONGEST_CAUSE = 400
_BY_DIAGNOSIS: dict[type, str] = {
    diagnosis.Overflow: "The upstream found the prompt too long.",
    diagnosis.CapTooLarge: "The upstream allows no reply as long as the request asked for.",
    diagnosis.PoolExhausted: "The upstream's KV cache was full.",
    diagnosis.BrokenArguments: "The upstream could not parse a tool call's arguments.",
    diagnosis.UnpairedCalls: "The upstream found a tool call without its result, or the reverse.",
    diagnosis.BrokenText: "The upstream could not read a character in the request.",
    diagnosis.MisplacedSystem: "The chat template takes one system message, at the start.",
    diagnosis.Loading: "The upstream is still loading its model.",
    diagnosis.RejectedParameters: "The upstream rejected a parameter.",
}
_BY_STATUS = {
    401: "The upstream did not accept the key.",
    402: "The upstream asks for payment.",
    403: "The upstream does not allow this request with this key.",
    404: "The upstream does not know the model or the path.",
    413: "The upstream found the request too large.",
    429: "The upstream's rate limit or quota was reached.",
}
_SEE_THE_CLIENT = "Its own message went to the client."


@dataclass(frozen=True, slots=True)
class FailedRequest:
    status: int | None
    """The error's HTTP status, if it has one, even where keep-alives had already sent 200."""
    error: str
    """The error's code, as in the log."""
    cause: str
    time: float = field(default_factory=time.time)
    count: int = 1
    """How many requests in a row have failed in this way."""

    @property
    def is_hang_up(self) -> bool:
        return self.error == "client_left"

    def in_words(self, verb: str) -> str:
        """Describe the failure in sentences that open with `verb`, such as "Failed with 429. ..."."""
        return f"{verb} with {self.status}. {self.cause}" if self.status else f"{verb}. {self.cause}"

    @classmethod
    def by(cls, failure: Failure) -> "FailedRequest":
        return cls(failure.status, failure.code, failure.message[:_LONGEST_CAUSE])


def client_left() -> FailedRequest:
    return FailedRequest(None, "client_left", "The client hung up before the reply was complete.")


def failure_in(result: Result) -> FailedRequest | None:
    """Say why the request with this result failed, or give None if it did not."""
    match result:
        case Replied(ends_in_error=False):
            return None
        case Replied():
            return FailedRequest(
                None, "upstream_error", f"The upstream failed in mid-reply. {_SEE_THE_CLIENT}"
            )
        case Rejected(answer):
            status = answer.status if answer.status >= 300 else None
            return FailedRequest(status, "upstream_error", _cause_of(result))
        case Lost():
            return FailedRequest.by(broken_off())
        case _:
            return FailedRequest.by(result.failure)


def _cause_of(rejected: Rejected) -> str:
    status = rejected.answer.status
    if cause := _BY_DIAGNOSIS.get(type(rejected.diagnosis)) or _BY_STATUS.get(status):
        return cause
    return f"The upstream {'refused the request' if 400 <= status < 500 else 'failed'}. {_SEE_THE_CLIENT}"
