"""What the attempts at one request have come to: whether another is worth making, and the answer if not."""

from collections.abc import Callable
from typing import TypeVar

from proxy.errors import Failure
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.learning import was_cut_off
from proxy.pipeline.sending import Outgoing, Reply
from proxy.upstream.link import broken_off
from proxy.upstream.relay import Rejection

MAX_ATTEMPTS = 8
_MAX_DROPS = 2

_Error = TypeVar("_Error", bound=Exception)


def detached(error: _Error) -> _Error:
    """An error that is safe to keep. Its frames would hold the request's body until a full collection."""
    error.__traceback__ = error.__context__ = None
    return error


class Replays:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._could_do_better: Callable[[Outgoing], bool] = lambda _: True
        """What the way that the last attempt ended asks of the next."""
        self._error: Rejection | Failure | None = None
        self._cut_off: Reply | None = None
        """A reply in hand, which is better than any error."""
        self._changes: list[str] = []
        """Of the attempt whose answer goes out if we give up."""
        self._drops = 0

    def is_worth_sending(self, outgoing: Outgoing) -> bool:
        if not self._could_do_better(outgoing):
            return False
        self._exchange.outcome.attempts += 1
        if self._cut_off is None:
            self._changes = self._exchange.outcome.changes
        return True

    def rejected(self, outgoing: Outgoing, rejection: Rejection) -> None:
        trial, refused = self._exchange.trial, outgoing.request.body
        self._error = detached(rejection)
        self._could_do_better = lambda replay: trial.pause > 0 or replay.request.body != refused

    def dropped(self) -> None:
        """Usually an idle connection that the upstream closed just as we took it up."""
        self._error, self._could_do_better = broken_off(), lambda _: True
        self._drops += 1
        self._exchange.model.surveyed.clear()
        if self._exchange.caller.has_content or self._drops > _MAX_DROPS:
            raise broken_off()
        self._exchange.outcome.causes.append("Dropped")

    def wants_more_room(self, outgoing: Outgoing, reply: Reply) -> bool:
        """A cut-off reply doubles the reserve. One that the client has not seen is tried again, once."""
        exchange, budget = self._exchange, outgoing.prompt.budget
        if budget is None or not was_cut_off(exchange, outgoing, reply.report):
            return False
        exchange.outcome.cut_off = True
        exchange.conversation.double_reserve(budget.reserve)
        if reply.answer is None or self._cut_off is not None:
            return False
        self._cut_off = reply
        self._could_do_better = lambda replay: (replay.room or 0) >= 2 * (outgoing.room or 0)
        exchange.outcome.causes.append("CutOff")
        return True

    def failed(self, failure: Failure) -> None:
        # Our refusal would name a window that was only a guess; the upstream's own is the truer one.
        is_guess = failure.code == "context_length_exceeded" and self._exchange.trial.window is not None
        if not (is_guess and isinstance(self._error, Rejection)):
            self._error = detached(failure)

    def give_up(self) -> Reply:
        self._exchange.outcome.changes = self._changes
        if self._cut_off is not None:
            return self._cut_off
        raise self._error or broken_off()
